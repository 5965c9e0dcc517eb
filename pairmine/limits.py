"""What this process may use. In a container or a batch job, that is less than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

MEMBERSHIPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """In bytes."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [n for group in _groups("memory") for name in names for n in _numbers(group / name)]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *limits])


@cache
def core_limit() -> int | None:
    """The quota of processor time in cores, rounded up. None if there is none."""
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    quotas = ([n for name in names for n in _numbers(group / name)] for group in _groups("cpu"))
    # Without a quota, only the period is a number.
    return min((math.ceil(each[0] / each[1]) for each in quotas if len(each) == 2), default=None)


def _groups(controller: str) -> Iterator[Path]:
    """The process's control groups of either version, and all those above them, which bind too.

    A container may see its own group as the root, whatever path it is told.
    """
    with suppress(OSError):
        for line in MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                root = CGROUPS / controller if controllers else CGROUPS
                yield from (root / group for group in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """Those that set a limit: "max" and -1 do not."""
    with suppress(OSError):
        return [int(word) for word in file.read_text().split() if word.isdigit()]
    return []
