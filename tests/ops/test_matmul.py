"""matmul against NumPy, on seeded shapes. Usage: test_matmul.py ARRAY_DRIVER DEVICE"""

import itertools
import sys
import unittest

import numpy as np
from test_arrays import DEVICE, FLOATS, Program

SIDES = [0, 1, 2, 3, 5, 7, 15, 16, 17, 31, 47, 63, 64, 65, 127, 129, 255, 257]


class Matmul(unittest.TestCase):
    def test_agrees_with_numpy(self) -> None:
        program = Program(5)
        shapes = [program.random.choices(SIDES, k=3) for _ in range(40)]
        shapes += [(0, 0, 0), (3, 0, 2), (128, 784, 256), (531, 3, 301), (2, 5001, 3)]
        for (rows, depth, columns), dtype, transpose in itertools.product(shapes, FLOATS, range(4)):
            a = program.numbers.standard_normal((rows, depth)).astype(dtype)
            b = program.numbers.standard_normal((depth, columns)).astype(dtype)
            program.put(a.T if transpose & 1 else a)
            program.put(b.T if transpose & 2 else b)
            program.say(f"matmul {transpose}")
            program.expect(a @ b, tolerance=8 * np.finfo(dtype).eps * depth)

        for found, (words, expected, tolerance) in zip(program.run(DEVICE), program.expected, strict=True):
            with self.subTest(words):
                self.assertEqual((found.shape, found.dtype), (expected.shape, expected.dtype))
                np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
