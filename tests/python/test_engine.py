import asyncio
import gc
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import pytest
import rwflow
from rwflow import Engine

PATIENCE = 60


class Payload:
    pass


def fail(error: BaseException) -> None:
    raise error


def test_the_result_is_that_of_push_order(any_engine: Engine) -> None:
    var, log, seen = any_engine.var("log"), [], []
    for index in range(300):
        any_engine.push(log.append, index, writes=[var])
        any_engine.push(lambda index=index: seen.append(len(log) - index), reads=[var])
    any_engine.wait(var, write=True)
    assert (log, seen, var.version, var.name) == (list(range(300)), [1] * 300, 300, "log")


def test_readers_run_together_while_the_waiter_has_released_the_gil(engine: Engine) -> None:
    var, barrier = engine.var(), threading.Barrier(3, timeout=PATIENCE)
    for _ in range(3):
        engine.push(barrier.wait, reads=[var])
    assert engine.wait_all()


@pytest.mark.parametrize("schedule", ["threaded", "serial", "seeded"])
def test_throttled_pushers_let_the_bodies_run(schedule: str) -> None:
    with Engine(2, schedule=schedule, max_pending_ops=4) as engine:
        var, memory, log = engine.var(), bytearray(8), []

        def pusher(target: object) -> None:
            for index in range(500):
                engine.push(log.append, index, writes=[target])

        threads = [threading.Thread(target=pusher, args=(target,)) for target in (var, memory, var, memory)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(log) == sorted([*range(500)] * 4)


def test_every_waiter_gets_the_exception_itself_with_its_traceback_and_the_push(any_engine: Engine) -> None:
    error, a, b, ran = KeyError("no data"), any_engine.var("a"), any_engine.var("b"), []
    any_engine.push(fail, error, writes=[a], name="load")
    line = sys._getframe().f_lineno - 1
    any_engine.push(ran.append, 1, reads=[a], writes=[b])
    texts = []
    for _ in range(2):
        with pytest.raises(KeyError) as caught:
            any_engine.wait(b)
        assert caught.value is error
        texts.append("".join(traceback.format_exception(error)))
    assert texts[0] == texts[1]
    assert "in fail\n    raise error" in texts[0]
    assert f'File "{__file__}", line {line}\n    any_engine.push(fail, error' in texts[0]
    assert '"load" -> "a" -> "append" -> "b"' in texts[0]
    any_engine.push(ran.append, 2, reads=[a], always=True)
    any_engine.clear_error(a)
    any_engine.push(ran.append, 3, writes=[a], overwrites=[b])
    any_engine.wait(b)
    assert ran == [2, 3]


@pytest.mark.parametrize("error", [SystemExit(3), StopIteration(), ValueError("\udc80 é\0")])
def test_close_raises_an_error_that_nobody_has_seen(error: BaseException) -> None:
    with pytest.raises(type(error)), Engine(1) as engine:
        engine.push(fail, error)
    with pytest.raises(RuntimeError, match="shut down"):
        engine.push(print)


@pytest.mark.parametrize("skipped", [1, 3000])
@pytest.mark.parametrize("fails", [False, True])
def test_what_close_cancels_hides_no_later_error(skipped: int, fails: bool) -> None:
    engine, kept, ran = Engine(2), [], []
    held, cancelled, marker = engine.var(), engine.var(), engine.var()
    engine.push_async(kept.append, writes=[held])
    for _ in range(skipped):
        engine.push(ran.append, 1, reads=[held], overwrites=[cancelled])
    engine.push(lambda: 1 / (not fails), commutes=[marker])
    while not (kept and marker.version):
        time.sleep(0.001)
    engine.clear_error(marker)

    def release_once_closing() -> None:
        probe = engine.var()
        with pytest.raises(rwflow.Cancelled):
            while True:
                engine.push(int, writes=[probe])
                engine.wait(probe)
        kept[0].finish()

    threading.Thread(target=release_once_closing).start()
    with pytest.raises(ZeroDivisionError) if fails else nullcontext():
        engine.close(cancel=True, timeout=PATIENCE)
    with pytest.raises(rwflow.Cancelled):
        engine.wait(cancelled)
    assert ran == []


@pytest.mark.parametrize("make_target", [Engine.var, lambda _: bytearray(1), lambda engine: engine.full(1, 0)])
def test_held_bytes_throttle_the_pusher(make_target: Callable[[Engine], object]) -> None:
    with Engine(1, max_pending_bytes=100) as engine:
        target, go = make_target(engine), threading.Event()
        engine.push(go.wait, PATIENCE, writes=[target], held_bytes=60)
        engine.push(int, writes=[target], held_bytes=30)
        before = engine.counters()["throttled_seconds"]
        engine.push(int, writes=[target], held_bytes=11)  # It gets in when the limit has crept up.
        go.set()
        assert before == 0 < engine.counters()["throttled_seconds"]


def test_a_wait_inside_an_operation_works_on_one_worker_and_a_cycle_is_named() -> None:
    with Engine(1) as engine:
        outer, log = engine.var("outer"), []

        def body() -> None:
            inner = engine.var()
            engine.push(log.append, 1, writes=[inner])
            engine.wait(inner)
            log.append(2)
            engine.wait(outer)

        engine.push(body, writes=[outer])
        with pytest.raises(rwflow.Deadlock, match="could never return"):
            engine.wait(outer)
        assert log == [1, 2]


def test_timeouts_groups_and_cancelling(engine: Engine) -> None:
    var, group, started, go, ran = engine.var(), engine.group("request"), threading.Event(), threading.Event(), []
    engine.push(lambda: (started.set(), go.wait(PATIENCE)), writes=[var], group=group, blocking=True)
    engine.push(ran.append, 1, reads=[var], group=group)
    started.wait(PATIENCE)
    assert [engine.wait(var, timeout=0), engine.wait_all(0.03), group.wait(0), group.cancelled] == [False] * 4
    group.cancel()
    go.set()
    with pytest.raises(rwflow.Cancelled, match="request"):
        group.wait()
    assert (ran, group.cancelled) == ([], True)


def test_a_resource_and_commutes_run_one_at_a_time(engine: Engine) -> None:
    lock = threading.Lock()

    def alone() -> None:
        assert lock.acquire(blocking=False)
        threading.Event().wait(0.001)
        lock.release()

    for options in ({"resources": [engine.resource(1)]}, {"commutes": [engine.var()]}):
        for _ in range(20):
            engine.push(alone, **options)
        engine.wait_all()


def test_a_completion_ends_its_operation(engine: Engine) -> None:
    handed = []
    finished, failed, dropped, raised, kept = (engine.var() for _ in range(5))
    engine.push_async(lambda done, to: to.append(done), handed, writes=[finished])
    engine.push_async(lambda done: done.fail(OSError("refused")), writes=[failed])
    engine.push_async(lambda done: None, writes=[dropped])
    engine.push_async(lambda done: 1 / 0, writes=[raised])
    for var, expected in [(failed, OSError), (dropped, rwflow.Abandoned), (raised, ZeroDivisionError)]:
        with pytest.raises(expected):
            engine.wait(var)
    while not handed:
        assert not engine.wait(finished, timeout=0.001)
    handed[0].finish()
    assert engine.wait(finished)
    engine.push_async(handed.append, writes=[kept])
    with pytest.raises(rwflow.Abandoned):
        engine.close(timeout=0)


def test_functions_arguments_and_exceptions_are_released(any_engine: Engine) -> None:
    var, payloads = any_engine.var(), [Payload() for _ in range(3)]
    watched = [weakref.ref(each) for each in payloads]
    any_engine.push(id, payloads.pop(), writes=[var])
    any_engine.push(fail, ValueError(payloads.pop()), writes=[var])
    any_engine.push(id, payloads.pop(), writes=[var])
    with pytest.raises(ValueError, match="Payload"):
        any_engine.wait(var)
    any_engine.clear_error(var)
    any_engine.wait(var)
    gc.collect()
    assert [each() for each in watched] == [None] * 3


def test_a_worker_keeps_its_thread_local_values() -> None:
    local, seen = threading.local(), []
    with Engine(1) as engine:
        engine.push(setattr, local, "value", Payload())
        engine.wait_all()
        engine.push(lambda: seen.append(weakref.ref(local.value)))
    assert seen[0]() is None  # And lets go of them when it stops.


def test_dropping_an_engine_does_not_block_and_its_work_goes_on() -> None:
    engine, go, done = Engine(1), threading.Event(), threading.Event()
    var, watched = engine.var(), weakref.ref(engine)
    engine.push(go.wait, PATIENCE, writes=[var])
    engine.push(lambda var: done.set(), var, reads=[var])  # The last handle goes on a worker.
    del engine, var
    assert watched() is None
    other = Engine(1)
    other.push(go.wait, PATIENCE)
    del other
    assert not done.is_set()
    go.set()
    assert done.wait(PATIENCE)


def test_await_leaves_the_event_loop_running(engine: Engine) -> None:
    async def main() -> None:
        var, go, memory = engine.var(), threading.Event(), bytearray(1)
        engine.push(lambda: memory.__setitem__(0, go.wait(PATIENCE)), writes=[var, memory])
        waits = [asyncio.ensure_future(var), engine.ready(memory, write=True)]
        assert not (await asyncio.wait(waits, timeout=0.01))[0]
        go.set()
        await asyncio.gather(*waits)
        assert memory[0] == 1
        total = engine.full(5, 2).sum()
        await total
        assert total.item() == 10

        engine.push(fail, KeyError("late"), writes=[var])
        with pytest.raises(KeyError, match="late"):
            await var
        engine.push(fail, StopIteration(), overwrites=[var])
        with pytest.raises(RuntimeError, match="StopIteration"):
            await var

    asyncio.run(main())


def test_an_error_is_not_lost_if_its_event_loop_has_gone(engine: Engine) -> None:
    var, go = engine.var(), threading.Event()
    engine.push(lambda: go.wait(PATIENCE) / 0, writes=[var])

    async def main() -> None:
        engine.ready(var)

    asyncio.run(main())
    go.set()
    with pytest.raises(ZeroDivisionError):
        engine.wait_all()


def test_explain_the_counters_and_the_trace_name_python_functions(tmp_path: Path) -> None:
    started, go, memory = threading.Event(), threading.Event(), bytearray(4)

    def stuck() -> None:
        started.set()
        go.wait(PATIENCE)

    with Engine(1, trace=tmp_path / "run.pftrace") as engine:
        var, x = engine.var("late"), engine.full(1, 0)
        engine.push(stuck, writes=[var, memory, x])
        started.wait(PATIENCE)
        texts = [engine.explain(target) for target in (None, var, x, memoryview(memory)[1:])]
        counters = engine.counters()
        go.set()
    assert all('"stuck"' in text and "test_engine.py" in text for text in texts)
    assert (counters["pushed"], counters["pending"], counters["failed"]) == (2, 1, 0)
    assert b"stuck" in (tmp_path / "run.pftrace").read_bytes()


async def coroutine() -> None:
    pass


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda e: e.push(None), TypeError, "NoneType is not callable"),
        (lambda e: e.push(print, reads=[3]), TypeError, "int is neither a Var nor an array"),
        (lambda e: e.push(print, reads=e.var()), TypeError, r"Write reads=\[x\]"),
        (lambda e: e.push(print, writes=bytearray(3)), TypeError, r"Write writes=\[x\]"),
        (lambda e: e.push(print, writes=[b"abc"]), ValueError, "read-only"),
        (lambda e: e.push(print, resources=[1]), TypeError, "Engine.resource"),
        (lambda e: e.push(print, reads=[Engine(1).var("theirs")]), ValueError, "theirs.*another engine"),
        (lambda e: e.wait(Engine(1).full(1, 0)), ValueError, "another engine"),
        (lambda e: e.wait([e.var()]), TypeError, "list is neither"),
        (lambda e: e.ready(e.var()), RuntimeError, "no running event loop"),
        (lambda e: (e.push(coroutine), e.wait_all()), TypeError, "cannot be a coroutine"),
        (lambda e: (e.push(e.close), e.wait_all()), rwflow.Deadlock, "inside its own operation"),
        (lambda _: Engine(-1), ValueError, "workers"),
        (lambda _: Engine(schedule="fast"), ValueError, 'schedule is "fast". Give one of "threaded"'),
    ],
)
def test_mistakes_are_named(
    engine: Engine, call: Callable[[Engine], object], error: type[Exception], message: str
) -> None:
    with pytest.raises(error, match=message):
        call(engine)
