"""`rwflow run` on the PyTorch execution traces in the folder that RWFLOW_DATA names."""

import collections
import gzip
import json
import os
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from program import JsonObject, ProgramTest, rwflow
from traces import Accesses, figures

DATA = Path(os.environ["RWFLOW_DATA"])
SKIPPED = 77
LINEAR, RESNET = (DATA / "pytorch" / f"{name}_et.json.gz" for name in ["linear", "resnet_1gpu"])

# rwflow goes by rules. This goes by name: the operators of the two traces that launch a kernel, and the
# positions of the arguments that each changes.
FUNCTIONS = """_log_softmax _log_softmax_backward_data _softmax _softmax_backward_data addmm cat clamp_min
    convolution_backward cudnn_batch_norm_backward cudnn_convolution div max_pool2d_with_indices
    max_pool2d_with_indices_backward mean mm neg nll_loss_backward nll_loss_forward sum threshold_backward"""
IN_PLACE = "_foreach_add_ _foreach_mul_ add_ allreduce_ broadcast_ clamp_min_ copy_ fill_"
KERNELS = (
    {name: [] for name in FUNCTIONS.split()}
    | {name: [0] for name in IN_PLACE.split()}
    | {"mul": [2], "cudnn_batch_norm": [3, 4]}
)


def tensors(value: object) -> Iterator[tuple[int, int]]:
    """The storage and the last byte of each."""
    match value:
        case [int(), int(storage), int(offset), int(elements), int(element_bytes), str()]:
            yield from [(storage, (offset + elements) * element_bytes)] if elements else []
        case list():
            for element in value:
                yield from tensors(element)


def expected_figures(path: Path) -> JsonObject:
    callees = collections.defaultdict(list)
    for node in sorted(json.loads(gzip.decompress(path.read_bytes()))["nodes"], key=lambda node: node["id"])[1:]:
        callees[node.get("parent", node.get("ctrl_deps"))].append(node)
    lives: dict[int, int] = collections.defaultdict(int)  # The node that last returned each storage.
    sizes: dict[Any, int] = collections.defaultdict(int)
    operations: list[Accesses] = []

    def buffers(values: object, sizing: bool = False) -> set[Any]:
        for storage, end in tensors(values):
            if sizing or not lives[storage]:
                sizes[storage, lives[storage]] = max(sizes[storage, lives[storage]], end)
        return {(storage, lives[storage]) for storage, _ in tensors(values)}

    def visit(node: JsonObject) -> None:
        name = node["name"].split("::")[-1]
        inputs, outputs = (node[side] if "parent" in node else node[side]["values"] for side in ["inputs", "outputs"])
        reads = buffers(inputs)
        fresh = {storage for storage, _ in tensors(outputs)} - {storage for storage, _ in reads}
        lives.update(dict.fromkeys(fresh, node["id"]))
        buffers(outputs, sizing=bool(fresh))
        inside = {callee["name"].split("::")[-1]: callee for callee in callees[node["id"]]}
        scratch: set[Any] = set()
        for callee in callees[node["id"]]:
            visit(callee)
            if callee["name"] in ["aten::empty", "aten::mul"]:
                scratch |= buffers(callee["outputs"] if "parent" in node else callee["outputs"]["values"])
        if name in KERNELS and name not in inside:
            changed = [value for position, value in enumerate(inputs) if position in KERNELS[name]]
            writes = buffers([outputs, changed])
            operations.append((reads | scratch, writes if "mul" in inside else writes | scratch))

    def outermost(parent: int) -> Iterator[JsonObject]:
        for node in callees[parent]:
            yield from [node] if node["name"].startswith(("aten::", "c10d::")) else outermost(node["id"])

    for node in sorted(outermost(1), key=lambda node: node["id"]):
        visit(node)
    return figures(operations, sizes)


class RealTraces(ProgramTest):
    def test_figures_and_serial_execution_within_the_serial_minimum(self) -> None:
        for path in [LINEAR, RESNET]:
            with self.subTest(path.name):
                expected = expected_figures(path)
                budget = expected["serial_minimum_bytes"]
                result = self.succeed("run", str(path), "--workers=4", "--time-scale=0", f"--budget={budget}")
                self.assertEqual({key: result[key] for key in expected}, expected)
                self.assertIs(result["matches_serial"], True)
                self.assertLessEqual(result["peak_bytes"], budget)
                self.assertEqual(result["warnings"], [])

    def test_a_compiled_function_of_schema_1_1_1(self) -> None:
        # Two steps, each a product of two inputs and a kernel on it, a third input and two results, all of 64 bytes.
        # The third input orders the two kernels.
        path = str(DATA / "pytorch" / "pt2_et.json")
        result = self.succeed("run", path, "--workers=4")
        expected = {"ops": 4, "edges": 3, "buffers": 9, "serial_minimum_bytes": 6 * 64, "matches_serial": True}
        self.assertEqual({key: result[key] for key in expected}, expected)

    def test_without_a_budget(self) -> None:
        self.assertIs(self.succeed("run", str(LINEAR), "--workers=4")["matches_serial"], True)

    def test_a_budget_below_the_serial_minimum(self) -> None:
        budget = expected_figures(LINEAR)["serial_minimum_bytes"] - 1
        process = rwflow("run", str(LINEAR), "--workers=4", "--time-scale=0", f"--budget={budget}")
        self.assertEqual(process.returncode, 1)
        self.assertIn("below the serial minimum", process.stderr.decode())


if __name__ == "__main__":
    if not DATA.is_dir():
        print(f"skipped: there is no folder {DATA}")
        sys.exit(SKIPPED)
    unittest.main()
