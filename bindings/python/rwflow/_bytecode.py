"""What the bytecode of a function proves about its arguments. Any instruction that is not known here proves nothing."""

import dis
import gc
import inspect
import operator
import re
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

_CONTAINERS = (list, tuple, dict)
_INTROSPECTION = frozenset(["locals", "vars", "eval", "exec", "_getframe", "currentframe", "f_locals"])
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}

_Index = Callable[[dict[str, Any]], Any]  # Computes a subscript from the parameters.


class _Step(NamedTuple):
    """An instruction, in one spelling for all versions of Python."""

    name: str
    value: Any = None
    effect: int = 0  # On the depth of the stack.
    offset: int = 0


@lru_cache(maxsize=256)
def _steps(code: CodeType) -> list[_Step]:
    steps: list[_Step] = []
    for each in dis.get_instructions(code):
        name, value = each.opname, each.argval
        if each.is_jump_target or each.opcode in dis.hasjrel:
            steps.append(_Step("BRANCH", offset=each.offset))
        if local := re.findall("(LOAD|STORE|DELETE)_FAST", name):  # One instruction may do two of these.
            for verb, variable in zip(local, value if len(local) > 1 else [value], strict=True):
                steps.append(_Step(verb, variable, 1 if verb == "LOAD" else -1, each.offset))
            continue
        effect = dis.stack_effect(each.opcode, each.arg)
        if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            name = "CONSTANT"
        elif name == "KW_NAMES":
            name, value = "KEYWORDS", code.co_consts[each.arg or 0]
        elif name in ("BINARY_OP", "BINARY_SUBSCR", "STORE_SUBSCR"):
            name, value = "OPERATOR", each.argrepr or "[]"
        if name == "PRECALL":
            name = "CALL"
        elif name == "CALL" and "PRECALL" in dis.opmap:
            steps[-1] = steps[-1]._replace(effect=steps[-1].effect + effect)
            continue
        if name not in ("EXTENDED_ARG", "NOP"):
            steps.append(_Step(name, value, effect, each.offset))
    return [*steps, *[_Step("END", offset=sys.maxsize)] * 3]


def _fixed_parameters(code: CodeType) -> set[str]:
    """The parameters that keep their value, and that the code can reach only by loading them."""
    if _INTROSPECTION.intersection(code.co_names):
        return set()
    stars = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    changed = {step.value for step in _steps(code) if step.name in ("STORE", "DELETE")}
    return set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars]) - changed - set(code.co_cellvars)


def _is_length(steps: list[_Step], at: int) -> bool:
    """Whether `len(variable)` starts there."""
    first, argument, call = steps[at : at + 3]
    return first[:2] == ("LOAD_GLOBAL", "len") and argument.name == "LOAD" and call[:2] == ("CALL", 1)


def _plain(value: Any) -> Any:  # noqa: ANN401
    """Refuses a subscript that could change before the function runs."""
    if type(value) in (int, str, bool) or isinstance(value, getattr(sys.modules.get("numpy"), "integer", ())):
        return value
    if type(value) is not tuple:
        raise TypeError
    return tuple(map(_plain, value))


def _constant(value: object, _given: dict[str, Any]) -> object:
    return _plain(value)


def _parameter(name: str, given: dict[str, Any]) -> object:
    return _plain(given[name])


def _length(name: str, given: dict[str, Any]) -> int:
    return len(given[name] if type(given[name]) in _CONTAINERS else _plain(given[name]))


def _applied(function: Callable[..., object], operands: list[_Index], given: dict[str, Any]) -> object:
    return function(*[each(given) for each in operands])


def _subscripts(steps: list[_Step], at: int, fixed: set[str]) -> list[_Index]:
    """The subscripts that the code from `at` on applies to the top of the stack, as far as `fixed` decides them."""
    path: list[_Index] = []
    stack: list[_Index] = []
    while steps[at].name != "END":
        name, value = steps[at][:2]
        if name == "CONSTANT":
            stack.append(partial(_constant, value))
        elif name == "LOAD" and value in fixed:
            stack.append(partial(_parameter, value))
        elif _is_length(steps, at) and steps[at + 1].value in fixed:
            stack.append(partial(_length, steps[at + 1].value))
            at += 2
        elif name == "OPERATOR" and value in _ARITHMETIC and len(stack) > 1:
            stack[-2:] = [partial(_applied, _ARITHMETIC[value], stack[-2:])]
        elif name == "BUILD_TUPLE" and 0 < value <= len(stack):
            stack[-value:] = [partial(_applied, lambda *items: items, stack[-value:])]
        elif len(stack) == 1 and (name, value) == ("OPERATOR", "[]") and steps[at].effect == -1:
            path.append(stack.pop())
        elif len(stack) == 1 and ((name, value) == ("OPERATOR", "[]") or _is_update(steps, at)):
            return [*path, *stack]
        else:
            break
        at += 1
    return path


def _is_update(steps: list[_Step], at: int) -> bool:
    """Whether it is the subscript of `items[index] += ...`."""
    return [step[:2] for step in steps[at : at + 3]] == [("COPY", 2), ("COPY", 2), ("OPERATOR", "[]")]


@lru_cache(maxsize=256)
def _paths(code: CodeType) -> dict[str, list[list[_Index]]]:
    """For each parameter that the code does nothing with but subscript it or take its length: those subscripts."""
    steps, fixed = _steps(code), _fixed_parameters(code)
    paths: dict[str, list[list[_Index]]] = {name: [] for name in fixed}
    for at, step in enumerate(steps):
        if step.name == "LOAD" and step.value in fixed and not _is_length(steps, at - 1):
            paths[step.value].append(_subscripts(steps, at + 1, fixed))
    return {name: uses for name, uses in paths.items() if uses and all(uses)}


def _follow(value: Any, path: list[_Index], given: dict[str, Any]) -> object:  # noqa: ANN401
    for index in path:
        if type(value) not in _CONTAINERS:
            break
        try:
            key = index(given)
        except (LookupError, TypeError, ValueError, ArithmeticError):
            break
        try:
            value = value[key]
        except LookupError:  # As behind `if index + 1 < len(items)`.
            return None
        except TypeError:
            break
    return value


def reachable_arguments(
    function: object, arguments: tuple[object, ...], has_completion: bool
) -> tuple[FunctionType, tuple[object, ...]] | None:
    """The plain function and its arguments, with each container that it only subscripts replaced by those items."""
    arguments, keywords = (None, *arguments) if has_completion else arguments, dict[str, object]()
    while not isinstance(function, FunctionType):
        if type(function) is partial:
            arguments, keywords = (*function.args, *arguments), function.keywords | keywords
            function = function.func
        elif isinstance(function, MethodType):
            arguments = (function.__self__, *arguments)
            function = function.__func__
        else:
            return None
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    positional, paths = names[: code.co_argcount], _paths(code)
    if not paths.keys() <= set(names) or not keywords.keys() <= set(names[code.co_posonlyargcount :]):
        return None
    given = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    given |= (function.__kwdefaults__ or {}) | dict(zip(positional, arguments, strict=False)) | keywords
    if "len" in function.__globals__:
        return None
    found = list(arguments[len(positional) :])
    for name, value in given.items():
        found += [_follow(value, path, given) for path in paths[name]] if name in paths else [value]
    return function, tuple(found)


def _producers(steps: list[_Step], end: int, count: int) -> list[int]:
    """The last steps of the expressions that are the top `count` values of the stack before step `end`."""
    found: list[int] = []
    depth = 0
    for at in range(end - 1, -1, -1):
        if steps[at].name == "BRANCH" or len(found) == count:
            break
        if depth == len(found):
            found.append(at)
        depth += steps[at].effect
    return [-1] * (count - len(found)) + found[::-1]  # The step at -1 is an END, which proves nothing.


def _keywords(steps: list[_Step], at: int) -> dict[str, _Step]:
    """What gives each keyword of a call, or of a dictionary for one. "**" stands for a mapping that is unpacked."""
    name, value = steps[at][:2]
    if name == "CALL_FUNCTION_EX":
        return _keywords(steps, at - 1)
    if name == "DICT_MERGE":
        first, second = _producers(steps, at, 2)
        return _keywords(steps, first) | _keywords(steps, second)
    if name == "BUILD_MAP":
        items = [steps[each] for each in _producers(steps, at, 2 * value)]
        return {key.value: item for key, item in zip(items[::2], items[1::2], strict=True) if key.name == "CONSTANT"}
    if name in ("CALL_KW", "BUILD_CONST_KEY_MAP") or (name == "CALL" and steps[at - 1].name == "KEYWORDS"):
        keys = steps[at - 1].value
        return dict(zip(keys, [steps[each] for each in _producers(steps, at - 1, len(keys))], strict=True))
    return {"**": steps[at]}


@lru_cache(maxsize=1024)
def _origin(code: CodeType, offset: int, keyword: str) -> tuple[str, str]:
    """Where the call at that offset has the keyword from: a "display", the "caller" under some name, or "nowhere"."""
    steps = _steps(code)
    at = max(index for index, step in enumerate(steps) if step.offset <= offset)
    if steps[at].name not in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
        return "unknown", keyword
    keywords = {} if steps[at].name == "CALL" and steps[at - 1].name != "KEYWORDS" else _keywords(steps, at)
    source = keywords.get(keyword, keywords.get("**"))
    if source is None:
        return "unknown" if steps[at].name == "CALL_FUNCTION_EX" else "nowhere", keyword
    if keyword in keywords and source.name in ("BUILD_LIST", "BUILD_TUPLE"):
        return "display", keyword
    loads = sum(step[:2] == source[:2] for step in steps)
    if source.name == "LOAD" and source.value in _fixed_parameters(code) and loads == 1:
        if keyword in keywords:
            return "caller", source.value
        signature = inspect.getargs(code)
        if source.value == signature.varkw and keyword not in signature.args:
            return "caller", keyword
    return "unknown", keyword


def _is_in_a_partial(targets: object) -> bool:
    mappings = [each for each in gc.get_referrers(targets) if type(each) is dict]
    return any(isinstance(each, partial) for each in gc.get_referrers(*mappings))


@lru_cache(maxsize=1024)
def _notes_on_call(_code: CodeType, _offset: int) -> dict[str, bool]:
    return {}


def is_forwarded_list(targets: object, keyword: str, references: int) -> bool:
    """Whether the running push's list of that name was written into a call, and has only been passed on since."""
    frame = sys._getframe().f_back
    if frame is None:
        return False
    origin, keyword = _origin(frame.f_code, frame.f_lasti, keyword)
    # A `partial` has it in its keywords, in a copy of those, and in the call. Compiled code could have as many.
    if origin == "nowhere" and references == 3 and sys.version_info < (3, 14):
        notes = _notes_on_call(frame.f_code, frame.f_lasti)
        if keyword not in notes:  # The search takes time for every object.
            notes[keyword] = _is_in_a_partial(targets)
        return notes[keyword]
    while origin == "caller" and (frame := frame.f_back) is not None:
        origin, keyword = _origin(frame.f_code, frame.f_lasti, keyword)
    return origin == "display"
