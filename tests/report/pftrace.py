"""Writes traces by docs/reference/tracing.md, so that a test can choose every time in them. Times are microseconds."""

from collections.abc import Sequence

FIELD_NAMES = """kind id since_push_ns since_ready_ns accesses pusher parent device resources ends_later since_held_ns
    held_by resource variable text size_bytes source units role index cpu_ns queued_ns stalled_ns version workers
    schedule granted_cpus quota_millicpus machine_cpus process wall_clock_ns rank max_pending_ops lane
    regions addresses state blocking_threads interpreter"""
KIND_NAMES = """operation header track variable resource pending device_work failed skipped wait throttle memory_wait
    copy thread_times footer loop thread_state own_loop resumed awaits buffer dropped"""
FIELDS = {name: number for number, name in enumerate(FIELD_NAMES.split(), 1)}
KINDS = {name: number for number, name in enumerate(KIND_NAMES.split())}
BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4
ENGINE, MAIN, PENDING, FIRST_WORKER = 1, 2, 3, 10
RESOURCE, MEMORY = 1, 3
RUNNING, GIL, LOCK, DISK, ASLEEP = range(5)

Value = int | str | bytes


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number: int, value: Value) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def numbers(*values: int) -> bytes:
    return b"".join(map(varint, values))


def ns(time: float) -> int:
    return round(1000 * time)


class Trace:
    def __init__(self, workers: int = 2, **header: Value) -> None:
        self.packets: list[bytes] = []
        self.variables: dict[str | bytes, int] = {}
        self.ops = 0
        defaults = {"version": 2, "granted_cpus": workers, "machine_cpus": workers, "max_pending_ops": 8192}
        self.instant("header", workers=workers, **(defaults | header))
        self.instant("track", id=MAIN, role=3, text="main")
        for worker in range(workers):
            self.instant("track", id=FIRST_WORKER + worker, role=1, index=worker, text=f"worker {worker}")

    def event(self, time: float, form: int, track: int, more: bytes = b"") -> None:
        self.packets.append(field(1, field(8, ns(time)) + field(11, field(9, form) + field(11, track) + more)))

    @staticmethod
    def extension(kind: str, fields: dict[str, Value]) -> bytes:
        return field(7700, field(1, KINDS[kind]) + b"".join(field(FIELDS[key], fields[key]) for key in fields))

    def instant(self, kind: str, time: float = 0, **fields: Value) -> None:
        self.event(time, INSTANT, ENGINE, self.extension(kind, fields))

    def slice(self, kind: str, start: float, end: float | None, track: int = MAIN, **fields: Value) -> None:
        self.event(start, BEGIN, track, self.extension(kind, fields))
        if end is not None:
            self.event(end, END, track)

    def variable(self, name: str | bytes) -> int:
        if name not in self.variables:
            self.variables[name] = len(self.variables) + 1
            self.instant("variable", variable=self.variables[name], text=name)
        return self.variables[name]

    def counter(self, role: int, samples: Sequence[tuple[float, int]]) -> None:
        self.instant("track", id=1000 + role, role=role)
        for time, value in samples:
            self.event(time, COUNTER, 1000 + role, field(30, value))

    def op(
        self,
        name: str | bytes,
        start: float,
        end: float | None,
        *accesses: str | bytes,
        worker: int = 0,
        push: float = 0,
        held: float | None = None,
        settles: float | None = None,
        **fields: Value,
    ) -> int:
        """Calls give the push order. An access is one of the letters r, w, o and c, a space, and the variable."""
        self.ops += 1
        modes = ["rwoc".index(a[0] if isinstance(a, str) else chr(a[0])) for a in accesses]
        packed = b"".join(varint(4 * self.variable(a[2:]) + mode) for a, mode in zip(accesses, modes, strict=True))
        line = field(1, self.ops) + field(2, "src/app.cpp") + field(4, 7)
        self.packets.append(field(1, field(12, field(2, field(1, self.ops) + field(2, name)) + field(4, line))))
        own: dict[str, Value] = {"id": self.ops, "since_push_ns": ns(start - push), "accesses": packed, "pusher": MAIN}
        if held is not None:
            own |= {"since_held_ns": ns(start - held), "since_ready_ns": ns(start - held)}
        if settles is not None:
            own["ends_later"] = 1
        self.event(start, BEGIN, FIRST_WORKER + worker, field(10, self.ops) + self.extension("operation", own | fields))
        if end is not None:
            self.event(end, END, FIRST_WORKER + worker)
            if settles is not None:
                self.slice("pending", end, settles, PENDING, id=self.ops)
        return self.ops

    def looks(self, worker: int, end: float, *states: int) -> None:
        """Forty looks at a thread, up to `end`, which find it in these states in turn."""
        for look in range(40):
            self.instant(
                "thread_state", end * (look + 0.3) / 40, id=FIRST_WORKER + worker, state=states[look % len(states)]
            )

    def cut_short(self) -> bytes:
        return b"".join(self.packets)

    def finished(self) -> bytes:
        self.instant("footer")
        return self.cut_short()
