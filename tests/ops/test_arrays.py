"""The array operators against NumPy, on seeded shapes. Usage: test_arrays.py ARRAY_DRIVER DEVICE"""

import io
import itertools
import os
import random
import subprocess
import sys
import unittest
from collections.abc import Callable

import numpy as np

Array = np.ndarray
Shape = tuple[int, ...]

DRIVER, DEVICE = sys.argv[1:3]
FLOATS = ["float32", "float64"]
NUMBERS = [*FLOATS, "int32", "uint8"]
TYPES = [*NUMBERS, "bool"]
ARITHMETIC = ["add", "subtract", "multiply", "divide"]
COMPARISONS = ["maximum", "minimum", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
EDGES = {
    "f": [np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, -0.9, 255.5, 256, 2**31 - 128, 2**31 - 1, 2**31, -(2**31), -3e9],
    "i": [0, 1, -1, 7, -7, 255, 256, 2**31 - 1, -(2**31)],
    "u": [0, 1, 2, 128, 255],
    "b": [0, 1],
}
np.seterr(all="ignore")


def spelled(shape: Shape) -> str:
    return " ".join(map(str, [len(shape), *shape]))


def apply(name: str, a: Array, b: Array) -> Array:
    if name == "divide":
        name = "true_divide" if a.dtype.kind == "f" else "floor_divide"
    return getattr(np, name)(a, b)


def cast(x: Array, dtype: str) -> Array:
    """As NumPy's, but for values out of range, which that leaves undefined or wraps round."""
    if np.dtype(dtype).kind in "iu":
        x = np.clip(np.nan_to_num(x.astype("float64")), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(x).astype(dtype)


def philox(seed: int, stream: int, positions: int) -> Array:
    """Philox4x32-10, from its paper: four words for each position."""
    low, half = np.uint64(2**32 - 1), np.uint64(32)
    words = [np.arange(positions, dtype="uint64")]
    words += [np.full(positions, value, "uint64") for value in (0, stream % 2**32, stream >> 32)]
    for step in range(10):
        keys = [np.uint64((key + step * gap) % 2**32) for key, gap in ((seed, 0x9E3779B9), (seed >> 32, 0xBB67AE85))]
        left, right = words[0] * np.uint64(0xD2511F53), words[2] * np.uint64(0xCD9E8D57)
        words = [right >> half ^ words[1] ^ keys[0], right & low, left >> half ^ words[3] ^ keys[1], left & low]
    return np.stack(words, axis=1).ravel()


class Program:
    def __init__(self, seed: int) -> None:
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.text, self.words, self.expected = bytearray(), [], []

    def say(self, words: str, payload: bytes = b"") -> None:
        self.words.append(words)
        self.text += f"\n{words} ".encode() + payload

    def expect(self, value: Array, tolerance: Array | float | None = None) -> None:
        self.say("show")
        self.expected.append((" ".join(self.words), np.array(value), tolerance))
        self.words = []

    def shape(self, least_rank: int = 0) -> Shape:
        while True:
            extents = [0, 1, 1, 2, 3, 3, 5, 7, 15, 16, 17, 33, 64, 65, 131]
            shape = tuple(self.random.choices(extents, k=self.random.randint(least_rank, 4)))
            if np.prod(shape) < 6000:
                return shape

    def narrowed(self, shape: Shape) -> Shape:
        return tuple(self.random.choice([1, n, n]) for n in shape[self.random.choice([0, 0, 1, 2]) :])

    def values(self, dtype: str, shape: Shape, edges: float = 0.2) -> Array:
        kind = np.dtype(dtype).kind
        if kind == "f":
            plain = self.numbers.normal(0, 100, shape)
        else:
            plain = self.numbers.integers(*{"i": (-300, 300), "u": (0, 256), "b": (0, 2)}[kind], shape)
        return np.where(self.numbers.random(shape) < edges, self.numbers.choice(EDGES[kind], shape), plain).astype(
            dtype
        )

    def put(self, x: Array, may_be_late: bool = True) -> Array:
        self.say(f"array {x.dtype} {spelled(x.shape)}", x.tobytes())
        if may_be_late and x.ndim and self.random.random() < 0.3:
            self.say("late")
        return x

    def number(self, dtype: str) -> Array:
        value = self.values(dtype, (), edges=0.5)
        self.say(f"number {float(value)!r}")
        return value

    def run(self, device: str, *arguments: str, **variables: str) -> list[Array]:
        environment = {name: value for name, value in os.environ.items() if name != "RWFLOW_SCHEDULE"} | variables
        command = [DRIVER, device, *arguments]
        output = subprocess.run(command, input=self.text, stdout=subprocess.PIPE, env=environment, check=True).stdout
        stream, results = io.BytesIO(output), []
        while line := stream.readline():
            dtype, *extents = line.decode().split()
            shape = tuple(map(int, extents))
            data = stream.read(int(np.prod(shape)) * np.dtype(dtype).itemsize)
            results.append(np.frombuffer(data, dtype).reshape(shape))
        return results


def elementwise(p: Program) -> None:
    for name, dtype in [*itertools.product(ARITHMETIC, NUMBERS), *itertools.product(COMPARISONS, TYPES)]:
        edges = np.array(EDGES[np.dtype(dtype).kind] * 8).astype(dtype)  # Each against each, in vectors and singly.
        pairs = [(edges[: edges.size // 8, None], edges[1:])]
        shapes = [p.shape() for _ in range(4)]
        pairs += [(p.values(dtype, p.narrowed(shape)), p.values(dtype, p.narrowed(shape))) for shape in shapes]
        for a, b in pairs:
            result = apply(name, p.put(a), p.put(b))
            p.say(name)
            p.expect(result)
        for swapped in (False, True):
            x = p.values(dtype, p.shape())
            a, b = (p.number(dtype), p.put(x)) if swapped else (p.put(x), p.number(dtype))
            p.say(name)
            p.expect(apply(name, a, b))
    for left, right in [((301, 1, 7), (53, 7)), ((2, 1, 3, 1, 5, 1), (7, 1, 9, 1, 41)), ((70001,), (70001,))]:
        result = p.put(p.values("float32", left)) * p.put(p.values("float32", right))
        p.say("multiply")
        p.expect(result)
    # More elements than a GPU's grid has threads.
    result = p.put(p.values("uint8", (1100, 1))) + p.put(p.values("uint8", (1001,)))
    p.say("add")
    p.expect(result)


def conversions(p: Program) -> None:
    for source, target in itertools.product(TYPES, TYPES):
        for x in [np.array(EDGES[np.dtype(source).kind] * 11).astype(source), p.values(source, p.shape())]:
            p.put(x)
            p.say(f"cast {target}")
            p.expect(cast(x, target))
    for dtype, _ in itertools.product(TYPES, range(5)):
        shape, value = p.shape(), p.values(dtype, ())
        p.say(f"full {dtype} {spelled(shape)} {float(value)!r}")
        p.expect(np.full(shape, value))
        p.put(p.values(dtype, shape))
        p.say(f"dup fill {float(value)!r}")
        p.expect(np.full(shape, value))
        x = p.put(p.values(dtype, shape))
        p.say("reshape 2 1 -1 copy")
        p.expect(x.reshape(1, x.size))


def in_place(p: Program) -> None:
    for name, dtype, _ in itertools.product([*ARITHMETIC, "assign"], NUMBERS, range(4)):

        def change(target: Array, source: Array, name: str = name) -> None:
            target[...] = source.copy() if name == "assign" else apply(name, target, source)
            p.say(f"{name}=")

        x = p.put(p.values(dtype, p.shape()))
        p.say("dup")
        with_number = name != "assign" and p.random.random() < 0.3
        change(x, p.number(dtype) if with_number else p.put(p.values(dtype, p.narrowed(x.shape))))
        p.expect(x)

        x = p.put(p.values(dtype, p.shape()))
        p.say("dup dup")
        change(x, x)
        p.expect(x)

        # Slices of one array: shifted either way, or one row broadcast over others and itself.
        x = p.put(p.values(dtype, p.shape(least_rank=1)), may_be_late=False)
        count = p.random.randint(len(x) // 2, len(x))
        taken = p.random.choice([count, count, min(count, 1)])
        to, start = p.random.randint(0, len(x) - count), p.random.randint(0, len(x) - taken)
        p.say(f"dup dup rows {to} {count} swap rows {start} {taken}")
        change(x[to : to + count], x[start : start + taken])
        p.expect(x)


def reductions(p: Program) -> None:
    def check(x: Array, name: str, axis: int | None) -> None:
        length = x.size if axis is None else x.shape[axis]
        if length == 0 and name not in ("sum", "mean"):
            return
        p.put(x)
        p.say(f"{name} {axis}")
        if name not in ("sum", "mean"):
            p.expect(getattr(x, name)(axis).astype("int32" if name == "argmax" else x.dtype))
        elif name == "sum" and x.dtype.kind != "f":
            p.expect(x.sum(axis, dtype="int64").astype("int32"))
        else:
            dtype, divisor = x.dtype if x.dtype.kind == "f" else "float64", length if name == "mean" else 1
            exact = x.astype("longdouble")
            tolerance = 16 * np.finfo(dtype).eps * abs(exact).sum(axis) / divisor
            p.expect((exact.sum(axis) / divisor).astype(dtype), tolerance)

    names = ["sum", "mean", "max", "min", "argmax"]
    for name, dtype in itertools.product(names, TYPES):
        for shape in [p.shape() for _ in range(10)]:
            x = p.values(dtype, shape, edges=p.random.choice([0, 0.02, 0.5]))
            check(x, name, p.random.choice([None, *range(-x.ndim, x.ndim)]))
        # Round the ends of lanes, blocks and tiles.
        for length, inner in [(1024, 1), (1025, 1), (1039, 3), (1041, 15), (129, 16), (65, 1030)]:
            check(p.values(dtype, (2, length, inner)[inner > 3 :], edges=p.random.choice([0, 0.01])), name, -2)
    for name, (shape, axis) in itertools.product(names, [((200003,), None), ((4200, 17), 0), ((7001, 10), 1)]):
        check(p.values("float32", shape, edges=0), name, axis)


def masks(p: Program) -> None:
    for dtype, share, _ in itertools.product(TYPES, [0, 0.1, 0.5, 1], range(4)):
        x = p.put(p.values(dtype, p.shape()))
        mask = p.put(np.array(p.numbers.random(x.shape[: p.random.randint(0, x.ndim)]) < share))
        p.say("mask")
        p.expect(x[mask])
    for shape in [(32,), (33,), (1024,), (1025, 3), (32768,), (32769, 2), (300007,)]:
        x = p.put(p.values("int32", shape))
        mask = p.put(p.numbers.random(shape[0]) < 0.5)
        p.say("mask")
        p.expect(x[mask])


def draws(p: Program) -> None:
    for dtype, shape in itertools.product(FLOATS, [(), (0,), (3,), (5, 7), (40001,)]):
        seed, stream, size = p.random.getrandbits(64), p.random.getrandbits(64), int(np.prod(shape))
        words = philox(seed, stream, size // 2 + 1)
        if dtype == "float32":
            unit = ((words >> np.uint64(8)) / 2**24).astype(dtype)
        else:
            unit = ((words[::2] << np.uint64(32) | words[1::2]) >> np.uint64(11)) / 2**53
        p.say(f"uniform {dtype} {spelled(shape)} {seed} {stream} -1 2")
        p.expect((unit * 3 - 1)[:size].reshape(shape))
        points = np.sqrt(-2 * np.log1p(-unit[::2].astype("float64"))) * np.exp(
            2j * np.pi * unit[1::2].astype("float64")
        )
        p.say(f"normal {dtype} {spelled(shape)} {seed} {stream} 1 2")
        p.expect((1 + 2 * points.view("float64"))[:size].reshape(shape).astype(dtype), 100 * np.finfo(dtype).eps)


def bits(x: Array) -> bytes:
    """Which NaN an operation gives is up to the processor."""
    return (np.where(np.isnan(x), np.nan, x) if x.dtype.kind == "f" else x).tobytes()


class Operators(unittest.TestCase):
    def check(self, write: Callable[[Program], None]) -> None:
        program = Program(int(os.environ.get("SEED", "1")))
        write(program)
        results = program.run(DEVICE, RWFLOW_WORKERS="2")
        self.assertEqual(len(results), len(program.expected))
        for result, (words, expected, tolerance) in zip(results, program.expected, strict=True):
            self.assertEqual((result.dtype, result.shape), (expected.dtype, expected.shape), words)
            if tolerance is not None:
                result = np.where(np.isfinite(expected) & (abs(result - expected) <= tolerance), expected, result)
            if not np.array_equal(result, expected, equal_nan=True):
                np.testing.assert_array_equal(result, expected, words)

        others = [((), {"RWFLOW_WORKERS": "1"})]
        if DEVICE == "cpu":
            others += [(("avx2",), {"RWFLOW_WORKERS": "8"}), (("baseline",), {"RWFLOW_SCHEDULE": "seed:7"})]
        for arguments, variables in others:
            again = program.run("cpu", *arguments, **variables)
            for one, other, (words, _, _) in zip(results, again, program.expected, strict=True):
                if DEVICE == "cpu" or not words.startswith("normal"):  # A GPU has its own logarithm and sine.
                    self.assertTrue(bits(one) == bits(other), f"other bits with {arguments} {variables}: {words}")

    def test_elementwise(self) -> None:
        self.check(elementwise)

    def test_conversions(self) -> None:
        self.check(conversions)

    def test_in_place(self) -> None:
        self.check(in_place)

    def test_reductions(self) -> None:
        self.check(reductions)

    def test_masks(self) -> None:
        self.check(masks)

    def test_draws(self) -> None:
        self.check(draws)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
