"""What the benchmarks of speed share: an empty cache, and a clock for a tree of processes."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from harness.targets.runner.build import runner_path


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    """Give this process and its children a cache that holds nothing but the built runner."""
    runners = runner_path().parent.parent
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "runner").symlink_to(runners)
        os.environ["ETCONFORM_CACHE"] = folder
        yield


def cpu_seconds(pid: int) -> float:
    """Return the CPU time of the process `pid` and all its descendants, living or reaped."""
    root, total = psutil.Process(pid), 0.0
    for member in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total
