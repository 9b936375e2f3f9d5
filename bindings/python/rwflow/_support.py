"""The parts of the native module that are simpler in Python. NumPy and asyncio are imported only once they are used."""

import atexit
import linecache
import operator
import os
import signal
import sys
import traceback
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

_DTYPES = ("float32", "float64", "int32", "uint8", "bool")  # In the order of `rwflow::ops::DType`.
_DLPACK_HOST_DEVICES = (1, 3)  # Plain and page-locked.


class Deadlock(RuntimeError):  # noqa: N818
    """A wait inside an operation could never return. The message names the cycle."""


class Cancelled(RuntimeError):  # noqa: N818
    """An operation did not start, because its group or its engine was cancelled."""


class Abandoned(RuntimeError):  # noqa: N818
    """An operation could not finish: its Completion was dropped, the engine was closed, or the process forked."""


class GpuError(RuntimeError):
    """A GPU cannot be used, or work on it has failed."""


for _public in (Deadlock, Cancelled, Abandoned, GpuError):
    _public.__module__ = "rwflow"


class Failure:
    """An exception as it left its operation. Each waiter gets it without the frames and notes of earlier waiters."""

    def __init__(self, error: BaseException) -> None:
        self.error = error
        self.traceback = error.__traceback__
        self.notes = list(getattr(error, "__notes__", ()))
        summary = type(error).__name__
        with suppress(Exception):
            summary += f": {error}" if str(error) else ""
        for frame, line in list(traceback.walk_tb(self.traceback))[-1:]:
            summary += f" (raised at {frame.f_code.co_filename.rpartition('/')[2]}:{line})"
        self.summary = summary.encode(errors="backslashreplace")

    def revive(self) -> BaseException:
        vars(self.error)["__notes__"] = self.notes.copy()  # Also for a frozen dataclass.
        return self.error.with_traceback(self.traceback)


def annotate(error: BaseException, message: str, file: str, line: int) -> BaseException:
    source = linecache.getline(file, line).strip()
    place = f'  File "{file}", line {line}' + (f"\n    {source}" if source else "")
    vars(error).setdefault("__notes__", []).append(f"rwflow: {message}\nThe operation was pushed here:\n{place}")
    return error


def path_bytes(path: str | os.PathLike[str] | None) -> bytes:
    return b"" if path is None else os.fsencode(path)


def refuse_coroutine(coroutine: Coroutine[Any, Any, Any]) -> NoReturn:
    coroutine.close()
    raise TypeError("an operation cannot be a coroutine, since nothing would await it. Use push_async.")


class Notice:
    """Carries the end of a wait from a worker to a future of the running event loop."""

    def __init__(self) -> None:
        import asyncio

        self.loop = asyncio.get_running_loop()
        self.future: asyncio.Future[None] = self.loop.create_future()

    def __call__(self, error: BaseException | None) -> None:
        try:
            self.loop.call_soon_threadsafe(self.deliver, error)
        except RuntimeError:  # The loop is closed. The error is then that of this operation, and not lost.
            if error is not None:
                raise error from error.__cause__

    def deliver(self, error: BaseException | None) -> None:
        if self.future.done():
            if error is not None:
                message = "an operation failed after its await was cancelled"
                self.loop.call_exception_handler({"message": message, "exception": error})
        elif error is None:
            self.future.set_result(None)
        elif isinstance(error, StopIteration):  # Which a future refuses.
            wrapped = RuntimeError("an operation raised StopIteration")
            wrapped.__cause__ = error
            self.future.set_exception(wrapped)
        else:
            self.future.set_exception(error)


class _Keeper(list[bytearray]):
    """Our only reference to a bytearray, which has no weak ones. So its count tells whether anybody else has it."""


_keepers: weakref.WeakValueDictionary[int, _Keeper] = weakref.WeakValueDictionary()


def owner_of(view: object) -> object:
    """The object that the view's memory lives as long as."""
    for link in ("base", "_base", "obj"):  # NumPy, PyTorch, memoryview.
        if (base := getattr(view, link, None)) is not None:
            return owner_of(base)
    return view


def watch(owner: object, on_death: Callable[[object], None]) -> object:
    """Gives a weak reference with that callback. For an owner that has none, it gives what keeps the owner alive."""
    if isinstance(owner, bytearray):
        return _keepers.setdefault(id(owner), _Keeper([owner]))
    try:
        return weakref.ref(owner, on_death)
    except TypeError:
        return owner


def host_capsule(source: Any) -> object:  # noqa: ANN401
    if source.__dlpack_device__()[0] not in _DLPACK_HOST_DEVICES:
        raise BufferError("cannot use an array that is not in host memory. Copy it there, or let a Var stand for it.")
    try:
        return source.__dlpack__(max_version=(1, 1))
    except TypeError:  # A library from before DLPack 1.0.
        return source.__dlpack__()


def dtype_index(dtype: Any) -> int:  # noqa: ANN401
    import numpy as np

    found = np.dtype(dtype)
    if found.name not in _DTYPES or not found.isnative:
        raise TypeError(f"an Array cannot hold {found}. Give one of these as its dtype: {', '.join(_DTYPES)}.")
    return _DTYPES.index(found.name)


def numpy_dtype(index: int) -> object:
    import numpy as np

    return np.dtype(_DTYPES[index])


def contiguous(values: Any, dtype: Any) -> object:  # noqa: ANN401
    import numpy as np

    array = np.asarray(values, dtype, order="C")
    dtype_index(array.dtype)
    return array


def convert(array: Any, dtype: Any, copy: bool | None) -> object:  # noqa: ANN401
    if dtype is not None and array.dtype != dtype:
        if copy is False:
            raise ValueError(f"cannot give an Array of {array.dtype} as {dtype} without a copy")
        return array.astype(dtype)
    return array.copy() if copy else array


def is_number(value: object) -> bool:
    import numpy as np

    return isinstance(value, np.integer | np.floating | np.bool_)


def extents(shape: Any) -> list[int]:  # noqa: ANN401
    found = [operator.index(extent) for extent in (shape if isinstance(shape, tuple | list) else [shape])]
    if any(abs(extent) > sys.maxsize for extent in found):
        raise ValueError(f"the shape {shape} is too large")
    return found


def rows(index: Any, extent: int) -> tuple[int, int]:  # noqa: ANN401
    """The first row that an index selects, and their number."""
    if isinstance(index, slice):
        if (selected := range(extent)[index]).step == 1:
            return selected.start, len(selected)
    elif hasattr(index, "__index__") and not isinstance(index, bool):
        if extent and not -extent <= index < extent:
            raise IndexError(f"cannot take row {index} of an Array that has {extent}")
        return operator.index(index) % max(extent, 1), 1
    raise TypeError(f"cannot index an Array with {index!r}. Give a row, a slice of rows with no step, or `...`.")


def stop_at_exit(stop_engines: Callable[[bool], None]) -> None:
    @atexit.register
    def stop() -> None:
        # At the prompt, the last exception is not what ends the program.
        interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1")
        try:
            try:
                stop_engines(interrupted)
            except BaseException:
                if interrupted:
                    raise
                stop_engines(True)
        except BaseException:  # A body that is still running cannot outlive the interpreter.
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
            os._exit(128 + signal.SIGINT)
