"""Trains the network of `rwflow train` with PyTorch or MXNet, for training.py, which starts it in the peer's Python.

It reads lines "STYLE SAMPLES", trains on that many shuffled samples, and answers each with a line of JSON.
"""

import gzip
import importlib
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

INPUTS, HIDDEN, CLASSES, BATCH = 784, 256, 10, 128
LEARNING_RATE, MOMENTUM = 0.1, 0.9

# Only the peer's environment has these modules.
np: Any = importlib.import_module("numpy")

Tensor: TypeAlias = Any
Model: TypeAlias = Any
Step = Callable[[Tensor, Tensor], None]
Predict = Callable[[Tensor], Tensor]


def read_idx(folder: Path, name: str, header_bytes: int) -> Tensor:
    path = folder / name
    content = path.read_bytes() if path.exists() else gzip.decompress(path.with_suffix(".gz").read_bytes())
    return np.frombuffer(content, np.uint8, offset=header_bytes)


def read_split(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    images = read_idx(folder, f"{split}-images-idx3-ubyte", 16).reshape(-1, INPUTS).astype(np.float32) / 255
    return images, read_idx(folder, f"{split}-labels-idx1-ubyte", 8).astype(np.int64)


class PyTorch:
    def __init__(self, images: Tensor, labels: Tensor) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.torch.set_flush_denormal(True)  # Before its threads start, which inherit the setting.
        self.version = f"{self.torch.__version__} {'with' if self.torch.backends.mkl.is_available() else 'without'} MKL"
        self.images, self.labels = self.torch.tensor(images), self.torch.tensor(labels)

    def build(self, style: str) -> tuple[Step, Predict]:
        torch, nn = self.torch, self.torch.nn
        model = nn.Sequential(nn.Linear(INPUTS, HIDDEN), nn.ReLU(inplace=True), nn.Linear(HIDDEN, CLASSES))
        for layer in model[0], model[2]:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        kind = "foreach" if style == "foreach" else "fused"
        optimiser = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, **{kind: True})

        def loss(x: Tensor, y: Tensor) -> Tensor:
            return nn.functional.cross_entropy(model(x), y)

        forward = torch.compile(loss, dynamic=False) if style == "compiled" else loss

        def step(x: Tensor, y: Tensor) -> None:
            optimiser.zero_grad()
            forward(x, y).backward()
            optimiser.step()

        def predict(x: Tensor) -> Tensor:
            return model(torch.from_numpy(x)).argmax(1).numpy()

        return self.without_autograd(model) if style == "by-hand" else step, predict

    def without_autograd(self, model: Model) -> Step:
        """The fewest calls that make a step: the momentum goes through the products' `beta`."""
        torch = self.torch
        w1, b1, w2, b2 = parameters = [parameter.data for parameter in model.parameters()]
        v1, u1, v2, u2 = velocities = [torch.zeros_like(parameter) for parameter in parameters]
        one_hot, ones = torch.eye(CLASSES), torch.ones(BATCH)

        def step(x: Tensor, y: Tensor) -> None:
            hidden = torch.addmm(b1, x, w1.T).relu_()
            dy = torch.addmm(b2, hidden, w2.T).softmax(1).sub_(one_hot[y]).div_(len(y))
            dh = torch.ops.aten.threshold_backward(dy @ w2, hidden, 0)
            for weights, bias, inputs, gradient in (v2, u2, hidden, dy), (v1, u1, x, dh):
                weights.addmm_(gradient.T, inputs, beta=MOMENTUM)
                bias.addmv_(gradient.T, ones[: len(y)], beta=MOMENTUM)
            torch._foreach_add_(parameters, velocities, alpha=-LEARNING_RATE)

        return step

    def train(self, step: Step, samples: int) -> None:
        for chosen in self.torch.randperm(len(self.labels))[:samples].split(BATCH):
            step(self.images.index_select(0, chosen), self.labels.index_select(0, chosen))


class MXNet:
    def __init__(self, images: Tensor, labels: Tensor) -> None:
        self.mx: Any = importlib.import_module("mxnet")
        self.version: str = self.mx.__version__
        self.images, self.labels = self.mx.nd.array(images), self.mx.nd.array(labels)
        self.settings = {"learning_rate": LEARNING_RATE, "momentum": MOMENTUM}

    def build(self, style: str) -> tuple[Step, Predict]:
        return self.symbolic() if style == "symbolic" else self.hybridised()

    def hybridised(self) -> tuple[Step, Predict]:
        mx, gluon = self.mx, self.mx.gluon
        model = gluon.nn.HybridSequential()
        model.add(gluon.nn.Dense(HIDDEN, "relu", in_units=INPUTS), gluon.nn.Dense(CLASSES, in_units=HIDDEN))
        model.initialize(mx.init.Xavier())
        loss = gluon.loss.SoftmaxCrossEntropyLoss()
        for block in model, loss:
            block.hybridize(static_alloc=True, static_shape=True)
        trainer = gluon.Trainer(model.collect_params(), "sgd", self.settings, kvstore=None)

        def step(x: Tensor, y: Tensor) -> None:
            with mx.autograd.record():
                values = loss(model(x), y)
            values.backward()
            trainer.step(len(y))

        return step, lambda x: model(mx.nd.array(x)).asnumpy().argmax(1)

    def symbolic(self) -> tuple[Step, Predict]:
        mx, sym = self.mx, self.mx.sym
        hidden = sym.Activation(sym.FullyConnected(sym.var("data"), num_hidden=HIDDEN), act_type="relu")
        module = mx.mod.Module(sym.SoftmaxOutput(sym.FullyConnected(hidden, num_hidden=CLASSES), name="softmax"))
        module.bind([("data", (BATCH, INPUTS))], [("softmax_label", (BATCH,))])
        module.init_params(mx.init.Xavier())
        module.init_optimizer(None, "sgd", tuple(self.settings.items()))

        def step(x: Tensor, y: Tensor) -> None:
            module.forward_backward(mx.io.DataBatch([x], [y]))
            module.update()

        def predict(x: Tensor) -> Tensor:
            return module.predict(mx.io.NDArrayIter(x, np.zeros(len(x)), BATCH)).asnumpy().argmax(1)

        return step, predict

    def train(self, step: Step, samples: int) -> None:
        order = self.mx.nd.array(np.random.permutation(len(self.labels))[:samples])
        for batch in range(math.ceil(len(order) / BATCH)):
            chosen = order[batch * BATCH : (batch + 1) * BATCH]
            step(self.images.take(chosen), self.labels.take(chosen))
        self.mx.nd.waitall()


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    images, labels = read_split(folder, "train")
    test_images, test_labels = read_split(folder, "t10k")
    peer = PyTorch(images, labels) if name == "PyTorch" else MXNet(images, labels)
    models: dict[str, tuple[Step, Predict]] = {}
    for line in sys.stdin:
        style, samples = line.split()
        if style not in models:
            models[style] = peer.build(style)
            peer.train(models[style][0], 4 * BATCH + len(labels) % BATCH)  # Warms both sizes of batch.
        step, predict = models[style]
        start = time.perf_counter()
        peer.train(step, int(samples))
        seconds = time.perf_counter() - start
        accuracy = float((predict(test_images) == test_labels).mean())
        print(json.dumps({"seconds": seconds, "accuracy": accuracy, "version": peer.version}), flush=True)


if __name__ == "__main__":
    main()
