import ctypes
import operator
import sys
import threading
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import pytest
import rwflow
from numpy.testing import assert_allclose, assert_array_equal
from rwflow import Engine

PATIENCE = 60
A = np.arange(1, 13).reshape(3, 4)
B = np.array([3, 1, 7, 2])


@pytest.fixture(params=["numpy", pytest.param("torch", marks=pytest.mark.torch)])
def library(request: pytest.FixtureRequest) -> ModuleType:
    return request.getfixturevalue("torch") if request.param == "torch" else np


def hold_up(engine: Engine, **accesses: list[Any]) -> None:
    """Keeps later operations pending for long enough that a call which does not wait for them gets ahead."""
    engine.push(threading.Event().wait, 0.03, **accesses)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8"])
def test_operators_equal_those_of_numpy(engine: Engine, dtype: str) -> None:
    a, b = A.astype(dtype), B.astype(dtype)
    x, y = engine.array(a), engine.array(B, dtype)
    arithmetic = ["add", "sub", "mul", "truediv" if "float" in dtype else "floordiv"]
    for name in [*arithmetic, "eq", "ne", "lt", "le", "gt", "ge"]:
        call = getattr(operator, name)
        for ours, theirs in [((x, y), (a, b)), ((x, 3), (a, 3)), ((3, x), (3, a)), ((b[0], x), (b[0], a))]:
            assert_array_equal(call(*ours).numpy(), call(*theirs), strict=True, err_msg=name)
    for name in arithmetic:
        call, target = getattr(operator, "i" + name), x.copy()
        assert call(target, y) is target
        assert_array_equal(target, call(a.copy(), b), err_msg=name)
    for name in ["sum", "mean", "max", "min", "argmax"]:
        for axis in (None, 0, -1):
            assert_allclose(getattr(x, name)(axis), getattr(a, name)(axis), rtol=1e-6, err_msg=name)
    assert_array_equal(-x, -a)
    assert_array_equal(rwflow.maximum(x, y), np.maximum(a, b))
    assert_array_equal(rwflow.minimum(5, x), np.minimum(5, a))
    assert (x.shape, x.dtype, x.device, bool(x.sum() == 78)) == ((3, 4), a.dtype, "cpu", True)
    assert (x.astype(bool).dtype, repr(y)) == (bool, f"<rwflow.Array (4,) {dtype} on cpu>")


def test_rows_and_reshapes_are_views_and_masks_decide_the_shape_later(any_engine: Engine) -> None:
    x, a = any_engine.array(A, "float32"), A.astype("float32")
    for each in (x, a):
        each[1:] += each[0]
        each.reshape((-1, 2))[-1] = 0
        each[2:1] = 9
    assert_array_equal([row.numpy() for row in x], a)
    kept = x[x > 6]
    assert (kept.shape, kept.wait_shape()) == ((None,), a[a > 6].shape)
    assert_array_equal(kept, a[a > 6])
    assert x[x > 99].numpy().shape == (0,)


def test_a_classifier_learns(engine: Engine) -> None:
    x = engine.normal((256, 4), seed=1)
    labels = (x @ engine.uniform((4, 3), seed=2, low=-1)).argmax(1)
    weights, velocity = engine.full((4, 3), 0), engine.full((4, 3), 0)
    for _ in range(100):
        losses, gradient = rwflow.softmax_cross_entropy(x @ weights, labels)
        step = rwflow.matmul(x, gradient, transpose_a=True)
        rwflow.sgd_step(weights, velocity, step, learning_rate=0.5, momentum=0.9)
    assert losses.mean().item() < 0.2
    assert ((x @ weights).argmax(1) == labels).mean().item() > 0.95
    a = x.numpy()
    assert_allclose(rwflow.matmul(x, x, transpose_b=True), a @ a.T, atol=1e-5)
    assert_array_equal(rwflow.relu(x), np.maximum(a, 0))
    assert_array_equal(rwflow.relu_gradient(x, x * 2), 2 * np.maximum(a, 0))
    assert_allclose(rwflow.euclidean_loss(x, x * 0)[0], (a * a).sum(1) / 2, rtol=1e-5)


def test_operators_do_not_wait_and_a_function_sees_what_it_declares(engine: Engine) -> None:
    x, y, go = engine.full((4, 2), 1), engine.full(2, 0), threading.Event()

    def body() -> None:
        assert go.wait(PATIENCE)
        assert not x.numpy().flags.writeable
        y.numpy()[:] = np.asarray(x[1:]).sum(0)

    x[1:] *= 2
    engine.push(body, reads=[x], writes=[y])
    x += y
    assert not engine.wait(x, timeout=0)
    go.set()
    assert x.numpy().tolist() == [[7, 7], [8, 8], [8, 8], [8, 8]]


def test_an_export_shares_the_memory_and_races_with_nothing(engine: Engine, library: ModuleType) -> None:
    x, slow = engine.full(1000, 1), engine.full(1000, 0)
    hold_up(engine, writes=[slow])
    earlier_reader = slow + x
    theirs = library.from_dlpack(x)
    theirs[:] = 5
    assert earlier_reader.max().item() == 1

    hold_up(engine, writes=[slow])
    later_reader = slow + x
    theirs[:] = 6
    assert later_reader.max().item() == 5

    hold_up(engine, writes=[slow])
    x += slow + 1
    assert theirs.min() == 7

    hold_up(engine, writes=[theirs[::2]])
    engine.push(theirs.__iadd__, 1, writes=[theirs])
    assert x.min().item() == 8

    del theirs
    go = threading.Event()
    engine.push(go.wait, PATIENCE, writes=[x])
    x += 1  # It no longer waits.
    assert not engine.wait(x, timeout=0)
    go.set()


def test_an_import_shares_the_memory_and_races_with_nothing(engine: Engine, library: ModuleType) -> None:
    theirs, slow = library.ones(1000, dtype=library.float64), engine.full(1000, 1, "float64")
    x = engine.from_dlpack(theirs)
    hold_up(engine, writes=[slow])
    total = slow + x
    theirs[:] = 5
    assert total.max().item() == 2
    hold_up(engine, writes=[slow])
    slow += x
    theirs[:] = 9
    slow -= 5
    assert slow.max().item() == 1
    theirs[:] = 5
    hold_up(engine, writes=[slow])
    x += slow
    assert theirs.min() == 6
    hold_up(engine, writes=[x])
    engine.push(lambda: x.numpy().fill(7), writes=[x])
    engine.wait(theirs)
    assert theirs.min() == 7


@pytest.mark.parametrize("exclusive", [False, True])
def test_an_import_is_ordered_against_the_pushes_on_its_source(engine: Engine, exclusive: bool) -> None:
    a, go, seen = np.zeros((4, 4)), threading.Event(), []
    engine.push(lambda: go.wait(PATIENCE) and a[2:, 1].fill(1), writes=[a[2:, 1]])
    x = engine.from_dlpack(a, exclusive=exclusive)
    assert [engine.wait(rows, timeout=0) for rows in (x[:2], x[2:])] == [True, False]
    engine.push(lambda: x.numpy().__imul__(3), writes=[x])
    engine.push(lambda: seen.append(a[3].sum()), reads=[a[3]])
    assert not engine.wait(a[0], timeout=0)
    go.set()
    assert x.sum().item() == 6
    engine.wait_all()
    assert seen == [3]


def test_an_import_and_its_source_have_the_same_errors(engine: Engine) -> None:
    a = np.ones((3, 2))
    engine.push(lambda: 1 / 0, writes=[a[1:, 0]])
    x = engine.from_dlpack(a)
    assert x[0].sum().item() == 2
    with pytest.raises(ZeroDivisionError):
        x[1].sum()
    x[1] = 5
    assert engine.wait(a[:2])
    with pytest.raises(ZeroDivisionError):
        engine.wait(a[2])
    engine.clear_error(x[2])
    assert engine.wait(a)


@pytest.mark.parametrize("imported", [False, True])
def test_an_error_on_shared_memory_outlives_the_view_that_failed(engine: Engine, imported: bool) -> None:
    a = np.zeros(4, "float32")
    x = engine.from_dlpack(a) if imported else engine.array(a)
    a = a if imported else x.numpy()
    engine.push(lambda: 1 / 0, writes=[x[0:2]])
    with pytest.raises(ZeroDivisionError):
        engine.wait_all()
    del x
    assert engine.wait(a[2:])
    with pytest.raises(ZeroDivisionError):
        engine.wait(a)


def test_an_error_on_an_export_stays_with_its_array_and_goes_with_it(engine: Engine, library: ModuleType) -> None:
    x, go = engine.full(4, 1), threading.Event()
    engine.push(lambda: 1 / 0, writes=[library.from_dlpack(x)[:2]])
    with pytest.raises(ZeroDivisionError):
        engine.wait_all()
    assert x[2:].sum().item() == 2
    with pytest.raises(ZeroDivisionError):
        x.sum()
    engine.clear_error(x)
    engine.push(go.wait, PATIENCE, writes=[x])
    x += 1  # It no longer waits.
    assert not engine.wait(x, timeout=0)
    go.set()

    a, var = np.zeros(4), engine.var()
    engine.push(lambda: 1 / 0, writes=[var])
    engine.push(print, reads=[var], writes=[library.from_dlpack(engine.from_dlpack(a, exclusive=True))])
    watched = weakref.ref(a)
    del a
    with pytest.raises(ZeroDivisionError):
        engine.close()
    assert watched() is None


def test_a_reader_of_shared_memory_can_use_operators_on_it(any_engine: Engine) -> None:
    x, y, seen = any_engine.full((2, 2), 1), any_engine.full((2, 2), 0), []
    theirs = x.numpy()

    def body() -> None:
        y[...] = x
        seen.extend([x.sum().item(), rwflow.euclidean_loss(x, y)[0].sum().item()])

    any_engine.push(body, reads=[x])
    any_engine.wait_all()
    assert seen == [theirs.sum(), 0]


def test_an_export_ends_with_the_completion_that_named_it(engine: Engine) -> None:
    x, go = engine.full(4, 1), threading.Event()
    engine.push_async(lambda done: done.finish(), writes=[x.numpy()])
    engine.wait_all()
    engine.push(go.wait, PATIENCE, writes=[x])
    x += 1  # It does not wait.
    assert not engine.wait(x, timeout=0)
    go.set()


def test_an_exclusive_import_stays_asynchronous_and_is_released(engine: Engine) -> None:
    a, go = np.ones(8, "int32"), threading.Event()
    x, address, watched = engine.from_dlpack(a, exclusive=True), a.ctypes.data, weakref.ref(a)
    del a
    engine.push(go.wait, PATIENCE, writes=[x])
    x += 1
    go.set()
    assert (x.numpy().ctypes.data, x.sum().item(), watched() is None) == (address, 16, False)
    del x
    engine.close()
    assert watched() is None


def test_exported_memory_outlives_its_array_and_engine(library: ModuleType) -> None:
    with Engine(1) as engine:
        theirs = library.from_dlpack(engine.full((2, 3), True, bool))
    del engine
    assert (theirs.tolist(), theirs.dtype) == ([[True] * 3] * 2, library.bool)


def test_copies_are_made_on_request(engine: Engine) -> None:
    a = np.zeros(3, "float32")
    hold_up(engine, writes=[a])
    engine.push(a.fill, 2, writes=[a])
    x = engine.array(a[::-1])
    for copy in (a, np.array(x), np.from_dlpack(x, copy=True), np.asarray(x, "float64"), x.to("cpu").numpy()):
        copy[:] = 9
    assert x.numpy().tolist() == [2, 2, 2]


def is_flagged_as_copied(capsule: object) -> bool:
    pointer_of = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p)
    return pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")[3] & 2 != 0


def test_dlpack_copies_only_on_request_and_says_so(engine: Engine) -> None:
    x, flags = engine.full(3, 1), []

    def export() -> None:
        for copy in (None, False, True):
            flags.append(is_flagged_as_copied(x.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=copy)))
            np.from_dlpack(x, copy=copy)[:] += 1

    export()
    engine.push(export, writes=[x])
    assert (x.numpy().tolist(), flags) == ([5] * 3, [False, False, True] * 2)
    for copy in (None, False, True):
        with pytest.raises(BufferError, match="other than the CPU"):
            x.__dlpack__(dl_device=(2, 0), copy=copy)


def test_elements_that_outlive_their_function_are_an_export(engine: Engine) -> None:
    x, slow, kept = engine.full(3, 1), engine.full(3, 1), []
    engine.push(lambda: kept.append(x.numpy()), writes=[x])
    engine.wait(x)
    hold_up(engine, writes=[slow])
    x += slow
    assert kept[0].tolist() == [2] * 3
    hold_up(engine, writes=kept)
    engine.push(kept[0].fill, 7, writes=kept)
    assert x.sum().item() == 21


def test_a_late_error_names_the_line_of_the_operator(engine: Engine) -> None:
    x = engine.array([1.0, 2.0, 3.0])
    wrong = x[x > 1] + x
    line = sys._getframe().f_lineno - 1
    with pytest.raises(ValueError, match=rf"add \(test_arrays.py:{line}\)") as caught:
        wrong.numpy()
    assert "wrong = x[x > 1] + x" in caught.value.__notes__[0]


def test_the_budget_holds() -> None:
    with Engine(1, budget_bytes=1000) as engine, pytest.raises(MemoryError, match="budget"):
        engine.full(1000, 0).item()


class OnGpu:
    def __init__(self, kind: int = 2) -> None:
        self.kind = kind

    def __dlpack__(self) -> None:
        raise AssertionError

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.kind, 0


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul", "truediv", "floordiv"])
def test_an_operator_with_a_numpy_array_is_numpys(engine: Engine, name: str) -> None:
    function, values = getattr(operator, name), A.astype("float32")
    x = engine.array(values)
    assert_array_equal(function(x, B), function(values, B), strict=True)
    assert_array_equal(function(B, x), function(B, values), strict=True)


def test_an_array_equals_a_list_element_by_element(engine: Engine) -> None:
    x = engine.array([1.0, 2.0])
    assert (x == [1, 3]).tolist() == [True, False]
    assert (x != (1, 3)).tolist() == [False, True]
    assert operator.eq(x, None) is False


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda e: e.array([1, 2]), TypeError, "cannot hold int64"),
        (lambda e: e.full((2, 3), 0) + e.full(2, 0), ValueError, r"\(2, 3\) and \(2,\)"),
        (lambda e: e.full(2, 0) + Engine(1).full(2, 0), ValueError, "another"),
        (lambda e: e.full(2, 0) + "1", TypeError, "unsupported operand"),
        (lambda e: e.full(2, 0, "int32") / 2, TypeError, "Use astype"),
        (lambda e: e.full(2, 0) // 2, TypeError, "Use astype"),
        (lambda e: e.full(4, 0)[4], IndexError, "index 4 is out of bounds"),
        (lambda e: e.full(-2, 0), ValueError, "negative"),
        (lambda e: e.full(1 << 70, 0), ValueError, "too large"),
        (lambda e: e.full(2, 0).to("cuda:31"), rwflow.GpuError, "cuda:31"),
        (lambda e: e.full(2, 0).__dlpack__(stream=1), BufferError, "stream must be None"),
        (lambda e: e.from_dlpack([1.0]), TypeError, "Engine.array"),
        (lambda e: e.from_dlpack(np.zeros(4, "int64")), TypeError, "must be float32"),
        (lambda e: e.from_dlpack(np.frombuffer(bytes(16))).__iadd__(1), ValueError, "read-only"),
        (lambda e: e.from_dlpack(OnGpu()), BufferError, "not in host memory"),
        (lambda e: e.push(print, reads=[OnGpu(kind=10)]), BufferError, "nor on a CUDA GPU"),
    ],
)
def test_mistakes_are_named(
    engine: Engine, call: Callable[[Engine], object], error: type[Exception], message: str
) -> None:
    with pytest.raises(error, match=message):
        call(engine)
