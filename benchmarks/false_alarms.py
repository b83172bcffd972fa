"""Counts the alarms that etconform raises on sound programs. There should be none.

    ./run python benchmarks/false_alarms.py [--cases 1000] [--jobs N] [--first 0] [--list]

A case is one of the small, ordinary modules below, on a target that offers its operators, with
seeded weights and inputs. None of them meets a defect of docs/defects.md. Any verdict but a pass is
an alarm, and makes the exit status 1. Case N is always the same: `--first N --cases 1` repeats it.
"""

import argparse
import multiprocessing
import os
import random
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch
from torch import nn
from tqdm import tqdm

from harness import check

_FLOAT = ("cpu", "xnnpack", "tosa_fp")
_ARM_INT8 = ("tosa_int", "u55", "u85")
_STATIC = (*_FLOAT, "xnnpack_int8", *_ARM_INT8)
_ALL = (*_STATIC, "xnnpack_dynamic", "u55_a16w8", "u85_a16w8")
_IMAGE, _ROWS = (1, 4, 12, 12), (2, 6, 32)


@dataclass(frozen=True)
class SoundModule:
    """A module that the toolchain is known to handle on `targets`, and its inputs' shapes."""

    make: Callable[[], nn.Module]
    shapes: tuple[tuple[int, ...], ...]
    targets: tuple[str, ...]
    dtype: torch.dtype = torch.float32


class _Binary(nn.Module):
    def __init__(self, function: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self.function(x, y)


class _Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = _convolutions()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.add(x, self.body(x))


def _convolutions() -> nn.Module:
    return nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 4, 1))


def _perceptron() -> nn.Module:
    return nn.Sequential(nn.Linear(32, 48), nn.ReLU(), nn.Linear(48, 16))


MODULES = {
    "pointwise": SoundModule(lambda: nn.Conv2d(2, 12, 1), ((1, 2, 32, 32),), _ALL),
    "convolution": SoundModule(lambda: nn.Conv2d(4, 8, 3, padding=1), (_IMAGE,), _ALL),
    "strided": SoundModule(lambda: nn.Conv2d(4, 6, 3, stride=2), (_IMAGE,), _ALL),
    "depthwise": SoundModule(lambda: nn.Conv2d(4, 4, 3, groups=4), (_IMAGE,), _STATIC),
    "conv1d": SoundModule(lambda: nn.Conv1d(3, 8, 3), ((1, 3, 64),), _STATIC),
    "linear": SoundModule(lambda: nn.Linear(32, 16), (_ROWS,), _ALL),
    "narrow_linear": SoundModule(lambda: nn.Linear(3, 8), ((200, 3),), _ALL),
    "perceptron": SoundModule(_perceptron, (_ROWS,), _ALL),
    "one_row": SoundModule(_perceptron, ((1, 32),), _ALL),
    "convolutions": SoundModule(_convolutions, (_IMAGE,), _ALL),
    "residual": SoundModule(_Residual, (_IMAGE,), _STATIC),
    "add": SoundModule(lambda: _Binary(torch.add), (_IMAGE, _IMAGE), _STATIC),
    "mul": SoundModule(lambda: _Binary(torch.mul), (_IMAGE, _IMAGE), _STATIC),
    "average_pool": SoundModule(lambda: nn.AvgPool2d(2), (_IMAGE,), ("cpu", *_ARM_INT8)),
    "max_pool": SoundModule(lambda: nn.MaxPool2d(2), (_IMAGE,), (*_FLOAT, *_ARM_INT8)),
    "sigmoid": SoundModule(nn.Sigmoid, (_ROWS,), (*_FLOAT, *_ARM_INT8)),
    "tanh": SoundModule(nn.Tanh, (_ROWS,), (*_FLOAT, *_ARM_INT8)),
    "hardswish": SoundModule(nn.Hardswish, (_ROWS,), (*_FLOAT, *_ARM_INT8)),
    "gelu": SoundModule(nn.GELU, (_ROWS,), _FLOAT),
    "softmax": SoundModule(lambda: nn.Softmax(-1), (_ROWS,), _FLOAT),
    "layer_norm": SoundModule(lambda: nn.LayerNorm(32), (_ROWS,), ("cpu", "tosa_fp")),
    "half_linear": SoundModule(lambda: nn.Linear(32, 16), (_ROWS,), _FLOAT, torch.float16),
    "half_hardswish": SoundModule(nn.Hardswish, (_ROWS,), _FLOAT, torch.float16),
    "half_silu": SoundModule(nn.SiLU, (_ROWS,), _FLOAT, torch.float16),
}
# Shuffled once, so that a short run is spread over the modules and the targets too.
PAIRS = [(name, target) for name, module in MODULES.items() for target in module.targets]
random.Random(0).shuffle(PAIRS)


def _start_worker() -> None:
    torch.set_num_threads(1)
    # Vela prints a summary of each program, which would bury the alarms.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run_case(number: int) -> str | None:
    """Run one case, with its number as the seed. Return a description of the alarm, if any."""
    name, target = PAIRS[number % len(PAIRS)]
    sound = MODULES[name]
    torch.manual_seed(number)
    module = sound.make().to(sound.dtype)
    inputs = tuple(torch.randn(shape).to(sound.dtype) for shape in sound.shapes)
    # Lowering in this process saves a fork for each case, and makes the same program.
    result = check(module, inputs, target, seed=number, isolate=False, cache=False)
    if result.is_clean_pass:
        return None
    return f"Case {number}, {name} on {target}: {result.verdict}\n{result.message}\n"


def main() -> int:
    """Run the cases that the command line asks for, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=1000, help="how many cases to run")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run them")
    parser.add_argument("--list", action="store_true", help="print the cases, and run none")
    options = parser.parse_args()
    if min(options.cases, options.jobs) < 1:
        parser.error("--cases and --jobs must be at least 1")
    numbers = range(options.first, options.first + options.cases)
    if options.list:
        for number in numbers:
            print(number, *PAIRS[number % len(PAIRS)])
        return 0

    alarms, context = 0, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, _start_worker) as pool:
        for alarm in tqdm(pool.map(run_case, numbers), total=len(numbers), unit="case"):
            if alarm is not None:
                alarms += 1
                tqdm.write(alarm)
    targets = Counter(PAIRS[number % len(PAIRS)][1] for number in numbers)
    print(", ".join(f"{target}: {count}" for target, count in sorted(targets.items())))
    print(f"Alarms in {len(numbers)} sound cases: {alarms}")
    return int(alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
