"""Writes a small input for a command of the manual: samples.py workflow|trace|digits PATH"""

import gzip
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cli"))

import traces
from program import task, workflow
from test_train import FILES


def write(kind: str, path: Path) -> None:
    if kind == "digits":
        path.mkdir()
        for name, content in FILES.items():
            (path / name).write_bytes(content)
        return
    a, b = traces.tensor(1), traces.tensor(2)
    samples = {
        "workflow": workflow(task("a", 0.01, writes=["file"]), task("b", 0.01, ["a"], reads=["file"])),
        "trace": traces.trace(traces.fill(a), traces.neg(a, b)),
    }
    text = json.dumps(samples[kind]).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
