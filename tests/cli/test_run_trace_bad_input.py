"""What `rwflow run` says about PyTorch execution traces that it cannot run."""

import gzip
import json
import unittest

from program import JsonObject, ProgramTest, task, workflow
from traces import SCHEMAS, call, fill, neg, tensor, trace

A, B = tensor(101), tensor(102)
NODE = 'node 3 ("aten::neg")'


class BadTraces(ProgramTest):
    def refused(self, content: JsonObject | bytes, *parts: str) -> None:
        self.assert_refused(["run", self.save(content, "bad_et.json")], "bad_et.json", *parts)

    def refused_with(self, changes: JsonObject, *parts: str, schema: str = SCHEMAS[-1]) -> None:
        content = trace(neg(A, B), schema=schema)
        content["nodes"][0] |= changes
        self.refused(content, *parts)

    def test_unknown_schemas(self) -> None:
        for schema in ["1.0.0", "0.9.9", "1.x", "1.1.1.1", "1.1.", "", 2.1]:
            self.refused(trace() | {"schema": schema}, f'its schema is "{schema}"', "1.0.1")
        self.refused(trace() | {"schema": "2.0.0-chakra.0.0.4"}, "major version", "newer rwflow")
        self.refused({"nodes": []}, 'no "schema"')

    def test_the_list_of_nodes(self) -> None:
        self.refused({"schema": "1.0.1"}, 'no list "nodes"')
        self.refused({"schema": "1.0.1", "nodes": [7]}, "nodes[0]", '"id"')

    def test_a_recording_that_was_cut_short(self) -> None:
        text = json.dumps(trace(neg(A, B))).encode()
        self.refused(text[:-20], "truncated", "nodes[2]")
        self.refused(gzip.compress(text)[:-20], "truncated")

    def test_ids_and_parents(self) -> None:
        self.refused_with({"id": -3}, "nodes[0]", '"id"')
        self.refused_with({"id": 2}, "node 2", "duplicate id", "aten::neg", "thread")
        self.refused_with({"name": 5}, "node 3", '"name"')
        self.refused_with({"ctrl_deps": "2"}, NODE, '"ctrl_deps"')
        self.refused_with({"ctrl_deps": 4}, NODE, "parent 4")

    def test_missing_fields(self) -> None:
        self.refused_with({"attrs": []}, NODE, '"op_schema"', schema="1.9.0")
        self.refused_with({"inputs": {"values": []}}, NODE, '"inputs.types"')
        self.refused_with({"output_types": None}, NODE, '"output_types"', schema="1.0.1")
        self.refused_with({"input_types": []}, NODE, "1 input values, but types for 0", schema="1.0.1")
        self.refused_with({"input_types": [1]}, NODE, "inputs[0]", "type", schema="1.0.1")

    def test_operator_schemas(self) -> None:
        self.refused(trace(call("aten::neg(Tensor self", [A], [B])), NODE, "op_schema")
        self.refused(trace(call("aten::neg.out(Tensor self, Tensor(a!) out) -> ()", [A], [])), NODE, "inputs[1]")

    def test_malformed_tensors(self) -> None:
        self.refused(trace(neg(A[:4], B)), NODE, "inputs[0]", "not [id, storage")
        for elements in [-1, 1.5, "100", 2**64]:
            self.refused(trace(neg(A, tensor(102, elements))), NODE, "outputs[0]", "whole number")
        for value, cause in [(7, "not a list"), ([[1, 2]], "not [id, storage")]:
            self.refused_with({"inputs": {"values": [value], "types": ["GenericList[Tensor(float)]"]}}, NODE, cause)

    def test_sizes(self) -> None:
        self.refused(trace(neg(tensor(101, 2**62), B)), NODE, "overflows")
        self.refused(trace(neg(tensor(101, 2**63, 2**63, 1), B)), NODE, "overflows")
        self.refused(trace(fill(tensor(101, 2**40 + 1, 0, 1))), "aten::fill_ (node 3)", f"limit is {2**40}")

    def test_more_than_the_machine_has(self) -> None:
        terabytes = [tensor(storage, 2**38) for storage in range(1000, 2024)]
        content = trace(neg(A, B), call("aten::cat(Tensor[] tensors) -> Tensor", [terabytes], [B]))
        self.refused(content, f"{2**50 + 400} bytes", "aten::cat (node 4)", "this machine has")

    def test_bad_budgets(self) -> None:
        path = self.save(trace())
        for text in ["0", "-1", "much", "1.5", "1e3", "5X", "5MM", "5iB", "1025T", "nan", "M", "1,5G"]:
            self.assert_refused(["run", path, f"--budget={text}"], f'--budget: "{text}" is not a size', "512M")

    def test_a_budget_for_a_workflow_or_a_gpu(self) -> None:
        for other in [self.save(workflow(task("a"))), "--device=cuda"]:
            self.assert_refused(["run", other, "--budget=1G"], "--budget and --spill apply only to a PyTorch trace")


if __name__ == "__main__":
    unittest.main()
