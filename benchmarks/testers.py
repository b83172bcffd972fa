"""Times one case through ExecuTorch's own testers and through `harness.check`, in turn.

The cases are small depthwise convolutions of varied geometry. Each goes to ExecuTorch's tester, to
`check`, and to `check` in another process, which finds it in the cache. Each of the three has a
process of its own, with one warm-up case. Upstream's side only compiles for U85. Ours always runs
the program and judges it. CPU time includes every child process.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch
from measuring import cpu_seconds, empty_cache
from torch import nn

TARGETS = ("u85", "xnnpack_int8")
DEADLINE = 600
WARM_UP = -1
# It returns whether the program came from the cache.
Side = Callable[[nn.Module, tuple[torch.Tensor], str], bool]


class Timing(NamedTuple):
    cpu: float
    wall: float
    is_cached: bool


def depthwise(seed: int) -> tuple[nn.Module, tuple[torch.Tensor]]:
    torch.manual_seed(seed)
    pick = random.Random(seed).choice
    channels, size, kernel = pick((3, 4, 8, 16)), pick((8, 12, 16, 24)), pick((2, 3, 5))
    outputs, stride, padding = channels * pick((1, 1, 2)), pick((1, 2)), pick((0, 1))
    module = nn.Conv2d(channels, outputs, kernel, stride, padding, groups=channels)
    return module.eval(), (torch.randn(1, channels, size, size),)


def upstream(module: nn.Module, inputs: tuple[torch.Tensor], target: str) -> bool:
    if target == "u85":
        from executorch.backends.arm.test.common import get_u85_compile_spec
        from executorch.backends.arm.test.tester.arm_tester import ArmTester

        tester = ArmTester(module, inputs, get_u85_compile_spec())
    else:
        from executorch.backends.xnnpack.test.tester import Tester

        tester = Tester(module, inputs)
    tester.quantize().export().to_edge_transform_and_lower().to_executorch()
    if target != "u85":
        tester.serialize().run_method_and_compare_outputs(qtol=1)
    return False


def ours(module: nn.Module, inputs: tuple[torch.Tensor], target: str) -> bool:
    from harness import check

    result = check(module, inputs, target)
    assert result.verdict == "pass", result
    return "cache" in result.shortcuts


def timed(side: Side, seed: int, target: str) -> tuple[float, bool]:
    module, inputs = depthwise(seed)
    started = time.perf_counter()
    is_cached = side(module, inputs, target)
    return time.perf_counter() - started, is_cached


def _silence() -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


@contextlib.contextmanager
def process_for(side: Side, target: str) -> Iterator[Callable[[int], Timing]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _silence) as process:
        pid = process.submit(os.getpid).result(DEADLINE)

        def case(seed: int) -> Timing:
            before = cpu_seconds(pid)
            wall, is_cached = process.submit(timed, side, seed, target).result(DEADLINE)
            return Timing(cpu_seconds(pid) - before, wall, is_cached)

        # Imports and first calls are no part of a case.
        case(WARM_UP)
        yield case


def compare(target: str, cases: int) -> None:
    with contextlib.ExitStack() as stack:
        sides = [stack.enter_context(process_for(side, target)) for side in (upstream, ours, ours)]
        rows = [[side(seed) for side in sides] for seed in range(cases)]
    assert all(again.is_cached and not first.is_cached for _, first, again in rows)
    cpu = [sum(row[side].cpu for row in rows) / cases for side in range(3)]
    wall = [sum(row[side].wall for row in rows) / cases for side in range(3)]
    for side, state in enumerate(("cold", "cached, in a new process"), 1):
        ratios = f"{cpu[0] / cpu[side]:.2f} | {wall[0] / wall[side]:.2f}"
        print(
            f"| `{target}`, {state} | {cpu[0]:.2f} s | {cpu[side]:.3f} s | {ratios} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TARGETS, action="append")
    parser.add_argument("--cases", type=int, default=12)
    options = parser.parse_args()
    print("| CPU time of a case | ExecuTorch's tester | `harness.check` | Ratio | In wall time |")
    print("|---|---|---|---|---|")
    with empty_cache():
        for target in options.target or TARGETS:
            compare(target, options.cases)


if __name__ == "__main__":
    main()
