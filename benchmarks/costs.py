"""Measures what one `check` costs for a large input or a large model.

    ./run python benchmarks/costs.py [JOB...] [--scale 10] [--cache]

It needs the extra `benchmarks`, and Linux. Time is CPU seconds of all processes. Memory is the peak
of their anonymous and shared pages together, above that of the imports. It includes the module and
the input. Temporary files are counted apart, and the temporary folder must be on a disk.
"""

import argparse
import contextlib
import copy
import dataclasses
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import torch
from torch import nn

from harness import Verdict, check
from harness.core.values import Value
from harness.running import engine
from harness.running.execution import execute

_SECONDS_BETWEEN_GLANCES, _SECONDS_BETWEEN_READINGS = 0.02, 2.0


@dataclasses.dataclass(frozen=True)
class CostJob:
    """A module, which takes the image, and its target. Without a module, it is distilgpt2."""

    target: str
    make: Callable[[], nn.Module] | None
    # Whether the device's outputs are spoilt, so that the verdict must be `mismatch`.
    is_spoilt: bool = False


JOBS = {
    "relu": CostJob("cpu", nn.ReLU),
    "sigmoid": CostJob("cpu", nn.Sigmoid),
    "convolution": CostJob("cpu", lambda: nn.Conv2d(3, 3, 3)),
    "softmax": CostJob("cpu", lambda: nn.Softmax(1)),
    "pooling": CostJob("cpu", lambda: nn.AvgPool2d(3, 1)),
    "normalization": CostJob("cpu", lambda: nn.LayerNorm(1920)),
    "mismatch": CostJob("cpu", nn.Sigmoid, is_spoilt=True),
    "distilgpt2": CostJob("xnnpack", None),
}


def _subject(job: CostJob, scale: float) -> tuple[nn.Module, Any, int]:
    """Return the module, its inputs and the size of the job in bytes."""
    if job.make is not None:
        image = torch.randn(1, 3, round(1280 * scale), 1920)
        return job.make(), (image,), image.nbytes
    import float_networks

    subject = next(own for own in float_networks.SUBJECTS if own.name == "distilgpt2")
    # A copy, since the loaded weights are pages of a file, which would not be counted.
    network = copy.deepcopy(subject.make())
    return network, subject.inputs(0), sum(own.nbytes for own in network.parameters())


def _spoiling_outputs() -> contextlib.AbstractContextManager[Any]:
    def spoilt(*arguments: Any) -> Any:
        execution = execute(*arguments)
        sets = tuple((Value.of(output.array * 1.1),) for (output,) in execution.output_sets)
        return dataclasses.replace(execution, output_sets=sets)

    return mock.patch.object(engine, "execute", spoilt)


def _run(job: CostJob, scale: float, cache: bool, size: Any, seconds: Any) -> None:
    module, inputs, size.value = _subject(job, scale)
    started = _cpu_seconds()
    with _spoiling_outputs() if job.is_spoilt else contextlib.nullcontext():
        result = check(module, inputs, job.target, on_cpu="any", cache=cache, deadline=7200)
    seconds.value = _cpu_seconds() - started
    if result.verdict is not (Verdict.MISMATCH if job.is_spoilt else Verdict.PASS):
        sys.exit(f"{result.verdict}: {result.message}")


def _family(pid: int) -> list[int]:
    """Return a process and its descendants. psutil would read every process of the machine."""
    children = []
    with contextlib.suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(own for child in children for own in _family(int(child)))]


def _cpu_seconds() -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:4]) for pid in _family(os.getpid()))


def _memory(pids: list[int], file: str, fields: str) -> int:
    """Add up, in bytes, some `fields` of the `file` that /proc has for each process."""
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{pid}/{file}").read_text()
            total += sum(map(int, re.findall(rf"(?:{fields}):\s*(\d+)", text))) * 1024
    return total


def _temporary_bytes(pids: list[int]) -> int:
    sizes = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                if (status := descriptor.stat()).st_nlink == 0:
                    sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def _peaks(child: BaseProcess) -> tuple[int, int]:
    """Run `child`, and return the most that it added to memory and to temporary files.

    A reading that counts shared pages once is slow. So quick glances at the resident sizes call
    for one whenever there may be a new peak.
    """
    exact, quick = ("smaps_rollup", "Pss_Anon|Pss_Shmem"), ("status", "RssAnon|RssShmem")
    own = os.getpid()
    before = peak = _memory(_family(own), *exact)
    in_files = 0
    child.start()
    while child.is_alive():
        pids, due = _family(own), time.monotonic() + _SECONDS_BETWEEN_READINGS
        resident, now = _memory(pids, *quick), _memory(pids, *exact)
        peak, in_files = max(peak, now), max(in_files, _temporary_bytes(pids))
        new_peak = resident + peak - now + (peak - before) // 50
        while child.is_alive() and time.monotonic() < due and _family(own) == pids:
            if _memory(pids, *quick) > new_peak:
                break
            child.join(_SECONDS_BETWEEN_GLANCES)
    return peak - before, in_files


def measure(name: str, scale: float, cache: bool, label: str = "") -> bool:
    """Run one job in a fresh fork, print its costs, and return whether its verdict was right."""
    job, context = JOBS[name], multiprocessing.get_context("fork")
    # Imports the toolchain, which then counts towards neither time nor memory.
    check(nn.Linear(4, 4), torch.randn(4, 4), job.target, cache=cache, deadline=7200)
    torch.manual_seed(0)
    size, seconds = context.Value("d", 1), context.Value("d", 0)
    child = context.Process(target=_run, args=(job, scale, cache, size, seconds))
    memory, in_files = _peaks(child)
    print(
        f"{name} of {size.value / 1e6:.1f} MB on {job.target}{label}: {seconds.value:.1f} s, "
        f"{memory / 1e6:.0f} MB of memory ({memory / size.value:.1f} times), "
        f"{in_files / 1e6:.0f} MB of temporary files ({in_files / size.value:.1f} times)",
        flush=True,
    )
    return child.exitcode == 0


def _is_in_memory(folder: Path) -> bool:
    mounts = [own for own in psutil.disk_partitions(True) if folder.is_relative_to(own.mountpoint)]
    return max(reversed(mounts), key=lambda own: len(own.mountpoint)).fstype in ("tmpfs", "ramfs")


def main() -> int:
    """Measure the jobs that the command line asks for, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the image's height")
    parser.add_argument("--cache", action="store_true", help="run with a cold cache, then a warm")
    options = parser.parse_args()
    names = options.jobs or list(JOBS)
    if not JOBS.keys() >= set(names):
        parser.error(f"the jobs are {', '.join(JOBS)}")
    if _is_in_memory(Path(tempfile.gettempdir()).resolve()):
        parser.error("the temporary folder is in memory. Set TMPDIR to a folder on a disk")
    torch.set_num_threads(1)
    labels = [", cache as found", ", cache warm"] if options.cache else [""]
    right = [measure(name, options.scale, options.cache, own) for name in names for own in labels]
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())
