"""The limits that Linux's control groups put on this process, as in a container."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path

_MOUNT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """Its own group and all above it, in both versions of the hierarchy."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_MOUNT / controllers / each for each in (group, *group.parents))


def _numbers(group: Path, *files: str) -> list[float]:
    """No limit is written as "max" or -1."""
    words = " ".join(path.read_text() for name in files if (path := group / name).exists())
    return [int(word) if word.isdigit() else math.inf for word in words.split()]


@functools.cache
def cores() -> float:
    files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    quotas = filter(None, (_numbers(group, *files) for group in _groups("cpu")))
    return min((allowed / period for allowed, period in quotas), default=math.inf)


@functools.cache
def memory() -> float:
    files = "memory.max", "memory.limit_in_bytes"
    limits = (limit for group in _groups("memory") for limit in _numbers(group, *files))
    return min(limits, default=math.inf)
