"""How much memory the process has, and how much it may have."""

import ctypes
import functools
import math
import numbers
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from dask.utils import parse_bytes

# The rest is for what tasks take unforeseen, for other processes, and for the pages of the spill file.
_DEFAULT_SHARE = 0.75
# What a call gets by default although the process has already passed that share.
_LEAST_SHARE = 0.05

_STATUS = re.compile(rb"\n(VmHWM|VmRSS|RssFile|RssShmem):\s*(\d+)")
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.


def resident_bytes() -> tuple[int, int, int]:
    """The resident memory without mapped files; and, with them, the resident memory and its peak."""
    try:
        descriptor = os.open("/proc/self/status", os.O_RDONLY)
    except OSError:  # A job that has used up its descriptors, or has no /proc, need not fail for this.
        return 0, 0, 0
    try:
        sizes = {name: int(size) << 10 for name, size in _STATUS.findall(os.read(descriptor, 1 << 16))}
    finally:
        os.close(descriptor)
    resident = sizes[b"VmRSS"]
    return resident - sizes.get(b"RssFile", 0) - sizes.get(b"RssShmem", 0), resident, sizes.get(b"VmHWM", 0)


def return_freed_memory() -> None:
    """Allocators keep what has been freed, where it counts as resident."""
    if _malloc_trim is not None:
        _malloc_trim(ctypes.c_size_t(0))
    if (pool := getattr(sys.modules.get("pyarrow"), "default_memory_pool", None)) is not None:
        pool().release_unused()


@functools.cache
def granted_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit of the process's cgroups and their ancestors."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    files = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            groups = [group := Path(path.lstrip("/")), *group.parents]
            if not controllers:
                files += [group / name for group in groups for name in ("memory.max", "memory.high")]
            elif "memory" in controllers.split(","):
                files += ["memory" / group / "memory.limit_in_bytes" for group in groups]
    for file in files:
        with suppress(OSError, ValueError):  # No limit reads "max".
            sizes.append(int((root / "sys/fs/cgroup" / file).read_text()))
    return min(sizes)


def default_limit_bytes(used_bytes: int) -> int:
    return int(max(_DEFAULT_SHARE * granted_bytes() - used_bytes, _LEAST_SHARE * granted_bytes()))


def parse_limit(limit: object) -> int:
    """In bytes, and 0 for none."""
    if limit is None:
        return 0
    complaint = (
        f'memory_limit is {limit!r}. Give a size such as "4GiB", a number of bytes, a share of the memory such as 0.5, '
        '"auto", or None for no limit.'
    )
    if isinstance(limit, bool) or not isinstance(limit, str | numbers.Real):
        raise TypeError(complaint)
    try:
        has_unit = isinstance(limit, str) and re.search(r"\d.*[a-zA-Z]\s*$", limit)
        number = float(parse_bytes(str(limit)) if has_unit else limit)
    except (ValueError, OverflowError):
        raise ValueError(complaint) from None
    if not 0 <= number < math.inf:
        raise ValueError(complaint)
    is_share = number <= 1 and not has_unit and not isinstance(limit, numbers.Integral)
    return math.ceil(number * granted_bytes() if is_share else number)
