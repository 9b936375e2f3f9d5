"""Reads a trace strictly, by the rules of Perfetto's protobuf format, and shares no code or number with the writer.

SCHEMA is the part of Perfetto's schema that a trace may use. Anything else is an error, as is each breach of the rules
for sequences, interning, tracks, slices and flows. The extension is decoded from the description in the file.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

Message = dict[str, Any]

# For each message: number -> (name, type). A type is int, str, packed or a message; a star marks one that repeats.
SCHEMA: dict[str, dict[int, tuple[str, str]]] = {
    "TracePacket": {
        8: ("timestamp", "int"),
        10: ("trusted_packet_sequence_id", "int"),
        11: ("track_event", "TrackEvent"),
        12: ("interned_data", "InternedData"),
        13: ("sequence_flags", "int"),
        60: ("track_descriptor", "TrackDescriptor"),
        72: ("extension_descriptor", "ExtensionDescriptor"),
    },
    "TrackEvent": {
        6: ("legacy_event", "LegacyEvent"),
        9: ("type", "int"),
        10: ("name_iid", "int"),
        11: ("track_uuid", "int"),
        23: ("name", "str"),
        30: ("counter_value", "int"),
        34: ("source_location_iid", "int"),
        36: ("flow_ids_old", "int*"),
        42: ("terminating_flow_ids_old", "int*"),
    },
    "LegacyEvent": {2: ("phase", "int"), 6: ("unscoped_id", "int"), 12: ("bind_to_enclosing", "int")},
    "InternedData": {2: ("event_names", "EventName*"), 4: ("source_locations", "SourceLocation*")},
    "EventName": {1: ("iid", "int"), 2: ("name", "str")},
    "SourceLocation": {1: ("iid", "int"), 2: ("file_name", "str"), 4: ("line_number", "int")},
    "TrackDescriptor": {
        1: ("uuid", "int"),
        2: ("name", "str"),
        3: ("process", "ProcessDescriptor"),
        5: ("parent_uuid", "int"),
        8: ("counter", "CounterDescriptor"),
        15: ("sibling_merge_behavior", "int"),
    },
    "ProcessDescriptor": {1: ("pid", "int"), 6: ("process_name", "str")},
    "CounterDescriptor": {3: ("unit", "int")},
    "ExtensionDescriptor": {1: ("extension_set", "FileDescriptorSet")},
    "FileDescriptorSet": {1: ("file", "FileDescriptorProto*")},
    "FileDescriptorProto": {
        1: ("name", "str"),
        2: ("package", "str"),
        4: ("message_type", "DescriptorProto*"),
        7: ("extension", "FieldDescriptorProto*"),
    },
    "DescriptorProto": {1: ("name", "str"), 2: ("field", "FieldDescriptorProto*")},
    "FieldDescriptorProto": {
        1: ("name", "str"),
        2: ("extendee", "str"),
        3: ("number", "int"),
        4: ("label", "int"),
        5: ("type", "int"),
        6: ("type_name", "str"),
        8: ("options", "FieldOptions"),
    },
    "FieldOptions": {2: ("packed", "int")},
}
BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4
STATE_CLEARED, NEEDS_STATE = 1, 2
NEVER_MERGED = 2
# As in docs/reference/tracing.md.
KINDS = [
    "operation",
    "header",
    "track",
    "variable",
    "resource",
    "pending",
    "device_work",
    "failed",
    "skipped",
    "wait",
    "throttle",
    "memory_wait",
    "copy",
    "thread_times",
    "footer",
    "loop",
    "thread_state",
    "own_loop",
    "resumed",
    "awaits",
    "buffer",
    "dropped",
]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] >= 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


@dataclass(eq=False)
class Slice:
    name: str
    track: str
    start: int
    end: int | None
    args: Message
    location: tuple[str, int] | None = None
    parent: "Slice | None" = field(default=None, repr=False)

    @property
    def kind(self) -> str:
        return KINDS[self.args.get("kind", 0)]


class Trace:
    """`slices` has the instants too. `cut` says whether the last packet was incomplete."""

    def __init__(self, data: bytes) -> None:
        self.schema = {name: dict(fields) for name, fields in SCHEMA.items()}
        self.cut = False
        self.tracks: dict[int, Message] = {}
        self.names: dict[int, str] = {}
        self.locations: dict[int, tuple[str, int]] = {}
        self.slices: list[Slice] = []
        self.arrows: list[tuple[Slice, Slice]] = []
        self.counters: dict[str, list[int]] = defaultdict(list)
        events = [packet for packet in self.packets(data) if self.take_definitions(packet)]
        self.play(sorted(events, key=lambda packet: packet["timestamp"]))

    def all(self, kind: str) -> list[Slice]:
        return [each for each in self.slices if each.kind == kind]

    def one(self, name: str, kind: str = "operation") -> Slice:
        (found,) = [each for each in self.all(kind) if each.name == name]
        return found

    def packets(self, data: bytes) -> Iterator[Message]:
        at = 0
        while at < len(data):
            require(data[at] == 0x0A, "a Trace holds only packets")
            try:
                size, at = varint(data, at + 1)
            except IndexError:
                size = len(data)
            if at + size > len(data):
                self.cut = True
                return
            packet = self.decode("TracePacket", data[at : at + size])
            require(packet["trusted_packet_sequence_id"] == 1, "there is one sequence")
            require(bool(packet.get("sequence_flags", 0) & STATE_CLEARED) == (at < 4), "only the first clears state")
            yield packet
            at += size

    def decode(self, type_name: str, data: bytes) -> Message:
        message: Message = {}
        fields = self.schema[type_name]
        at = 0
        while at < len(data):
            key, at = varint(data, at)
            name, kind = fields[key >> 3]
            repeats, kind = kind.endswith("*"), kind.rstrip("*")
            require(key & 7 == (0 if kind == "int" else 2), f"{name} has the wrong wire type")
            value: Any
            value, at = varint(data, at)
            if kind != "int":
                require(at + value <= len(data), f"{name} runs past its message")
                value, at = self.decode_bytes(kind, data[at : at + value]), at + value
            if repeats:
                message.setdefault(name, []).append(value)
            else:
                require(name not in message, f"{name} comes twice")
                message[name] = value
        return message

    def decode_bytes(self, kind: str, data: bytes) -> object:
        if kind != "packed":
            return data.decode("utf-8") if kind == "str" else self.decode(kind, data)
        numbers, at = [], 0
        while at < len(data):
            number, at = varint(data, at)
            numbers.append(number)
        return numbers

    def take_definitions(self, packet: Message) -> bool:
        """Returns whether it is an event, all of whose references are then known."""
        for file in packet.get("extension_descriptor", {}).get("extension_set", {}).get("file", []):
            for message in file["message_type"]:
                self.schema[f".{file['package']}.{message['name']}"] = {
                    each["number"]: (
                        each["name"],
                        "packed" if "options" in each else {4: "int", 9: "str"}[each["type"]],
                    )
                    for each in message["field"]
                }
            for each in file["extension"]:
                require(each["extendee"] == ".perfetto.protos.TrackEvent", "it extends another message")
                require(1000 <= each["number"] < 9900, "it lies outside the range for extensions")
                self.schema["TrackEvent"][each["number"]] = (each["name"], each["type_name"])
        if track := packet.get("track_descriptor"):
            require(track["uuid"] not in self.tracks, "a track is described twice")
            require("process" in track or track["parent_uuid"] in self.tracks, "a track has no parent")
            self.tracks[track["uuid"]] = track
        for each in packet.get("interned_data", {}).get("event_names", []):
            require(each["iid"] != 0 and each["iid"] not in self.names, "an iid is 0, or taken")
            self.names[each["iid"]] = each["name"]
        for each in packet.get("interned_data", {}).get("source_locations", []):
            self.locations[each["iid"]] = each["file_name"], each["line_number"]
        event = packet.get("track_event")
        if event is None:
            return False
        require(("counter" in self.tracks[event["track_uuid"]]) == (event.get("type") == COUNTER), "the wrong track")
        if "name_iid" in event:
            require(packet.get("sequence_flags") == NEEDS_STATE, "it uses interned data, and does not say so")
            event["name"] = self.names[event["name_iid"]]
        if "source_location_iid" in event:
            event["location"] = self.locations[event["source_location_iid"]]
        return True

    def play(self, packets: list[Message]) -> None:
        stacks: dict[int, list[Slice]] = defaultdict(list)
        flows: dict[object, Slice] = {}
        startless = 0
        for packet in packets:
            event, time = packet["track_event"], packet["timestamp"]
            track, stack = self.tracks[event["track_uuid"]], stacks[event["track_uuid"]]
            if legacy := event.get("legacy_event"):
                require(track.get("sibling_merge_behavior") == NEVER_MERGED, "a legacy flow needs a fixed track")
                require(stack, "a legacy flow lies in no slice")
                if chr(legacy["phase"]) == "s":
                    flows["legacy", legacy["unscoped_id"]] = stack[-1]
                else:
                    require(chr(legacy["phase"]) == "f" and legacy["bind_to_enclosing"], "an unknown phase")
                    self.arrows.append((flows.pop(("legacy", legacy["unscoped_id"])), stack[-1]))
            elif event["type"] == COUNTER:
                self.counters[track["name"]].append(event["counter_value"])
            elif event["type"] == END:
                require(stack, "an end has no begin")
                stack.pop().end = time
            else:
                require(event["type"] in (BEGIN, INSTANT), "an unknown type")
                end = time if event["type"] == INSTANT else None
                parent = stack[-1] if stack else None
                added = Slice(event["name"], track["name"], time, end, event["rwflow"], event.get("location"), parent)
                self.slices.append(added)
                stack += [added] if end is None else []
                ending = event.get("terminating_flow_ids_old", [])
                startless += sum(each not in flows for each in ending)
                self.arrows += [(flows.pop(each), added) for each in ending if each in flows]
                for each in event.get("flow_ids_old", []):
                    require(each >= 1 << 28, "the trace processor may give this id to a legacy flow")
                    require(each not in flows, "a flow starts twice")
                    flows[each] = added
        self.loose_arrows = len(flows)
        # Workers are written in turn, so a cut can part an arrow from its start. Perfetto then only leaves it out.
        require(startless == 0 or not self.all("footer"), "an arrow has no start")
