"""The parts of the native module that are simpler in Python. NumPy and asyncio are imported only once they are used."""

import contextvars
import importlib
import operator
import os
import sys
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterator
from concurrent.futures._base import FINISHED, RUNNING  # noqa: F401
from contextlib import suppress
from typing import Any

from rwflow._errors import Abandoned, Cancelled, Deadlock, GpuError, sample_error  # noqa: F401  (For the module.)
from rwflow._exit import Exit, Tasks  # noqa: F401
from rwflow._failures import Failure, annotate, release_frames  # noqa: F401
from rwflow._futures import Future, Nest, Options  # noqa: F401
from rwflow._gpu import (  # noqa: F401
    current_streams,
    gpu_capsule,
    gpu_of,
    layout_in,
    make_current,
    streams_for_wait,
    streams_to_follow,
)
from rwflow._memory import host_capsule, is_copy, owned_bytes, owner_of, storages_freed_with, watch  # noqa: F401
from rwflow._steps import Step, blocks_steps, loop_for_step, running_loop  # noqa: F401

_DTYPES = ("float32", "float64", "int32", "uint8", "bool")  # In the order of `rwflow::ops::DType`.


def path_bytes(path: str | os.PathLike[str] | None) -> bytes:
    return b"" if path is None else os.fsencode(path)


def free_dropped() -> None:
    """Without a GIL, entering any function frees this thread's objects that other threads have dropped."""


def refuse_unrun(result: object, held_by_others: bool) -> None:
    """For what a body has returned, which is dropped."""
    if isinstance(result, Coroutine):
        result.close()
        raise TypeError(why_unrun("a coroutine"))
    if isinstance(result, Generator | AsyncGenerator) and not held_by_others:
        raise TypeError(why_unrun("a generator" if isinstance(result, Generator) else "an async generator"))


def why_unrun(kind: str) -> str:
    on_a_loop = "calls asyncio.run on it, or push the coroutine function itself from a running event loop"
    advice = on_a_loop if kind == "a coroutine" else "loops over it"
    return f"an operation cannot be {kind}, since nothing would run it. Push a function that {advice}."


def find_libraries() -> tuple[bool, object, object, object, object]:
    """Whether no import is under way, and what `Libraries` holds of those that the program has imported."""
    modules = {name: sys.modules.get(name) for name in ("numpy", "torch", "decimal")}
    loading = [name for name, each in modules.items() if getattr(getattr(each, "__spec__", 0), "_initializing", False)]
    numpy, torch, decimal = (None if name in loading else each for name, each in modules.items())
    adaptor = decimal_variable = None
    if torch is not None:
        with suppress(AttributeError):  # Another module of that name.
            adaptor = importlib.import_module("rwflow._torch")
    if decimal is not None and hasattr(decimal, "getcontext"):  # It does not name its variable.
        context = contextvars.Context()
        context.run(decimal.getcontext)
        decimal_variable = next(iter(context), None)
    return not loading, getattr(numpy, "ndarray", None), getattr(numpy, "generic", None), adaptor, decimal_variable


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


def operate_in_numpy(array: object, method: str, other: object) -> object:
    """For an operator of an Array whose other operand is neither an Array nor a number."""
    import numpy as np

    # Python would answer == with a plain False, and NumPy leaves its operators to an Array.
    if isinstance(other, np.ndarray) or (isinstance(other, list | tuple) and method in ("__eq__", "__ne__")):
        return getattr(np.asarray(array), method)(other)
    return NotImplemented


def extents(shape: Any) -> list[int]:  # noqa: ANN401
    found = [operator.index(extent) for extent in (shape if isinstance(shape, tuple | list) else [shape])]
    if any(abs(extent) > sys.maxsize for extent in found):
        raise ValueError(f"the shape {shape} is too large")
    return found


def check_values(values: Any, dtype: Any, casting: Any) -> None:  # noqa: ANN401
    """For what is on the right of an assignment, and is neither an Array nor a number."""
    import numpy as np

    if not isinstance(values, list | tuple) and not hasattr(values, "__array__"):
        raise TypeError(f"cannot change an Array by a {type(values).__name__}. Give an array, a list or a number.")
    if casting != "unsafe" and not np.can_cast(given := np.asarray(values).dtype, dtype, casting):
        raise TypeError(f"cannot change an Array of {dtype} in place by values of {given}. Cast them first.")


def rows(array: Any) -> Iterator[object]:  # noqa: ANN401
    for row in range(array[:].shape[0]):  # The slice refuses an Array whose length is not known.
        yield array[row]
