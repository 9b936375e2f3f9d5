"""How each section of the page is measured. `options` are those of update.py."""

import json
import os
import shutil
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from figures import DYNAMIC, LAUNCHES, PROGRAMS, SCALING, Json

SCRIPTS = Path(__file__).resolve().parents[1]
# Each row's peer, its recipe, the number of files and their JPEG quality. The peers are slow at detection.
LOADING_ROWS = [
    ("mxnet", "detection", 80, 96),
    ("torchvision", "detection", 80, 96),
    ("torchvision", "classification", 640, 96),
    ("torchvision", "crop", 640, 96),
    ("torchvision", "crop", 640, 100),
]
# At 1,024, a peer that returns freed memory to the system needs minutes for MiniMalloc's files.
SIZE_SCALE = 128


class AbsentError(Exception):
    """The section needs a peer or an input that is not here. The page shows the message."""


class FailedError(Exception):
    """A benchmark has failed, and has said why on stderr."""


def ask(command: list[object], fine: tuple[int, ...], variables: dict[str, str]) -> Json:
    words = [str(word) for word in [*command, "--json"]]
    done = subprocess.run(words, env=os.environ | variables, stdout=subprocess.PIPE, check=False)
    if done.returncode not in fine or not done.stdout:
        raise FailedError(f"`{' '.join(words)}` has exited with status {done.returncode}")
    result: Json = json.loads(done.stdout)
    return result


def bench(options: Namespace, parts: list[str], *arguments: str, rounds: int = 0, **variables: str) -> Json:
    command = [options.build / "tools/rwflow", "bench", f"--parts={','.join(parts)}", *arguments]
    sizes = ["--ops=500", "--matrix=400"] if options.trial else []
    return ask([*command, *sizes, f"--rounds={rounds or options.rounds}"], (0,), variables)


def script(name: str, *arguments: object, python: object = sys.executable) -> Json:
    """A script that exits with 1 after it has printed its result has only missed a target."""
    return ask([python, "-B", SCRIPTS / name, *arguments], (0, 1), {})


def given(options: Namespace, name: str) -> object:
    value = getattr(options, name.replace("-", "_"))
    if value is None:
        raise AbsentError(f"the run was not given `--{name}`")
    return value


def need_driver(options: Namespace, driver: str, lack: str) -> None:
    if not (options.build / "tools/bench" / driver).exists():
        raise AbsentError(f"the build has no {lack}")


def program(options: Namespace) -> str:
    return f"--program={options.build / 'tools/rwflow'}"


def few_rounds(options: Namespace) -> int:
    """For the jobs that take a minute."""
    return max(int(options.rounds) // 3, 1)


def left_out(names: list[str]) -> Json:
    """The keys in which `rwflow bench` names the peers that have no figure."""
    return {"left_out": names, "failures": []}


def machine(options: Namespace) -> Json:
    run = bench(options, ["chain"], "--peers=none", rounds=1)
    found = {key: run["machine"][key] for key in ("processor", "hardware_threads", "kernel", "build")}
    return found | {"workers": run["workers"], "version": run["runtimes"]["rwflow"]}


def checked(options: Namespace) -> Json:
    settings = {"off": "0", "on": "1"}
    return {key: bench(options, ["chain"], "--peers=none", RWFLOW_CHECKED_ACCESS=on) for key, on in settings.items()}


def programs(options: Namespace) -> Json:
    need_driver(options, "bench-programs", "oneTBB or no OpenMP")
    return bench(options, PROGRAMS)


def traffic(options: Namespace) -> Json:
    """It counts bytes and takes no time, so the tests' stand-in for CUDA serves as the GPU if the build has one."""
    stand_in = options.build / "tests/support/cuda/runtime"
    folders = [str(stand_in), os.environ.get("LD_LIBRARY_PATH")]
    trace = [f"--pytorch={options.pytorch_trace}"] if options.pytorch_trace else []
    return bench(options, ["traffic"], *trace, LD_LIBRARY_PATH=":".join(filter(None, folders)))


def dask(options: Namespace) -> Json:
    sizes = ["--rows=2048"] if options.trial else []
    return script("dask_spilling.py", *sizes, f"--rounds={few_rounds(options)}", python=given(options, "python"))


def workflows(options: Namespace) -> Json:
    sizes = ["--runs=1", "--task-ms=0.05"] if options.trial else [f"--runs={3 * options.rounds}"]
    return script("workflows.py", given(options, "workflows"), program(options), *sizes)


def lifetimes(options: Namespace) -> Json:
    scale = 1 if options.trial else SIZE_SCALE
    arguments = [f"--lifetimes={given(options, 'lifetimes')}", f"--size-scale={scale}"]
    return bench(options, ["replay"], *arguments, rounds=few_rounds(options)) | {"size_scale": scale}


def tracing(options: Namespace) -> Json:
    sizes = ["--ops=20000", "--rounds=2"] if options.trial else [f"--rounds={5 * options.rounds}"]
    return script("tracing.py", f"--build={options.build}", *sizes)


def report(options: Namespace) -> Json:
    sizes = ["--ops=1000"] if options.trial else []
    return script("reporting.py", f"--build={options.build}", f"--rounds={options.rounds}", *sizes)


def python(options: Namespace) -> Json:
    tasks = f"--tasks={400 if options.trial else 30_000}"
    return script("python_package.py", tasks, f"--rounds={options.rounds}", python=given(options, "python"))


def pictures(options: Namespace, count: int, quality: int) -> Path:
    """Cuts the files once, and keeps them for later runs."""
    folder: Path = options.root / f"build/pictures/{count}-{quality}"
    if not (folder / f"{count - 1}.txt").exists():
        shutil.rmtree(folder, ignore_errors=True)
        command = [given(options, "pytorch"), "-B", SCRIPTS / "augment.py", folder, f"--count={count}"]
        command += [f"--quality={quality}", f"--cut-from={given(options, 'photographs')}"]
        subprocess.run([str(word) for word in command], check=True)
    return folder


def loading(options: Namespace) -> Json:
    pythons = {"torchvision": given(options, "pytorch"), "mxnet": options.mxnet}
    rows, versions = [], []
    for peer, recipe, count, quality in LOADING_ROWS:
        if pythons[peer]:
            folder = pictures(options, 20 if options.trial else count, quality)
            arguments = [f"--peer={peer}", f"--recipe={recipe}", f"--rounds={options.rounds}", program(options)]
            run = script("augment.py", folder, *arguments, python=pythons[peer])
            files = {key: run[key] for key in ("files", "file_bytes")}
            rows.append(run["results"][0] | files | {"beside": run["versions"][0].split()[0]})
            versions += run["versions"]
    return {"results": rows, "versions": versions} | left_out([] if options.mxnet else ["MXNet"])


def training(options: Namespace) -> Json:
    peers = [f"--pytorch={given(options, 'pytorch')}", *([f"--mxnet={options.mxnet}"] if options.mxnet else [])]
    run = script("training.py", *peers, program(options), f"--rounds={options.rounds}")
    return run | left_out([] if options.mxnet else ["MXNet"])


def mpi(options: Namespace) -> Json:
    need_driver(options, "ranks/bench-ranks-costs", "MPI")
    sizes = ["--size=800"] if options.trial else []
    run = script("ranks.py", f"--build={options.build}", f"--rounds={options.rounds}", *sizes)
    has_peer = any(row["contender"].startswith("StarPU") for row in run["results"])
    return run | left_out([] if has_peer else ["StarPU-MPI"])


def messages(options: Namespace) -> Json:
    need_driver(options, "ranks/bench-ranks-costs", "MPI")
    return script("ranks.py", f"--build={options.build}", "--costs")


def launches(options: Namespace) -> Json:
    need_driver(options, "bench-gpu-share", "CUDA")
    run = bench(options, LAUNCHES)
    if not run["scaling"]:
        raise AbsentError("the machine has no CUDA runtime")
    return run


def gpu(options: Namespace) -> Json:
    run = bench(options, ["gpu"])
    if run["gpu"]["skipped"] or run["gpu"]["stand_in"]:
        raise AbsentError("the machine has no GPU")
    return run


SECTIONS: dict[str, Callable[[Namespace], Json]] = {
    "pushes": lambda options: bench(options, [*DYNAMIC, "captured"]),
    "checked": checked,
    "cholesky": lambda options: bench(options, ["factor"]),
    "programs": programs,
    "scaling": lambda options: bench(options, [*SCALING, "memory"]),
    "traffic": traffic,
    "out-of-core": lambda options: bench(options, ["out-of-core"]),
    "dask": dask,
    "workflows": workflows,
    "sizes": lambda options: bench(options, ["sizes"]),
    "lifetimes": lifetimes,
    "tracing": tracing,
    "report": report,
    "python": python,
    "loading": loading,
    "training": training,
    "mpi": mpi,
    "messages": messages,
    "launches": launches,
    "gpu": gpu,
}
