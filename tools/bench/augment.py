#!/usr/bin/env python3
"""Compares `rwflow run augment` with torchvision or MXNet, in turns, on the same files and the same two cores.

Run it with a Python that has the peer. Exit status: 0 every ratio meets the target, 1 one does not, 2 bad usage.

    tools/bench/augment.py pictures --cut-from /usr/share/backgrounds/mate/nature    # makes the files; needs Pillow
    tools/bench/augment.py pictures
    tools/bench/augment.py pictures --peer mxnet
"""

import os
import random
import statistics
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from script_harness import DEFAULT_PROGRAM, Row, ask, elapsed_seconds, figure, finish, interleave, judged, make_parser

WORKERS = 2
TARGET_RATIO = 0.5
# As in tools/commands/augment/recipes.cpp.
BATCH_SIZES = {"detection": 20, "classification": 64, "crop": 64}
MEAN = [123.675, 116.28, 103.53]
DEVIATION = [58.395, 57.12, 57.375]
FILL = (124, 116, 104)
EIGENVALUES = [55.46, 4.794, 1.148]
EIGENVECTORS = [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]

# Runs one pass over the files, and gives the number of images.
Peer = Callable[[], int]


def cut_pictures(photographs: Path, folder: Path, quality: int, count: int) -> None:
    """Files of ImageNet's usual size, each with one to eight boxes."""
    draws = random.Random(1)
    sources = [import_module("PIL.Image").open(path).convert("RGB") for path in sorted(photographs.glob("*.jpg"))]
    if not sources:
        raise ValueError(f"{photographs} has no *.jpg")
    folder.mkdir(parents=True)
    for index in range(count):
        source = sources[index % len(sources)]
        width = draws.uniform(0.5, 1) * min(source.width, source.height * 4 // 3)
        left, top = draws.uniform(0, source.width - width), draws.uniform(0, source.height - width * 3 / 4)
        picture = source.resize((500, 375), box=(left, top, left + width, top + width * 3 / 4))
        picture.save(folder / f"{index}.jpg", quality=quality, subsampling=2 * (index // len(sources) % 2))
        boxes = [
            [draws.randrange(20), *(draws.uniform(low, low + 0.4) for low in (0.3, 0.3, 0.1, 0.1))]
            for _ in range(draws.randint(1, 8))
        ]
        (folder / f"{index}.txt").write_text("".join(" ".join(f"{x:g}" for x in box) + "\n" for box in boxes))


def read_boxes(picture: Path) -> list[list[float]]:
    """Label, left, top, right and bottom, from 0 to 1."""
    rows = [map(float, line.split()) for line in picture.with_suffix(".txt").read_text().splitlines()]
    return [[label, x - w / 2, y - h / 2, x + w / 2, y + h / 2] for label, x, y, w, h in rows]


def torchvision_peer(files: list[Path], recipe: str) -> Peer:
    torch, vision, v2 = import_module("torch"), import_module("torchvision"), import_module("torchvision.transforms.v2")
    torch.set_num_threads(1)
    components = torch.tensor(EIGENVECTORS) * torch.tensor(EIGENVALUES) * 0.1
    mean, scale = torch.tensor(MEAN).view(3, 1, 1), 1 / torch.tensor(DEVIATION).view(3, 1, 1)
    colour = v2.Compose([v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.RandomGrayscale(0.1)])
    boxes = [torch.tensor(read_boxes(file)) for file in files]
    zoom_out = v2.RandomZoomOut(FILL, side_range=(1, 2), p=0.5)
    detection_crop = v2.RandomResizedCrop((480, 640), scale=(0.3, 1), ratio=(1, 16 / 9))
    detect = v2.Compose([zoom_out, detection_crop, v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()])
    crop = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])

    def sample(index: int) -> tuple[Any, Any]:
        image = vision.io.decode_jpeg(vision.io.read_file(str(files[index])), mode=vision.io.ImageReadMode.RGB)
        if recipe != "detection":
            return (crop(image) if recipe == "crop" else colour(crop(image))), 0
        height, width = image.shape[1:]
        edges = boxes[index][:, 1:] * torch.tensor([width, height, width, height])
        edges = vision.tv_tensors.BoundingBoxes(edges, format="XYXY", canvas_size=(height, width))
        # Colour goes first, while the picture is smallest.
        image, target = detect(colour(image), {"boxes": edges, "labels": boxes[index][:, 0]})
        return image, torch.cat([target["boxes"], target["labels"][:, None]], 1).tolist()

    def collate(indexes: list[int]) -> tuple[Any, Any]:
        images, targets = zip(*map(sample, indexes), strict=True)
        return torch.utils.data.default_collate(images), targets

    loader = torch.utils.data.DataLoader(
        range(len(files)),
        batch_size=BATCH_SIZES[recipe],
        shuffle=True,
        num_workers=WORKERS,
        persistent_workers=True,
        collate_fn=collate,
    )
    # Bytes cross between the processes, and become floats in one reused block. Normalize in the workers is slower.
    floats = torch.empty(BATCH_SIZES[recipe], 3, *((480, 640) if recipe == "detection" else (224, 224)))

    def run() -> int:
        count = 0
        for images, _ in loader:
            for image, out in zip(images, floats, strict=False):
                # torchvision has no lighting noise. It costs least as a part of the mean.
                shift = mean if recipe == "crop" else mean - (components @ torch.randn(3)).view(3, 1, 1)
                out.copy_(image).sub_(shift).mul_(scale)
            count += len(images)
        return count

    return run


def mxnet_peer(files: list[Path], recipe: str) -> Peer:
    os.environ["MXNET_CPU_WORKER_NTHREADS"] = str(WORKERS)
    mxnet, numpy = import_module("mxnet"), import_module("numpy")
    iterator = mxnet.image.ImageDetIter(
        batch_size=BATCH_SIZES[recipe],
        data_shape=(3, 480, 640),
        imglist=[[[2, 5, *(x for box in read_boxes(file) for x in box)], str(file)] for file in files],
        path_root="",
        shuffle=True,
        rand_crop=1,
        rand_pad=0.5,
        area_range=(0.3, 4),
        pad_val=FILL,
        rand_mirror=True,
        brightness=0.4,
        contrast=0.4,
        saturation=0.4,
        hue=0.1,
        pca_noise=0.1,
        rand_gray=0.1,
        mean=numpy.array(MEAN),
        std=numpy.array(DEVIATION),
        inter_method=1,
    )

    def run() -> int:
        iterator.reset()
        count = 0
        for batch in iterator:
            batch.data[0].wait_to_read()
            count += batch.data[0].shape[0] - batch.pad
        return count

    return run


def rwflow_speed(program: Path, folder: Path, recipe: str) -> float:
    command = [str(program), "run", "augment", str(folder), "--json", f"--recipe={recipe}", f"--workers={WORKERS}"]
    return float(ask([*command, "--epochs=3"])["images_per_second"])


def compare(program: Path, folder: Path, recipe: str, peer: Peer, rounds: int) -> Row:
    """The figures are images per second, and the ratio is that of the times."""
    images = peer()  # Also starts its workers.
    contenders = {
        "rwflow": lambda: rwflow_speed(program, folder, recipe),
        "peer": lambda: images / elapsed_seconds(peer),
    }
    ours, theirs = interleave(rounds, contenders).values()
    return {"recipe": recipe, "rwflow": figure(ours), "peer": figure(theirs), **judged(theirs, ours, TARGET_RATIO)}


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path, help="NAME.jpg files, each with its boxes in NAME.txt")
    parser.add_argument("--cut-from", type=Path, metavar="PHOTOGRAPHS", help="make the folder from these, and stop")
    parser.add_argument("--count", type=int, default=640, help="of the files that it makes")
    parser.add_argument("--quality", type=int, default=96, help="of the files that it makes")
    parser.add_argument("--peer", choices=["torchvision", "mxnet"], default="torchvision")
    parser.add_argument("--recipe", choices=list(BATCH_SIZES), help="default: all that the peer has")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", type=Path, default=DEFAULT_PROGRAM)
    options = parser.parse_args()
    try:
        if options.cut_from:
            cut_pictures(options.cut_from, options.folder, options.quality, options.count)
            return 0
        files = sorted(options.folder.resolve().glob("*.jpg"))
        known = ["detection"] if options.peer == "mxnet" else list(BATCH_SIZES)
        if not files or options.rounds < 1 or options.recipe not in [None, *known]:
            raise ValueError(f"give a folder with *.jpg, one round or more, and a recipe of {known}")
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:WORKERS])
        make_peer = mxnet_peer if options.peer == "mxnet" else torchvision_peer
        rows = [
            compare(options.program, options.folder, recipe, make_peer(files, recipe), options.rounds)
            for recipe in ([options.recipe] if options.recipe else known)
        ]
    except (ImportError, OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"cannot compare: {error}", file=sys.stderr)
        return 2
    conditions = {
        "versions": [f"{options.peer.replace('mxnet', 'MXNet')} {import_module(options.peer).__version__}"],
        "files": len(files),
        "file_bytes": round(statistics.mean(file.stat().st_size for file in files)),
    }
    return finish(conditions, rows, as_json=options.json)


if __name__ == "__main__":
    sys.exit(main())
