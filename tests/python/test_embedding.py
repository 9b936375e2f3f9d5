"""The interpreter's end, Ctrl-C, fork and spawn. Each runs in a process of its own."""

import signal

import pytest
from conftest import RunProgram


@pytest.mark.parametrize("schedule", ["threaded", "serial", "seeded"])
def test_shutdown_runs_what_is_pending(run_program: RunProgram, schedule: str) -> None:
    done = run_program(
        """
        kept, log = rwflow.Engine(2, schedule=sys.argv[1]), []
        var = kept.var()
        kept.push(time.sleep, 0.1, writes=[var])
        for index in range(1000):
            kept.push(log.append, index, writes=[var])
        kept.push(lambda: kept.push(lambda: os.write(1, b"%d\\n" % sum(log)), reads=[var]), reads=[var])
        kept.push(lambda: rwflow.Engine(1).push(lambda: (time.sleep(0.1), os.write(1, b"late\\n"))), reads=[var])
        rwflow.Engine(1).push(lambda: (time.sleep(0.2), os.write(1, b"dropped\\n")))
        sys.exit(3)
        """,
        schedule,
    )
    assert (done.returncode, sorted(done.stdout.split()), done.stderr) == (3, ["499500", "dropped", "late"], "")


def test_shutdown_logs_unseen_errors_and_unsettled_completions(run_program: RunProgram) -> None:
    done = run_program("""
        engine, kept = rwflow.Engine(1), []
        var = engine.var()
        engine.push(lambda: {}["lost"], writes=[var], name="lookup")
        engine.push(print, "skipped", reads=[var])
        engine.push_async(kept.append)
    """)
    assert (done.returncode, done.stdout) == (0, "")
    assert "program.py:6, cpu) failed: KeyError: 'lost' (raised at program.py:6)" in done.stderr
    assert "before its Completion was settled" in done.stderr


def test_shutdown_waits_for_completions_while_work_goes_on_and_keeps_all_engines_open(run_program: RunProgram) -> None:
    done = run_program("""
        older, engine, kept = rwflow.Engine(1), rwflow.Engine(2), []
        early, late = engine.var(), engine.var()

        def finish_soon(done):
            timer = threading.Timer(0.05, done.finish)
            timer.daemon = True
            timer.start()

        engine.push_async(kept.append, writes=[early])
        engine.push(lambda: (time.sleep(1.3), kept[0].finish()), writes=[late])
        engine.push_async(finish_soon, reads=[early], writes=[late])
        engine.push(older.push, print, "saved", reads=[late])
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "saved\n", "")


def test_shutdown_gives_up_on_a_chain_of_completions_and_frees_a_body_that_waits(run_program: RunProgram) -> None:
    done = run_program("""
        engine, kept = rwflow.Engine(1), []
        var = engine.var()

        def waiter():
            try:
                engine.wait(var)
            except rwflow.Abandoned:
                print(len(kept))

        for _ in range(300):
            engine.push_async(kept.append, overwrites=[var])
        engine.push(waiter)
    """)
    assert (done.returncode, done.stdout) == (0, "300\n"), done.stderr


@pytest.mark.parametrize("block", ["if engine := rwflow.Engine(2):", "with rwflow.Engine(2) as engine:"])
def test_ctrl_c_logs_an_error_behind_the_functions_that_it_skips(run_program: RunProgram, block: str) -> None:
    done = run_program(f"""
        {block}
            held, failed, kept = engine.var(), engine.var(), []
            engine.push_async(kept.append, writes=[held])
            for _ in range(20):
                engine.push(int, reads=[held], always=True)
            engine.push(lambda: 1 / 0, writes=[failed])
            while not failed.version:
                time.sleep(0.001)
            signal.raise_signal(signal.SIGINT)
    """)
    assert done.returncode == -signal.SIGINT
    assert "failed: ZeroDivisionError" in done.stderr


def test_shutdown_with_daemon_threads_in_waits_and_pushes_and_memory_lent(run_program: RunProgram) -> None:
    done = run_program("""
        import numpy
        engine = rwflow.Engine(2, max_pending_ops=8)
        var, lent, borrowed = engine.var(), engine.full(9, 1).numpy(), engine.from_dlpack(numpy.ones(9))

        def pusher():
            try:
                while True:
                    engine.push(time.sleep, 0.001, writes=[var, lent])
            except RuntimeError:
                pass

        def waiter():
            while True:
                engine.wait(var)

        class Late:
            def __del__(self, sleep=time.sleep, write=os.write, borrowed=borrowed):
                sleep(0.1)
                try:
                    borrowed + 1
                except RuntimeError as error:
                    write(1, str(error).encode())

        sys.late = Late()
        for target in (pusher, waiter):
            threading.Thread(target=target, daemon=True).start()
        time.sleep(0.05)
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "cannot push: the interpreter is shutting down", "")


@pytest.mark.parametrize(
    "blocking_call",
    [
        "engine.wait(var)",
        "engine.wait(memory)",
        "engine.wait_all()",
        "group.wait()",
        "engine.close()",
        "x.numpy()",
        "while True: engine.push(int, reads=[var])",
        "while True: engine.push(int, reads=[memory])",
        "while True: x += 0",
    ],
)
def test_ctrl_c_ends_a_blocked_call_and_the_engine_goes_on(run_program: RunProgram, blocking_call: str) -> None:
    done = run_program(f"""
        engine, go = rwflow.Engine(1, max_pending_ops=4), threading.Event()
        var, memory, group, x = engine.var(), bytearray(1), engine.group(), engine.full(1, 7)
        engine.push(go.wait, writes=[var, memory, x], group=group)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            {blocking_call}
        except KeyboardInterrupt:
            go.set()
            print(engine.wait_all(), x.item())
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True 7.0\n", "")


def test_a_push_that_ctrl_c_ends_has_had_no_effect(run_program: RunProgram) -> None:
    done = run_program("""
        import ctypes, operator
        engine, go, ran = rwflow.Engine(1, max_pending_ops=1), threading.Event(), []
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        engine.push(go.wait)
        try:  # No Python code runs between the signal and the push, so only the push can notice it.
            list(map(operator.call, [getattr(ctypes.CDLL(None), "raise"), engine.push],
                     [signal.SIGALRM, ran.clear]))
        except KeyboardInterrupt:
            ran.append("not pushed")
        go.set()
        engine.close()
        print(ran)
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "['not pushed']\n", "")


@pytest.mark.parametrize("block", ["if engine := rwflow.Engine(1):", "with rwflow.Engine(1) as engine:"])
def test_ctrl_c_that_ends_the_program_skips_what_has_not_started(run_program: RunProgram, block: str) -> None:
    done = run_program(f"""
        {block}
            var, started = engine.var(), threading.Event()
            engine.push(lambda: (started.set(), time.sleep(0.2), print("running")), writes=[var])
            for _ in range(1000):
                engine.push(time.sleep, 1, writes=[var])
            started.wait()
            signal.raise_signal(signal.SIGINT)
    """)
    assert (done.returncode, done.stdout) == (-signal.SIGINT, "running\n")
    assert done.stderr.endswith("KeyboardInterrupt\n")


def test_ctrl_c_ends_a_shutdown_that_waits_for_a_stuck_body(run_program: RunProgram) -> None:
    done = run_program("""
        import atexit
        engine, started = rwflow.Engine(1), threading.Event()
        engine.push(lambda: (started.set(), time.sleep(1000)))
        started.wait()
        print("flushed")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        atexit.register(signal.setitimer, signal.ITIMER_REAL, 0.3, 0.3)
    """)
    assert (done.returncode, done.stdout) == (-signal.SIGINT, "flushed\n")


def test_a_forked_child_works_and_is_told_what_was_in_flight(run_program: RunProgram) -> None:
    done = run_program("""
        import multiprocessing
        engine, go, stop = rwflow.Engine(2), threading.Event(), threading.Event()
        pending, memory, x = engine.var(), bytearray(1), engine.full(4, 2)
        engine.wait(x)

        def pusher(var=engine.var()):
            while not stop.is_set():
                engine.push(int, writes=[var])
                engine.wait(var)

        def child():
            for target in (pending, memory):
                try:
                    engine.wait(target)
                    os._exit(1)
                except rwflow.Abandoned as error:
                    assert "forked" in str(error)
            engine.push(memory.__setitem__, 0, 5, overwrites=[memory])
            engine.wait(memory)
            assert (memory[0], (x * x).sum().item()) == (5, 16)

        engine.push(go.wait, writes=[pending, memory], blocking=True)
        engine.push(memory.__setitem__, 0, 1, writes=[memory])
        thread = threading.Thread(target=pusher)
        thread.start()
        codes = set()
        for _ in range(10):
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join()
            codes.add(process.exitcode)
        stop.set()
        go.set()
        thread.join()
        print(codes, engine.wait_all(), memory[0])
    """)
    assert (done.returncode, done.stdout) == (0, "{0} True 1\n"), done.stderr


def test_a_forked_child_exits_while_the_parent_drains_a_dropped_engine(run_program: RunProgram) -> None:
    done = run_program("""
        go = threading.Event()
        rwflow.Engine(1).push(go.wait)
        if os.fork() == 0:
            rwflow.Engine(1).push(print, "child")
            sys.exit()
        status = os.wait()[1]
        go.set()
        print(status)
    """)
    assert (done.returncode, done.stdout) == (0, "child\n0\n"), done.stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_of_processes_uses_the_engine_of_the_module(run_program: RunProgram, method: str) -> None:
    done = run_program(
        """
        import multiprocessing
        engine = rwflow.Engine(2)

        def job(size):
            x = engine.full(size, 1)
            engine.push(lambda: x.numpy().fill(size), writes=[x])
            return x.sum().item()

        if __name__ == "__main__":
            first = job(3)
            with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                print(first, pool.map(job, range(1, 5)), job(5))
        """,
        method,
    )
    assert (done.returncode, done.stdout) == (0, "9.0 [1.0, 4.0, 9.0, 16.0] 25.0\n"), done.stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_finishes_its_work_before_its_queues_close(run_program: RunProgram, method: str) -> None:
    done = run_program(
        """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        engine = rwflow.Engine(1)

        def job(name, queue=None):
            engine.push(time.sleep, 0.05)
            engine.push(os.write, 1, name)
            if queue:
                queue.put("early")
                engine.push(queue.put, "late")
                rwflow.Engine(1).push(divmod, 1, 0)

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            queue = context.Queue()
            child = context.Process(target=job, args=[b"process ", queue])
            child.start()
            child.join()
            pool = context.Pool(1)
            pool.apply(job, [b"pool "])
            pool.close()
            pool.join()
            with ProcessPoolExecutor(1, context) as executor:
                executor.submit(job, b"executor ")
            print(child.exitcode, queue.get(timeout=10), queue.get(timeout=10))
        """,
        method,
    )
    assert (done.returncode, done.stdout) == (0, "process pool executor 0 early late\n"), done.stderr
    assert done.stderr.count("ZeroDivisionError") == 1


def test_a_forked_child_does_not_log_the_work_of_its_parent(run_program: RunProgram) -> None:
    done = run_program("""
        import multiprocessing
        engine, go = rwflow.Engine(1), threading.Event()
        engine.push(go.wait)
        child = multiprocessing.get_context("fork").Process()
        child.start()
        child.join()

        def job():
            engine.push(int)

        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(job)
        go.set()
    """)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("schedule", ["threaded", "seeded"])
def test_pending_work_can_use_executors_at_the_exit(run_program: RunProgram, schedule: str) -> None:
    done = run_program(
        """
        from concurrent.futures import ThreadPoolExecutor
        engine, pool = rwflow.Engine(1, schedule=sys.argv[1]), ThreadPoolExecutor(1)
        var, seconds = engine.var(), 1.2 if sys.argv[1] == "threaded" else 0.05
        engine.push_async(lambda done: pool.submit(lambda: (time.sleep(seconds), done.finish())), writes=[var])
        engine.push(lambda: pool.submit(print, "old").result(), writes=[var])
        engine.push(lambda: ThreadPoolExecutor().submit(print, "new").result(), writes=[var])
        """,
        schedule,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "old\nnew\n", "")


def test_a_thread_that_outlives_the_main_one_keeps_its_engine_and_its_errors(run_program: RunProgram) -> None:
    done = run_program("""
        engine = rwflow.Engine(1)

        def late():
            threading.main_thread().join()
            try:
                engine.wait_all()
            except ZeroDivisionError:
                engine.push(print, "raised")

        engine.push(lambda: time.sleep(0.05) or 1 / 0)
        threading.Thread(target=late).start()
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "raised\n", "")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_task_of_a_pool_returns_once_its_work_has_ended(run_program: RunProgram, method: str) -> None:
    done = run_program(
        """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        engine = rwflow.Engine(1)

        def job():
            result = bytearray(b"stale")
            engine.push_async(lambda done: threading.Timer(0.05, done.finish).start(), writes=[result])
            engine.push(result.__setitem__, slice(None), b"fresh", writes=[result])
            engine.push(divmod, 1, 0)
            rwflow.Engine(1).push(lambda: (time.sleep(0.05), os.write(1, b"saved ")))
            return result

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            with context.Pool(1) as pool:
                first = pool.apply(job)
            with ProcessPoolExecutor(1, context) as executor:
                second = executor.submit(job).result()
            print(first.decode(), second.decode())
        """,
        method,
    )
    assert (done.returncode, done.stdout) == (0, "saved saved fresh fresh\n"), done.stderr
    assert done.stderr.count("ZeroDivisionError") == 2
