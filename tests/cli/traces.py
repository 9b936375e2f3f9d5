"""Writes PyTorch execution traces, and works out their figures without rwflow."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from program import JsonObject

SCHEMAS = ["1.0.1", *(f"{version}-chakra.0.0.4" for version in ["1.0.2", "1.0.3", "1.0.4", "1.1.0", "1.1.1"])]
UNDEFINED = (99, 0, 0, 0, 0, "")

Tensor = tuple[object, ...]
# What an operation reads and what it writes, as names of buffers.
Accesses = tuple[set[Any], set[Any]]


def tensor(storage: int, elements: object = 100, offset: int = 0, element_bytes: int = 4, on: str = "cuda:0") -> Tensor:
    return (storage + 5000, storage, offset, elements, element_bytes, on)


def call(schema: str, inputs: Sequence[object], outputs: Sequence[object], *callees: JsonObject) -> JsonObject:
    """A tuple is a tensor, and a list is a list."""
    name = schema.split("(")[0].split(".")[0]
    return {"name": name, "op_schema": schema, "inputs": inputs, "outputs": outputs, "callees": callees}


def label(name: str, *callees: JsonObject, inputs: Sequence[object] = (), **attributes: str) -> JsonObject:
    return call("", inputs, [], *callees) | {"name": name} | attributes


def mul(left: Tensor, right: Tensor, result: Tensor, *callees: JsonObject) -> JsonObject:
    return call("aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", [left, right], [result], *callees)


def neg(source: Tensor, result: Tensor, *callees: JsonObject) -> JsonObject:
    return call("aten::neg(Tensor self) -> Tensor", [source], [result], *callees)


def fill(target: Tensor) -> JsonObject:
    return call("aten::fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)", [target, 0], [target])


def empty(result: Tensor) -> JsonObject:
    return call("aten::empty.memory_format(SymInt[] size, *, Device? device=None) -> Tensor", [[1], "<None>"], [result])


def type_of(value: object) -> str:
    if isinstance(value, list):
        return f"GenericList[{','.join(map(type_of, value))}]"
    return {tuple: "Tensor(float)", bool: "Bool", int: "Int", str: "None"}[type(value)]


def entry(node: JsonObject, number: int, parent: int, schema: str) -> JsonObject:
    attributes = {key: node[key] for key in ["op_schema", "kernel_backend"] if key in node}
    result = {"id": number, "name": node["name"]}
    for side in ["input", "output"]:
        values = list(node[f"{side}s"])
        types, shapes = [type_of(value) for value in values], [[] for _ in values]
        if schema == "1.0.1":
            result |= {f"{side}s": values, f"{side}_shapes": shapes, f"{side}_types": types}
        else:
            result[f"{side}s"] = {"values": values, "shapes": shapes, "types": types}
    if schema == "1.0.1":
        return result | {"parent": parent, "tid": 1} | attributes
    listed = [{"name": key, "type": "string", "value": value} for key, value in attributes.items()]
    return result | {"ctrl_deps": parent, "attrs": [{"name": "tid", "type": "uint64", "value": 1}, *listed]}


def trace(*calls: JsonObject, schema: str = SCHEMAS[-1]) -> JsonObject:
    """As in PyTorch, a node gets its id when it starts and is listed when it ends. The first call has the id 3."""
    numbers = itertools.count(1)

    def entries(node: JsonObject, parent: int) -> Iterator[JsonObject]:
        number = next(numbers)
        for callee in node["callees"]:
            yield from entries(callee, number)
        yield entry(node, number, parent, schema)

    return {"schema": schema, "pid": 1, "nodes": list(entries(label("process", label("thread", *calls)), 1))}


def figures(operations: Sequence[Accesses], sizes: dict[Any, int]) -> JsonObject:
    """Rule 1 and the serial minimum, from their definitions."""
    users: dict[Any, list[int]] = {}
    edges = 0
    for index, (reads, writes) in enumerate(operations):
        before = set()
        for buffer in reads | writes:
            for earlier in reversed(users.setdefault(buffer, [])):
                wrote = buffer in operations[earlier][1]
                if wrote or buffer in writes:
                    before.add(earlier)
                if wrote:
                    break
            users[buffer].append(index)
        edges += len(before)
    spans = [(used[0], used[-1], sizes[buffer]) for buffer, used in users.items()]
    peak = max(sum(size for first, last, size in spans if first <= now <= last) for now, _, _ in spans)
    return {"ops": len(operations), "edges": edges, "buffers": len(users), "serial_minimum_bytes": peak}
