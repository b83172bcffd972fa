"""Judges whole networks: sound ones must pass, and a planted fault must be caught and named.

    ./run python benchmarks/networks.py [--only resnet18:u85] [--sound | --planted] [--seeds N...]

It needs the extra `benchmarks`, Linux, and trained weights from Hugging Face. Each sound network is
lowered once and run on 8 inputs. Each fault gets a lowering of its own. Times are CPU seconds of
all processes, and memory is the peak of their anonymous pages, above that of the imports.
The exit status is 1 after a false alarm, or a fault that was missed or misnamed.
"""

import argparse
import contextlib
import multiprocessing
import re
import sys
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from unittest import mock

import float_networks
import psutil
import quantized_networks
import torch
from network_subjects import Subject

from harness import Result, Tester, Verdict, VerdictError, check
from harness.running import engine

SUBJECTS = [*quantized_networks.SUBJECTS, *float_networks.SUBJECTS]
_INPUTS = 8
_SECONDS_BETWEEN_READINGS = 0.25


def _processes() -> list[psutil.Process]:
    process = psutil.Process()
    return [process, *process.children(recursive=True)]


def cpu_seconds() -> float:
    """Return the CPU time of this process and of all that it has started, living or not."""
    total = 0.0
    for process in _processes():
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def anonymous_bytes() -> int:
    """Return the memory of this process and its children. A page that they share counts once."""
    total = 0
    for process in _processes():
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            total += sum(int(size) * 1024 for size in re.findall(r"Pss_Anon: *(\d+)", text))
    return total


@contextlib.contextmanager
def timing_layers() -> Iterator[list[float]]:
    """Yield a list that gains the CPU seconds of each judgement, with all of its probing."""
    seconds: list[float] = []
    judged = engine._judged_with_probes

    def timed(*arguments: Any) -> Any:
        started = cpu_seconds()
        try:
            return judged(*arguments)
        finally:
            seconds.append(cpu_seconds() - started)

    with mock.patch.object(engine, "_judged_with_probes", timed):
        yield seconds


def _exported(subject: Subject, network: torch.nn.Module, **options: Any) -> Tester:
    options = {"cache": False, "deadline": 7200, **subject.options, **options}
    tester = Tester(network, subject.inputs(0), subject.target, **options)
    calibration = map(subject.inputs, subject.calibration_seeds)
    return tester.quantize(calibration=calibration, per_channel=True).export()


def run_sound(subject: Subject) -> bool:
    """Print how a sound network fares on 8 inputs, and return whether it passed on all."""
    network = subject.make()
    weights = sum(parameter.nbytes for parameter in network.parameters())
    started = cpu_seconds()
    tester = _exported(subject, network).to_edge().partition().to_executorch()
    results: list[Result] = []
    # Calibrated inputs first, with the sets that are derived from them, and then 7 unseen ones.
    for inputs in (None, *map(subject.inputs, range(100, 100 + _INPUTS - 1))):
        # The first run would end the lowering process, and the next would lower all over again.
        keep_worker = mock.patch.object(tester._case_run.session, "release_worker")
        with timing_layers() as layers, keep_worker, contextlib.suppress(VerdictError):
            tester.run_method_and_compare_outputs(inputs)
        if not results:
            total, without = (spent := cpu_seconds() - started), spent - sum(layers)
        assert tester.result is not None
        results.append(tester.result)
    steps = [
        max((figures.get("max_steps") or 0 for figures in found), default=0)
        for found in (
            [own for result in results for outputs in result.errors.values() for own in outputs],
            [layer.error for result in results for layer in result.layers],
        )
    ]
    print(
        f"  {sum(map(bool, results))} of {len(results)} inputs pass, with {len(results[0].layers)} "
        f"layers. Off by up to {steps[0]:g} steps end to end, and {steps[1]:g} in a layer\n"
        f"  {total:.0f} s, {total / without:.2f} times the {without:.0f} s without layers\n"
        f"  The float weights are {weights / 1e6:.1f} MB",
        *(f"\n  ALARM {result}" for result in results if not result),
        flush=True,
    )
    tester._case_run.session.release_worker()
    return all(results)


def run_planted(subject: Subject, seed: int) -> bool:
    """Print what comes of one planted fault, and return whether it was caught and named."""
    network = subject.make()
    plant, started = subject.plant(network, subject.inputs(0), seed), cpu_seconds()
    # In this process, since each child that a user's pass needs would quantize the network again.
    tester = _exported(subject, network, isolate=False)
    with contextlib.suppress(VerdictError), contextlib.redirect_stdout(None):
        tester.run_passes(plant.passes).to_edge().partition().to_executorch()
        tester.run_method_and_compare_outputs()
    result = tester.result
    assert result is not None
    is_named = result.verdict is Verdict.MISMATCH and result.first_departure == plant.module
    wrong = [layer.module for layer in result.layers if not layer.passed]
    print(
        f"  {seed}: {plant.fault} in {plant.module}: {'named' if is_named else 'MISSED'}. "
        f"{result.verdict}, wrong layers {wrong}, {cpu_seconds() - started:.0f} s",
        *([] if is_named else [f"\n{result.message}"]),
        flush=True,
    )
    return is_named


def in_a_child(job: Callable[..., bool], *arguments: Any) -> tuple[bool, int]:
    """Run `job` in a fresh fork, and return its answer and the most memory that it added."""
    before = peak = anonymous_bytes()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not job(*arguments))
    )
    child.start()
    while child.is_alive():
        peak = max(peak, anonymous_bytes()) if job is run_sound else peak
        child.join(_SECONDS_BETWEEN_READINGS)
    return child.exitcode == 0, peak - before


def main() -> int:
    """Measure the networks that the command line asks for, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of NETWORK:TARGET")
    parser.add_argument("--seeds", nargs="+", type=int, help="plant only the faults of these seeds")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--sound", action="store_true", help="plant no faults")
    part.add_argument("--planted", action="store_true", help="leave out the sound programs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    good = []
    for subject in SUBJECTS:
        if not any(fnmatchcase(f"{subject.name}:{subject.target}", own) for own in options.only):
            continue
        print(f"{subject.name} on {subject.target}", flush=True)
        # Imports the toolchain, which then counts towards neither time nor memory.
        check(torch.nn.Linear(4, 4), torch.randn(4, 4), subject.target, cache=False, deadline=7200)
        if not options.planted:
            passed, memory = in_a_child(run_sound, subject)
            print(f"  Memory above the imports: {memory / 1e6:.0f} MB", flush=True)
            good.append(passed)
        if not options.sound:
            seeds = [seed for seed in subject.plant_seeds if seed in (options.seeds or [seed])]
            good += [in_a_child(run_planted, subject, seed)[0] for seed in seeds]
    print(f"{sum(good)} of {len(good)} runs came out as they should")
    return int(not all(good))


if __name__ == "__main__":
    sys.exit(main())
