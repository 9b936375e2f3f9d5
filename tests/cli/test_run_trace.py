"""`rwflow run` on PyTorch execution traces: one test for each rule in docs/reference/cli.md."""

import gzip
import json
import random
import unittest

from program import JsonObject, ProgramTest, rwflow
from traces import SCHEMAS, UNDEFINED, Accesses, call, empty, figures, fill, label, mul, neg, tensor, trace

A, B, C, D, E = (tensor(storage) for storage in range(101, 106))  # 400 bytes each.
DIAMOND = [neg(A, B), neg(B, C), neg(B, D), mul(C, D, E)]


def random_program(seed: int) -> tuple[JsonObject, JsonObject]:
    """A trace that reuses a dozen storage ids, and its figures."""
    choose = random.Random(seed)
    current = {storage: (storage, -1) for storage in range(1, 13)}
    sizes = {buffer: choose.choice([1, 3, 8, 100, 5000, 200_000]) for buffer in current.values()}
    calls = []
    operations: list[Accesses] = []
    for index in range(300):
        storages = choose.sample(sorted(current), 3)
        in_place = choose.random() < 0.4
        if not in_place:
            current[storages[2]] = (storages[2], index)
            sizes[storages[2], index] = choose.choice([1, 3, 8, 100, 5000, 200_000])
        left, right, out = (tensor(storage, sizes[current[storage]], element_bytes=1) for storage in storages)
        with_out = call("aten::mul.out(Tensor a, Tensor b, *, Tensor(a!) out) -> Tensor(a!)", [left, right, out], [out])
        calls.append(with_out if in_place else mul(left, right, out))
        operations.append(({current[storages[0]], current[storages[1]]}, {current[storages[2]]}))
    return trace(*calls), figures(operations, sizes)


class TraceTest(ProgramTest):
    def check(self, content: JsonObject, *options: str, **expected: object) -> JsonObject:
        result = self.succeed("run", self.save(content), "--workers=2", *options)
        self.assertIs(result["matches_serial"], True)
        self.assertEqual({key: result[key] for key in expected}, expected)
        return result


class Formats(TraceTest):
    def test_every_schema(self) -> None:
        for schema in [*SCHEMAS, "1.1.0", "1.0.10", "1.12.0-chakra.0.1.0"]:
            with self.subTest(schema):
                self.check(trace(*DIAMOND, schema=schema), workload="pytorch", schema=schema, ops=4, edges=4, buffers=5)

    def test_gzip_on_stdin(self) -> None:
        result = self.succeed("run", "-", stdin=gzip.compress(json.dumps(trace(*DIAMOND)).encode()))
        self.assertEqual((result["workload"], result["ops"]), ("pytorch", 4))

    def test_ids_give_the_order(self) -> None:
        content = trace(*DIAMOND)
        content["nodes"].reverse()
        self.check(content, edges=4, buffers=5)

    def test_threads_interleave(self) -> None:
        # The main thread waits inside a label while another one runs the backward pass.
        content = trace(label("step", neg(A, B), label("other thread", neg(B, C)), neg(C, D)))
        next(node for node in content["nodes"] if node["name"] == "other thread")["ctrl_deps"] = 1
        self.check(content, edges=2, buffers=4)

    def test_a_parent_that_never_ended(self) -> None:
        content = trace(label("ProfilerStep#1", *DIAMOND))
        content["nodes"] = [node for node in content["nodes"] if node["name"] != "ProfilerStep#1"]
        self.check(content, ops=4, edges=4)

    def test_no_operators(self) -> None:
        self.check(trace(), ops=0, buffers=0, peak_bytes=0, serial_minimum_bytes=0, parallelism=1)

    def test_the_text(self) -> None:
        text = rwflow("run", self.save(trace(neg(A, B))), "--budget=2M").stdout.decode()
        for line in ["PyTorch trace", "parallelism +1.00", "serial minimum +800 bytes", "budget +2.00 MiB"]:
            self.assertRegex(text, line)
        self.assertRegex(text, r"peak memory +800 bytes \(1.000 times")


class Operations(TraceTest):
    def test_labels_are_not_operations(self) -> None:
        self.check(trace(label("step", neg(A, B), label("AddBackward0", inputs=[B]))), ops=1)

    def test_a_caller_whose_callees_do_its_work(self) -> None:
        outer = call("aten::square_neg(Tensor self) -> Tensor", [A], [C], label("inner", mul(A, A, B)), neg(B, C))
        self.check(trace(outer, neg(C, D)), ops=3, edges=2, buffers=4)

    def test_views_and_queries_are_not_operations(self) -> None:
        view = call("aten::t(Tensor(a) self) -> Tensor(a)", [B], [B])
        unmarked = call("aten::_unsafe_view(Tensor self, SymInt[] size) -> Tensor", [B, [100]], [B])
        relabel = call("aten::t_(Tensor(a!) self) -> Tensor(a!)", [B], [B])
        query = call("aten::result_type.Scalar(Tensor tensor, Scalar other) -> ScalarType", [B, 1], [6])
        self.check(trace(neg(A, B), view, neg(B, C), unmarked, relabel, query, neg(B, D)), ops=3, edges=2, buffers=4)

    def test_a_reader_without_a_result(self) -> None:
        for schema in ["aten::_local_scalar_dense(Tensor self) -> Scalar", "mine::log(Tensor self) -> ()"]:
            self.check(trace(neg(A, B), call(schema, [B], [])), ops=2, edges=1)

    def test_an_operator_with_only_bookkeeping_inside(self) -> None:
        workspace = tensor(200, 1000)
        content = trace(neg(A, B, empty(workspace), empty(B)), neg(B, C))
        self.check(content, ops=2, edges=1, buffers=4, serial_minimum_bytes=4800)

    def test_an_operator_that_has_its_result_cleared(self) -> None:
        # The second `neg` allocates its result unrecorded, at the address of an earlier one.
        self.check(trace(neg(A, B), neg(B, C), neg(C, B, fill(B)), neg(B, D)), ops=5, edges=4, buffers=5)

    def test_an_operator_that_uses_its_callees_result(self) -> None:
        self.check(trace(neg(A, B, mul(A, A, C))), ops=2, edges=1, serial_minimum_bytes=1200)

    def test_a_factory_does_not_read_its_model(self) -> None:
        ones_like = "aten::ones_like(Tensor self) -> Tensor"
        for callees in [[], [empty(C), fill(C)]]:
            self.check(trace(neg(A, B), call(ones_like, [B], [C], *callees)), ops=2, edges=0)

    def test_compiled_kernels_write_every_argument(self) -> None:
        for kernel in [label("fused", inputs=[A, B], kernel_backend="triton"), label("triton_poi_0", inputs=[A, B])]:
            result = self.check(trace(neg(A, C), kernel, neg(B, D), schema=SCHEMAS[3]), ops=3, edges=2)
            self.assertIn("compiled kernels", result["warnings"][0])

    def test_deep_nesting(self) -> None:
        node = trace(neg(A, B))["nodes"][0]
        nodes = [node | {"id": number + 1, "ctrl_deps": number} for number in range(5000)]
        self.check(trace() | {"nodes": nodes}, ops=1, buffers=2)


class Writes(TraceTest):
    def assert_writes(self, operator: JsonObject, *written: object) -> None:
        """A later reader of A, B or C waits for the operator only if that wrote it."""
        for target in [A, B, C]:
            with self.subTest(operator["op_schema"], target=target):
                self.check(trace(operator, neg(target, E)), ops=2, edges=int(target in written))

    def test_in_place(self) -> None:
        self.assert_writes(call("aten::add_(Tensor(a!) self, Tensor other) -> Tensor(a!)", [A, B], [A]), A)

    def test_out_after_awkward_defaults(self) -> None:
        schema = 'aten::f.out(Tensor self, int[2] pad=[0, 0], str s="a!,)\\"", *, Tensor(a!) out) -> Tensor(a!)'
        self.assert_writes(call(schema, [A, [0, 0], "a", B], [B]), B)

    def test_lists(self) -> None:
        schema = "aten::_foreach_add_(Tensor(a!)[] self, Tensor?[] other) -> ()"
        self.assert_writes(call(schema, [[A, B], ["<None>", C]], []), A, B)

    def test_collectives(self) -> None:
        schema = "c10d::allgather_(Tensor[][] outputs, Tensor[] inputs) -> (Tensor[][], Work)"
        self.assert_writes(call(schema, [[[A, B]], [C]], [[[A, B]], "<Object>"]), A, B)

    def test_running_statistics(self) -> None:
        arguments = "(Tensor input, Tensor? running_mean, Tensor? running_var, bool training) -> Tensor"
        self.assert_writes(call(f"aten::native_batch_norm{arguments}", [A, B, C, True], [D]), B, C)
        self.assert_writes(call(f"aten::native_batch_norm{arguments}", [A, B, C, False], [D]))
        self.assert_writes(call(f"aten::batch_norm_backward{arguments}", [A, B, C, True], [D]))

    def test_a_writer_waits_for_readers(self) -> None:
        self.check(trace(neg(A, B), neg(A, C), fill(A)), edges=2)

    def test_parts_of_a_storage_are_written_in_turn(self) -> None:
        halves = [fill(tensor(101, 50, offset)) for offset in [0, 50]]
        self.check(trace(empty(A), *halves, neg(A, B)), ops=3, edges=2, buffers=2)


class Buffers(TraceTest):
    def test_a_reused_id_is_a_new_buffer(self) -> None:
        content = trace(neg(A, B), neg(B, C), neg(A, tensor(102, 1)))
        self.check(content, edges=1, buffers=4, serial_minimum_bytes=1200)

    def test_readers_of_an_input_are_independent(self) -> None:
        self.check(trace(neg(A, B), neg(A, C)), ops=2, edges=0, parallelism=2)

    def test_reading_what_was_only_allocated(self) -> None:
        self.check(trace(empty(A), neg(A, B), empty(C)), ops=1, buffers=2)

    def test_tensors_without_memory(self) -> None:
        for nothing in [UNDEFINED, tensor(7, 0), tensor(7, on="meta")]:
            self.check(trace(mul(A, nothing, B), fill(nothing), mul(A, nothing, C)), ops=2, edges=0, buffers=3)

    def test_the_furthest_tensor_gives_the_size(self) -> None:
        self.check(trace(fill(tensor(1, 10, 990, 8)), fill(tensor(1, 5))), serial_minimum_bytes=8000, peak_bytes=8000)

    def test_a_broadcast_takes_no_memory(self) -> None:
        wide, part = tensor(101, 10**12), tensor(101, 10**6)
        expand = call("aten::expand(Tensor(a) self, SymInt[] size) -> Tensor(a)", [A, [1]], [wide])
        select = call("aten::select(Tensor(a) self, int index) -> Tensor(a)", [wide, 0], [part])
        result = self.check(trace(expand, select, mul(wide, part, B)), serial_minimum_bytes=800)
        self.assertAlmostEqual(result["work_seconds"], 5e-6 + 1200 / 1e10, delta=1e-12)

    def test_strides_give_the_size(self) -> None:
        for shape, strides, size_bytes in [([100], [50], 4 * 4951), ([10, 10], [0, 1], 40), ([10, 10], [1], 400)]:
            alone, in_a_list = trace(fill(A)), trace(call("aten::_foreach_zero_(Tensor(a!)[] self) -> ()", [[A]], []))
            for side in ["inputs", "outputs"]:
                alone["nodes"][0][side] |= {"shapes": [shape], "strides": [strides]}
            in_a_list["nodes"][0]["inputs"] |= {"shapes": [[shape]], "strides": [[strides]]}
            for content in [alone, in_a_list]:
                self.check(content, serial_minimum_bytes=size_bytes)

    def test_buffers_go_after_their_last_use(self) -> None:
        chain = [neg(tensor(storage), tensor(storage + 1)) for storage in range(1, 50)]
        self.check(trace(*chain), buffers=50, serial_minimum_bytes=800, peak_bytes=800, budget_bytes=None)

    def test_the_estimated_times(self) -> None:
        result = self.check(trace(*DIAMOND), "--time-scale=2000")
        unary, binary = 5e-6 + 800 / 1e10, 5e-6 + 1200 / 1e10
        self.assertAlmostEqual(result["work_seconds"], 3 * unary + binary, delta=1e-12)
        self.assertAlmostEqual(result["critical_path_seconds"], 2 * unary + binary, delta=1e-12)
        # Bodies count CPU time and the makespan wall time, and the two clocks may drift apart.
        self.assertGreaterEqual(result["makespan_seconds"], 0.99 * 2000 * result["critical_path_seconds"])

    def test_random_programs(self) -> None:
        for seed in range(5):
            content, expected = random_program(seed)
            self.check(content, **expected)


class Budget(TraceTest):
    def test_the_serial_minimum_is_enough(self) -> None:
        for seed, (workers, schedule) in enumerate([(1, "threaded"), (3, "threaded"), (16, "threaded"), (1, "serial")]):
            content, expected = random_program(seed)
            budget = expected["serial_minimum_bytes"]
            with self.subTest(workers=workers, schedule=schedule):
                options = [f"--budget={budget}", f"--workers={workers}"]
                result = self.succeed("run", self.save(content), *options, RWFLOW_SCHEDULE=schedule)
                self.assertLessEqual(result["peak_bytes"], budget)

    def test_one_byte_less_is_not(self) -> None:
        path = self.save(trace(*DIAMOND))
        for workers in [1, 4]:
            for budget in [1199, 399]:
                with self.subTest(workers=workers, budget=budget):
                    process = rwflow("run", path, f"--budget={budget}", f"--workers={workers}", "--json")
                    self.assertEqual(process.returncode, 1)
                    for part in [
                        f"{budget} bytes",
                        "storage 10",
                        'need 1200 bytes at once, during "aten::neg (node 5)"',
                    ]:
                        self.assertIn(part, json.loads(process.stdout)["error"])

    def test_less_is_refused_even_if_another_order_would_fit(self) -> None:
        for seed in range(6):
            content, expected = random_program(seed)
            process = rwflow("run", self.save(content), f"--budget={expected['serial_minimum_bytes'] - 1}")
            self.assertEqual(process.returncode, 1, seed)

    def test_suffixes(self) -> None:
        sizes = {"4096": 4096, "4096B": 4096, "2k": 2048, "512M": 2**29, "1.5GiB": 3 * 2**29, "3 MB": 3 * 2**20}
        for text, size in (sizes | {"1024T": 2**50}).items():
            self.check(trace(neg(A, B)), f"--budget={text}", budget_bytes=size)


if __name__ == "__main__":
    unittest.main()
