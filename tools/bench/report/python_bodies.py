"""A program that Python's GIL limits, for verdicts.py: python_bodies.py OPERATIONS [advised]"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor

import rwflow


def count() -> int:
    return sum(number * number for number in range(300_000))


def main() -> None:
    advised = sys.argv[2:] == ["advised"]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as processes:
        if advised:
            processes.submit(int).result()  # The processes start before the trace does.
        with rwflow.Engine() as engine:
            for _ in range(int(sys.argv[1])):
                engine.push((lambda: processes.submit(count).result()) if advised else count, name="count")


if __name__ == "__main__":
    main()
