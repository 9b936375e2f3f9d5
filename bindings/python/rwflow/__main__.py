"""The `rwflow` command: it becomes the program that the package carries."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    """Does not return."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "rwflow", ["rwflow", *sys.argv[1:]])


if __name__ == "__main__":
    main()
