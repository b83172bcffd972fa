"""Finds how much of a cold pytest run's CPU time lies outside the toolchain's own calls.

    ./run python benchmarks/share.py -k u85

The arguments are pytest's, but for `-n`. The stack of pytest and of each of its forks is sampled.
Only the calls that a user's export script makes count as the toolchain's. The rest counts as ours,
even where it is toolchain code: exports for references and probes, Vela's second compilation and
the TOSA reference model. So does all that no sample covers, such as the runner and a fork's exit.
The time that the sampling takes is left out.
"""

import functools
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from pathlib import Path
from types import FrameType

import pytest
from measuring import empty_cache

DEADLINE = 14_400
INTERVAL = 0.02
LOWERING, IMPORTS = "The toolchain's lowering calls", "Importing torch and the toolchain"
TOOLCHAIN = ("torch", "torchao", "executorch", "ethosu", "tosa_reference_model")
CALLS = {
    *("export", "module", "prepare_pt2e", "convert_pt2e", "to_edge_transform_and_lower"),
    *("to_edge", "transform", "to_backend", "to_executorch", "write_to_file"),
}
# Work within these modules is ours, whatever it calls. The outermost one names it.
OURS = {
    "fvp": "The emulator",
    "harness.references": "References",
    "harness.lowering.queries": "References",
    "harness.lowering.probes": "Lowering again, to probe layers",
    "harness.targets.backends.vela_debug": "Vela's second compilation, for its estimates",
    "harness.targets.devices.tosa_reference": "The TOSA reference model",
    "harness.lowering.snapshot": "Looking for patches to the toolchain",
}
REST = "The rest: forks, the runner, judging, reports and pytest"
SAMPLING = "Sampling"


@functools.cache
def our_work(module: str) -> str | None:
    return next((OURS[name] for name in OURS if f"{module}.".startswith(f"{name}.")), None)


def kind_of_work(frame: FrameType | None) -> str:
    """Name the work that the stack which ends in `frame` is doing."""
    stack = [
        (str(own.f_globals.get("__name__")), own.f_code.co_name)
        for own, _ in traceback.walk_stack(frame)
    ][::-1]
    # A fork still has its parent's frames.
    fork = ("harness.core.isolation", "_serve")
    while fork in stack:
        stack = stack[stack.index(fork) + 1 :]
    kind, is_stage = REST, False
    for module, function in stack:
        if own := our_work(module):
            return own
        is_stage |= module == "harness.lowering.stages" and function != "<module>"
        if module.partition(".")[0] in TOOLCHAIN:
            if function == "<module>" and kind == REST:
                return IMPORTS
            if is_stage and function in CALLS:
                kind = LOWERING
        elif module.startswith("harness."):
            kind = REST
    return kind


def sample_pytest(path: str, arguments: list[str]) -> int:
    """Run pytest, and append each sample's seconds and kind of work to the file at `path`."""
    last = 0.0

    def start() -> None:
        nonlocal last
        last = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, INTERVAL)

    def sample(_: int, frame: FrameType | None) -> None:
        now, kind = time.process_time(), kind_of_work(frame)
        # Opened each time, since some forks close what they inherit.
        with Path(path).open("a") as samples:
            samples.write(f"{now - last} {kind}\n{time.process_time() - now} {SAMPLING}\n")
        start()

    signal.signal(signal.SIGPROF, sample)
    os.register_at_fork(after_in_child=start)
    start()
    status = pytest.main(arguments)
    signal.signal(signal.SIGPROF, signal.SIG_IGN)
    return status


def children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> int:
    if path := os.environ.pop("SHARE_SAMPLES", None):
        return sample_pytest(path, sys.argv[1:])
    seconds: dict[str, float] = defaultdict(float)
    with empty_cache(), tempfile.TemporaryDirectory() as folder:
        samples = Path(folder, "samples")
        os.environ["SHARE_SAMPLES"] = str(samples)
        before = children_seconds()
        command = [sys.executable, __file__, "-q", *sys.argv[1:]]
        status = subprocess.run(command, timeout=DEADLINE, check=False).returncode
        total = children_seconds() - before
        for line in samples.read_text().splitlines():
            number, kind = line.split(" ", 1)
            seconds[kind] += float(number)
    total -= seconds.pop(SAMPLING)
    seconds[REST] += total - sum(seconds.values())
    print("| Work | CPU time | Share |\n|---|---|---|")
    for kind in dict.fromkeys([LOWERING, IMPORTS, *OURS.values(), REST]):
        print(f"| {kind} | {seconds[kind]:.1f} s | {seconds[kind] / total:.1%} |")
    outside = 1 - (seconds[LOWERING] + seconds[IMPORTS]) / total
    print(f"{outside:.1%} of {total:.0f} s lies outside the first two.")
    return status


if __name__ == "__main__":
    sys.exit(main())
