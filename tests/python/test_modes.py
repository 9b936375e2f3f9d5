"""A body runs in the context of its push, and its changes end with it. test_torch.py has the modes of PyTorch."""

import contextvars
import decimal

import numpy as np
import pytest
from rwflow import Engine

setting = contextvars.ContextVar("setting", default="unset")


@pytest.mark.parametrize("method", ["push", "push_async"])
def test_a_body_sees_the_context_of_its_push_and_leaves_no_change(any_engine: Engine, method: str) -> None:
    order, seen = any_engine.var(), []

    def body(*completions: object) -> None:
        seen.append((setting.get(), np.geterr()["over"], decimal.getcontext().prec))
        setting.set("of a body")
        np.seterr(over="print")
        decimal.getcontext().prec = 1
        for done in completions:
            done.finish()

    def push_with(value: str, digits: int) -> None:
        setting.set(value)
        with np.errstate(over="raise"), decimal.localcontext() as context:
            context.prec = digits
            getattr(any_engine, method)(body, writes=[order])
            context.prec = 2

    for digits in range(3, 13):
        contextvars.copy_context().run(push_with, f"value {digits}", digits)
        getattr(any_engine, method)(body, writes=[order])
    any_engine.wait_all()
    usual = ("unset", "warn", 28)
    assert seen == [each for digits in range(3, 13) for each in [(f"value {digits}", "raise", digits), usual]]
    assert (setting.get(), np.geterr()["over"], decimal.getcontext().prec) == usual


def test_a_body_that_fails_or_waits_keeps_its_context_to_itself(any_engine: Engine) -> None:
    seen = []

    def inner() -> None:
        seen.append(setting.get())
        setting.set("inner")
        raise KeyError

    def outer() -> None:
        var = any_engine.var()
        setting.set("outer")
        any_engine.push(inner, writes=[var])
        with pytest.raises(KeyError):
            any_engine.wait(var)
        seen.append(setting.get())

    any_engine.push(outer)
    any_engine.wait_all()
    assert [*seen, setting.get()] == ["outer", "outer", "unset"]
