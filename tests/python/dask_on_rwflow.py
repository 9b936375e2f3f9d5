"""A pytest plugin that puts our scheduler in the place of Dask's local ones, before Dask's tests import them."""

import dask.base
import dask.local
import dask.threaded
import pytest
import rwflow.dask

calls = 0


def get(*arguments: object, **options: object) -> object:
    global calls
    calls += 1
    return rwflow.dask.get(*arguments, **options)


def get_sync(*arguments: object, **options: object) -> object:
    return get(*arguments, **(options | {"num_workers": 1}))


dask.threaded.get = get
dask.get = dask.local.get_sync = get_sync
dask.base.named_schedulers.update(threads=get, threading=get, sync=get_sync, synchronous=get_sync)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    terminalreporter.write_line(f"graphs on rwflow: {calls}")
