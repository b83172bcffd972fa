"""Measures what one `check` costs for a large input or a large model.

    ./run python benchmarks/costs.py [relu] [sigmoid] [convolution] [distilgpt2]

It needs the extra `benchmarks`, and Linux. Time is CPU seconds of all processes. Memory is the peak
of their anonymous pages together, above that of the imports. It includes the module and the input.
"""

import argparse
import copy
import functools
import multiprocessing
import sys
from collections.abc import Callable
from typing import Any

import float_networks
import torch
from networks import anonymous_bytes, cpu_seconds
from torch import nn

from harness import check

_SECONDS_BETWEEN_READINGS = 0.25
_IMAGE = (1, 3, 1280, 1920)


def _one_operator(make: Callable[[], nn.Module]) -> tuple[nn.Module, Any, int]:
    image = torch.randn(_IMAGE)
    return make(), (image,), image.nbytes


def _distilgpt2() -> tuple[nn.Module, Any, int]:
    subject = next(own for own in float_networks.SUBJECTS if own.name == "distilgpt2")
    # A copy, since the loaded weights are pages of a file, which would not be counted.
    network = copy.deepcopy(subject.make())
    return network, subject.inputs(0), sum(own.nbytes for own in network.parameters())


# For each, the target, and what makes the module, its inputs and the size of the job in bytes.
JOBS: dict[str, tuple[str, Callable[[], tuple[nn.Module, Any, int]]]] = {
    "relu": ("cpu", functools.partial(_one_operator, nn.ReLU)),
    "sigmoid": ("cpu", functools.partial(_one_operator, nn.Sigmoid)),
    "convolution": ("cpu", functools.partial(_one_operator, lambda: nn.Conv2d(3, 3, 3))),
    "distilgpt2": ("xnnpack", _distilgpt2),
}


def _run(name: str, size: Any) -> None:
    target, make = JOBS[name]
    module, inputs, size.value = make()
    started = cpu_seconds()
    result = check(module, inputs, target, on_cpu="any", cache=False, deadline=7200)
    print(f"{name} on {target}: {result.verdict} in {cpu_seconds() - started:.1f} s", flush=True)
    sys.exit(not result)


def measure(name: str) -> bool:
    """Run one job in a fresh fork, print its costs, and return whether it passed."""
    # Imports the toolchain, which then counts towards neither time nor memory.
    check(nn.Linear(4, 4), torch.randn(4, 4), JOBS[name][0], cache=False, deadline=7200)
    context = multiprocessing.get_context("fork")
    before = peak = anonymous_bytes()
    child = context.Process(target=_run, args=(name, size := context.Value("d", 1)))
    child.start()
    while child.is_alive():
        peak = max(peak, anonymous_bytes())
        child.join(_SECONDS_BETWEEN_READINGS)
    times = (peak - before) / size.value
    print(f"  {(peak - before) / 1e6:.0f} MB, {times:.1f} times {size.value / 1e6:.1f} MB")
    return child.exitcode == 0


def main() -> int:
    """Measure the jobs that the command line asks for, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; by default all")
    names = parser.parse_args().jobs or list(JOBS)
    if not JOBS.keys() >= set(names):
        parser.error(f"the jobs are {', '.join(JOBS)}")
    torch.set_num_threads(1)
    passed = [measure(name) for name in names]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
