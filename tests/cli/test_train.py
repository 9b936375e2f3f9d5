"""rwflow train: that it learns, that its weights do not depend on the schedule, and what it says to bad data."""

import gzip
import os
import random
import struct
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path

from program import ProgramTest, rwflow

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
SIDE = 12
TWINS = {"RWFLOW_STAND_IN_TWINS": os.environ.get("RWFLOW_STAND_IN_TWINS", "")}


def idx(shape: Sequence[int], values: bytes, kind: int = 0x08) -> bytes:
    return struct.pack(f">BBBB{len(shape)}I", 0, 0, kind, len(shape), *shape) + values


def split(prefix: str, count: int, classes: int = 3, side: int = SIDE) -> dict[str, bytes]:
    """Noisy pictures, with a brighter row that tells the class."""
    generator = random.Random(count)
    labels = bytes(sample % classes for sample in range(count))
    pixels = bytes(
        generator.randrange(128) + 100 * (at // side == label) for label in labels for at in range(side * side)
    )
    return {
        f"{prefix}-images-idx3-ubyte": idx([count, side, side], pixels),
        f"{prefix}-labels-idx1-ubyte": idx([count], labels),
    }


FILES = split("train", 601) | split("t10k", 150)


class TrainTest(ProgramTest):
    def folder(self, files: dict[str, bytes]) -> list[str]:
        """The start of a command line."""
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        for name, content in files.items():
            Path(folder.name, name).write_bytes(content)
        return ["train", "--data", folder.name]


class Train(TrainTest):
    @unittest.skipUnless(FASHION_MNIST.is_dir(), "needs dataset-fashion-mnist")
    @unittest.skipIf(os.environ.get("RWFLOW_SLOW_BUILD") == "true", "takes minutes without optimisation or sanitised")
    def test_the_defaults_reach_87_percent_on_fashion_mnist(self) -> None:
        result = self.succeed("train")
        self.assertEqual((result["layer_sizes"], result["test_samples"]), ([784, 256, 10], 10_000))
        self.assertGreaterEqual(result["test_accuracy"], 0.87)

    def test_it_learns_and_reports(self) -> None:
        command = [*self.folder(FILES), "--epochs=4", "--hidden=20", "--batch=32"]
        result = self.succeed(*command)
        self.assertEqual(result["layer_sizes"], [SIDE * SIDE, 20, 3])
        self.assertEqual((result["train_samples"], result["test_samples"]), (601, 150))
        self.assertEqual((len(result["epoch_losses"]), len(result["epoch_seconds"])), (4, 4))
        self.assertLess(result["epoch_losses"][-1], result["epoch_losses"][0] / 4)
        self.assertGreater(result["test_accuracy"], 0.95)
        self.assertRegex(result["weights_digest"], "^[0-9a-f]{16}$")
        self.assertIn(result["weights_digest"], rwflow(*command).stdout.decode())

    def test_accuracy_counts_every_test_sample(self) -> None:
        labels = bytearray(FILES["t10k-labels-idx1-ubyte"])
        labels[-3:] = labels[-1], labels[-3], labels[-2]  # Wrong, and in the last, short batch.
        command = self.folder(FILES | {"t10k-labels-idx1-ubyte": bytes(labels)})
        self.assertEqual(self.succeed(*command, "--batch=32", "--hidden=20")["test_accuracy"], 147 / 150)

    def test_the_weights_do_not_depend_on_workers_or_schedule(self) -> None:
        command = [*self.folder(FILES), "--epochs=2"]
        runs = [self.succeed(*command, f"--workers={workers}") for workers in (1, 2, 8)]
        runs += [self.succeed(*command, RWFLOW_SCHEDULE=schedule) for schedule in ("serial", "seed:1", "seed:2")]
        runs.append(self.succeed(*self.folder({f"{n}.gz": gzip.compress(c) for n, c in FILES.items()}), "--epochs=2"))
        self.assertEqual(len({(run["weights_digest"], *run["epoch_losses"]) for run in runs}), 1)

    def test_each_option_changes_the_weights(self) -> None:
        command = [*self.folder(FILES), "--hidden=8"]
        options = ["--seed=0", "--seed=1", "--epochs=1", "--batch=1000000", "--learning-rate=0.01"]
        self.assertEqual(len({self.succeed(*command, option)["weights_digest"] for option in options}), len(options))

    def test_divergence_is_a_failure(self) -> None:
        images = idx([2, 1], struct.pack(">2f", float("nan"), 1), kind=0x0D)
        pair = {"images-idx2-ubyte": images, "labels-idx1-ubyte": idx([2], bytes([0, 1]))}
        process = rwflow(*self.folder({f"{s}-{name}": pair[name] for s in ("train", "t10k") for name in pair}))
        self.assertEqual(process.returncode, 1, process.stderr)
        self.assertIn(b"the loss of epoch 1 is not finite", process.stderr)

    def test_bad_data_is_refused(self) -> None:
        images, labels = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
        for files, *parts in [
            ({}, images),
            (split("train", 9), "t10k-images"),
            (FILES | {labels: idx([600], bytes(600))}, "600 labels", "601 images"),
            (FILES | {images: FILES[images][:-1]}, images),
            (FILES | split("train", 0), "train-"),
            (FILES | {labels: idx([601], bytes(600) + b"\xff", kind=0x09)}, labels, "sample 600"),
            (FILES | split("t10k", 9, classes=4), "the label 3", "end at 2"),
            (FILES | split("t10k", 9, side=5), "(5, 5)", "(12, 12)"),
        ]:
            with self.subTest(parts):
                self.assert_refused(self.folder(files), *parts)
        self.assert_refused(["train", "--data", "absent"], '"absent"', "folder")

    def test_bad_options_are_refused(self) -> None:
        command = self.folder(FILES)
        for option, value in ("--epochs", "0"), ("--batch", "0"), ("--hidden", "0"), ("--learning-rate", "nan"):
            self.assert_refused([*command, option, value], option)
        self.assert_refused([*command, "--device", "tpu"], "tpu")
        many_classes = {"train-labels-idx1-ubyte": idx([601], struct.pack(">601i", *[999_999] * 601), kind=0x0C)}
        self.assert_refused([*self.folder(FILES | many_classes), "--hidden=1000000"], "TiB", "--hidden")


class OnGpu(TrainTest):
    def command(self) -> list[str]:
        return [*self.folder(FILES), "--epochs=3", "--hidden=20", "--batch=32"]

    def test_it_learns_what_the_cpu_does(self) -> None:
        expected = self.succeed(*self.command())
        digests = set()
        for seed, schedule in enumerate([{}, {}, {"RWFLOW_SCHEDULE": "serial"}, {"RWFLOW_SCHEDULE": "seed:3"}]):
            settings = {"RWFLOW_STAND_IN_SEED": str(seed), "RWFLOW_STAND_IN_LEAKS": "1", **schedule}
            result = self.succeed(*self.command(), "--device=cuda:0", **TWINS, **settings)
            self.assertGreater(result["test_accuracy"], 0.95)
            for found, wanted in zip(result["epoch_losses"], expected["epoch_losses"], strict=True):
                self.assertAlmostEqual(found, wanted, delta=wanted / 100)
            digests.add(result["weights_digest"])
        self.assertEqual(len(digests), 1)

    @unittest.skipUnless("RWFLOW_STAND_IN_DIR" in os.environ, "needs the stand-in")
    def test_trouble_with_the_gpu_is_a_failure_that_says_why(self) -> None:
        for variable, value, part in [
            ("RWFLOW_STAND_IN_DRIVER", "absent", "driver"),
            ("RWFLOW_STAND_IN_FAIL", "cublasSgemm:1:999", "perceptron.cpp"),
            ("RWFLOW_STAND_IN_FAIL", "cudaLaunchKernel:200:700:sticky", "cuda:0"),
            ("RWFLOW_STAND_IN_FAIL", "cudaGraphLaunch:1:701", "CUDA graph"),
        ]:
            with self.subTest(value):
                process = rwflow(*self.command(), "--device=cuda:0", **TWINS, **{variable: value})
                self.assertEqual(process.returncode, 1, process.stderr)
                self.assertIn(part, process.stderr.decode())


if __name__ == "__main__":
    unittest.main()
