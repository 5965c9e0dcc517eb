"""The time and memory that another process takes, and the machine that it ran on (Linux only).

Memory is the peak of anonymous resident pages. So it includes Python and its libraries, and leaves
out mapped files, which the system can evict.
"""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SAMPLE_SECONDS = 0.02


@dataclass
class Usage:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_gb: float = 0.0


@contextmanager
def watching(pid: int) -> Iterator[Usage]:
    """What the process uses during the block. The figures are complete when the block ends."""
    usage, done, cpu_before = Usage(), threading.Event(), _cpu_seconds(pid)

    def sample() -> None:
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            usage.cpu_seconds = _cpu_seconds(pid) - cpu_before
            held = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
            usage.peak_gb = max(usage.peak_gb, int(held[1]) / 2**20 if held else 0)

    def keep_sampling() -> None:
        while not done.wait(SAMPLE_SECONDS):
            sample()

    sampler, start = threading.Thread(target=keep_sampling), time.perf_counter()
    sampler.start()
    try:
        yield usage
    finally:
        usage.seconds = time.perf_counter() - start
        done.set()
        sampler.join()
        sample()


def run_command(*words: object, quiet: bool = False) -> Usage:
    """Run `pairmine WORDS` in a process of its own. `quiet` hides all but a failure's message."""
    line = [sys.executable, "-m", "pairmine", *map(str, words)]
    pipe = subprocess.PIPE if quiet else None
    with (
        subprocess.Popen(line, stdout=pipe, stderr=pipe, text=True) as process,
        watching(process.pid) as usage,
    ):
        _, message = process.communicate()
    if process.returncode:
        raise RuntimeError(message or f"{words[0]} ended with status {process.returncode}.")
    return usage


def machine() -> dict[str, Any]:
    import threadpoolctl
    import torch

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = model[1] if model else os.uname().machine
    kernels = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    blas = [f"{k['prefix']} {k['version']} {k.get('architecture')}" for k in kernels]
    # torch links its BLAS statically, where threadpoolctl cannot see it.
    blas += [f"torch {own}" for own in re.findall(r"BLAS_INFO=(\w+)", torch.__config__.show())]
    return {
        "processor": f"{name} {torch.backends.cpu.get_cpu_capability()}",
        "threads": torch.get_num_threads(),
        "blas": blas,
    }


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")  # its ended children's too
