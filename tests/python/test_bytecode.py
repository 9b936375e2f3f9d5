"""What a push reads of a long list of arrays, and temporary copies that reach it through other functions."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pytest
from rwflow import Engine
from test_poison import is_poisoned

COUNT = 12
ALL = set(range(COUNT))


def update(chunks: Any, index: int) -> None:  # noqa: ANN401
    chunks[index] += chunks[(index + 10) % len(chunks)]


def guarded(chunks: Any, index: int) -> None:  # noqa: ANN401
    if index + 10 < len(chunks):
        chunks[index + 10].sum()
    chunks[index - 1][...] = 1


def moved(chunks: Any, index: int) -> None:  # noqa: ANN401
    index += 1
    chunks[index].sum()


class Model:
    def step(self, chunks: Any, index: int) -> None:  # noqa: ANN401
        chunks[index].sum()


CALLS: dict[str, tuple[Callable[[list[Any]], tuple[Any, ...]], set[int]]] = {
    "index": (lambda c: (lambda chunks, i: chunks[i].sum(), c, 3), {3}),
    "update": (lambda c: (update, c, 3), {1, 3}),
    "out of range": (lambda c: (guarded, c, np.int64(3)), {2}),
    "key": (lambda c: (lambda tiles, i: tiles[i, "a"], {(i, "a"): a for i, a in enumerate(c)}, 3), {3}),
    "rows": (lambda c: (lambda grid, i, j: grid[i][j], [c[:6], c[6:]], 1, 2), {8}),
    "defaults": (lambda c: (lambda chunks=c, *, i=3: chunks[i],), {3}),
    "partial of a method": (lambda c: (partial(Model().step, c, index=3),), {3}),
    "another argument": (lambda c: (lambda chunks, i, *_: chunks[i], c, 3, c[5]), {3, 5}),
    "changed index": (lambda c: (moved, c, 3), ALL),
    "index in an array": (lambda c: (lambda chunks, i: chunks[i], c, np.array(3)), ALL),
    "index from the rest": (lambda c: (lambda chunks, *rest: chunks[len(rest)], c, 3), ALL),
    "choice of index": (lambda c: (lambda chunks, i: chunks[0 if i else 1], c, 3), ALL),
    "choice of list": (lambda c: (lambda chunks, i: (chunks or [])[i], c, 3), ALL),
    "slice": (lambda c: (lambda chunks, i: chunks[i:], c, 3), ALL),
    "passed on": (lambda c: (lambda chunks, i: (chunks[i], list(chunks)), c, 3), ALL),
    "captured": (lambda c: (lambda chunks, i: (chunks[i], lambda: chunks), c, 3), ALL),
    "locals": (lambda c: (lambda chunks, i: (chunks[i], locals()), c, 3), ALL),
    "builtin": (lambda c: (list.__getitem__, c, 3), ALL),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_push_reads_the_items_that_its_function_can_reach(engine: Engine, call: str) -> None:
    make, expected = CALLS[call]
    chunks, read = [np.zeros(1) for _ in ALL], set()
    for index, chunk in enumerate(chunks):
        marker = engine.var()
        engine.push(divmod, 1, 0, writes=[chunk])
        engine.push(*make(chunks), overwrites=[marker])
        with pytest.raises(ZeroDivisionError):
            engine.wait_all()
        read |= {index} if is_poisoned(engine, marker) else set()
        engine.clear_error(chunk)
    assert read == expected


def test_chunks_that_are_given_by_index_are_written_independently(engine: Engine) -> None:
    chunks, handed = [np.zeros(1) for _ in ALL], []
    engine.push_async(lambda done, _items, _index: handed.append(done) or _items[_index], chunks, 0, writes=[chunks[0]])
    engine.push(lambda items, index: items[index].fill(1), chunks, 1, writes=[chunks[1]])
    ended = engine.wait(chunks[1], timeout=30)
    while not handed:
        engine.wait_all(timeout=0.001)
    handed[0].finish()
    assert ended


def by_mapping(engine: Engine, *call: Any, **options: Any) -> None:  # noqa: ANN401
    engine.push(*call, name="step", **options)


def by_name(engine: Engine, function: Callable[..., object], writes: list[Any]) -> None:
    by_mapping(engine, function, writes=writes)


def test_a_temporary_copy_is_refused_through_other_calls(engine: Engine) -> None:
    a = np.zeros(4)
    for push in (
        lambda: engine.push(int, **{"writes": [a[a == 0]]}),
        lambda: engine.push(*[int], reads=[a], overwrites=(a[a == 0],)),
        lambda: by_mapping(engine, int, commutes=[a[0:1], a.flatten()], priority=1),
        lambda: by_name(engine, int, writes=[a[[1, 2]]]),
        lambda: partial(engine.push, priority=1)(int, writes=[a[a == 0]]),
        lambda: partial(engine.push, writes=[a[a == 0]])(int),
    ):
        with pytest.raises(ValueError, match="temporary copy"):
            push()
    assert engine.counters()["pushed"] == 0


def test_a_list_that_the_program_can_reach_is_passed_on(engine: Engine) -> None:
    def keeps(writes: list[Any]) -> list[Any]:
        engine.push(int, writes=writes)
        return writes

    def replaces(**options: Any) -> None:  # noqa: ANN401
        options["writes"] = kept
        engine.push(int, **options)

    kept, a = [np.zeros(1)], np.zeros(4)
    by_mapping(engine, int, writes=kept)
    by_name(engine, int, writes=[a, a[1:]])
    by_name(engine, int, kept)
    partial(engine.push, priority=1)(int, writes=kept)
    partial(engine.push, writes=kept)(int)
    methodcaller("push", int, writes=kept)(engine)
    keeps(writes=[np.zeros(1)])
    replaces(writes=[a])
    assert engine.counters()["pushed"] == 8
