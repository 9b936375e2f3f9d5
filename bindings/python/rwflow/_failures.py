"""Exceptions, while the engine keeps them.

Poison lasts as long as its target, and keeps its exception. The frames of that exception, and of the waiters that it
has passed, often keep the target. The garbage collector cannot see the engine's part of that cycle. So an exception
soon gets a traceback that has the same places and no variables. The latest failure keeps its frames longer, for a
debugger.
"""

import gc
import linecache
import sys
import traceback
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, TracebackType
from typing import Any

from rwflow._memory import copy_of, is_array

_FAILURES_LOOKED_AT = 4
_OLDEST_GENERATION = 2
_NO_GLOBALS: dict[str, Any] = {}

# Those whose exception may have frames, or may get some from a waiter.
_watched: OrderedDict["weakref.ref[Failure]", None] = OrderedDict()
_latest: "weakref.ref[Failure] | None" = None


class Failure:
    """An exception as it left its operation. Each waiter gets it without the frames and notes of earlier waiters."""

    def __init__(self, error: BaseException) -> None:
        self.error = error
        self.traceback = error.__traceback__
        notes = list(getattr(error, "__notes__", ()))
        # Each wait that it has passed through has added a note. The first names the root cause.
        later = [index for index, note in enumerate(notes) if str(note).startswith("rwflow: ")][1:]
        self.notes = [note for index, note in enumerate(notes) if index not in later]
        self.raised = False
        summary = type(error).__name__
        with suppress(Exception):
            summary += f": {error}" if str(error) else ""
        for frame, line in list(traceback.walk_tb(self.traceback))[-1:]:
            summary += f" (raised at {frame.f_code.co_filename.rpartition('/')[2]}:{line})"
        self.summary = summary.encode(errors="backslashreplace")
        self.watch()

    def revive(self) -> BaseException:
        error = self.error.with_traceback(self.traceback)
        vars(error)["__notes__"] = self.notes.copy()  # Also for a frozen dataclass.
        self.raised = True
        self.watch()
        return error

    def watch(self) -> None:
        global _latest
        _latest = weakref.ref(self)
        _watched[_latest] = None
        release_frames()

    def release(self, spare: bool) -> bool:
        """Drops the frames, unless they are to be spared and can still be of use. Returns whether that is final."""
        unheld = sys.getrefcount(self.error) == 2
        if spare and not (self.raised and unheld):
            return False
        self.traceback = _without_frames(self.traceback)
        final = unheld
        for error in _chain(self.error):
            error.with_traceback(_without_frames(error.__traceback__))
            final = unheld and _release_arrays(error) and final
        return final


def release_frames(everything: bool = False) -> bool:
    """Looks at the next few failures, and goes on while it can finish with them. Returns whether any are left."""
    patience = len(_watched) if everything else min(len(_watched), _FAILURES_LOOKED_AT)
    while patience:
        try:
            reference, _ = _watched.popitem(last=False)
        except KeyError:
            break
        failure = reference()
        if failure is not None and not failure.release(spare=reference is _latest and not everything):
            _watched[reference] = None
            patience -= 1
    return bool(_watched)


def _before_collection(phase: str, details: dict[str, int]) -> None:
    if _watched and phase == "start" and details["generation"] == _OLDEST_GENERATION:
        release_frames(everything=True)


gc.callbacks.append(_before_collection)


def _chain(first: BaseException) -> Iterator[BaseException]:
    seen = set()
    stack: list[BaseException | None] = [first]
    while stack:
        if (error := stack.pop()) is not None and id(error) not in seen:
            seen.add(id(error))
            yield error
            stack += [error.__cause__, error.__context__]
            stack += error.exceptions if isinstance(error, BaseExceptionGroup) else ()  # noqa: F821


def _never_started() -> Iterator[None]:
    yield


def _without_frames(first: TracebackType | None) -> TracebackType | None:
    """Prints as `first` does. Each frame is that of a generator, with the names and positions of the real code."""
    entries = []
    entry = first
    while entry is not None and entry.tb_frame.f_globals is not _NO_GLOBALS:
        entries.append(entry)
        entry = entry.tb_next
    for real in reversed(entries):
        code = real.tb_frame.f_code
        place = _never_started.__code__.replace(
            co_filename=code.co_filename,
            co_name=code.co_name,
            co_firstlineno=code.co_firstlineno,
            co_linetable=code.co_linetable,
        )
        entry = TracebackType(entry, FunctionType(place, _NO_GLOBALS)().gi_frame, real.tb_lasti, real.tb_lineno or 0)
    return entry


def _release_arrays(error: BaseException) -> bool:
    """Replaces each array that only the exception holds by a copy, which is no target. False if others hold one."""
    if isinstance(error, AttributeError):
        object.__setattr__(error, "obj", None)
    final = True
    attributes = vars(error)
    for name in [name for name, value in attributes.items() if is_array(value)]:
        if sys.getrefcount(attributes[name]) == 2:
            attributes[name] = copy_of(attributes[name])
        else:
            final = False
    for index in [index for index, value in enumerate(error.args) if is_array(value)]:
        if sys.getrefcount(error.args[index]) == 2:
            arguments = (*error.args[:index], copy_of(error.args[index]), *error.args[index + 1 :])
            object.__setattr__(error, "args", arguments)
        else:
            final = False
    return final


def annotate(error: BaseException, message: str, file: str, line: int) -> BaseException:
    source = linecache.getline(file, line).strip()
    place = f'  File "{file}", line {line}' + (f"\n    {source}" if source else "")
    vars(error).setdefault("__notes__", []).append(f"rwflow: {message}\nThe operation was pushed here:\n{place}")
    return error
