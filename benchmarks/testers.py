"""Times one case through ExecuTorch's own testers and through `harness.check`, in turn.

Each side has a process of its own, so neither warms or slows the other. Upstream's side only
compiles for U85. Ours always runs the program and judges it.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import nn

TARGETS = ("u85", "xnnpack_int8")
DEADLINE = 600
IMAGE = (1, 8, 16, 16)
MODULES: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "depthwise 3x3": (lambda: nn.Conv2d(8, 8, 3, padding=1, groups=8), IMAGE),
    "depthwise, stride 2": (lambda: nn.Conv2d(8, 16, 3, stride=2, groups=8), IMAGE),
    "convolution, ReLU": (lambda: nn.Sequential(nn.Conv2d(8, 12, 3), nn.ReLU()), IMAGE),
    "linear": (lambda: nn.Linear(32, 24), (4, 32)),
    "separable": (lambda: nn.Sequential(nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 4, 1)), IMAGE),
}
Side = Callable[[nn.Module, tuple[torch.Tensor], str], None]


def upstream(module: nn.Module, inputs: tuple[torch.Tensor], target: str) -> None:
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


def ours(module: nn.Module, inputs: tuple[torch.Tensor], target: str) -> None:
    from harness import check

    result = check(module, inputs, target)
    assert result.verdict == "pass", result


def seconds(side: Side, name: str, seed: int, target: str) -> float:
    torch.manual_seed(seed)
    make, shape = MODULES[name]
    module, inputs = make().eval(), (torch.randn(shape),)
    started = time.perf_counter()
    side(module, inputs, target)
    return time.perf_counter() - started


def _silence() -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


@contextlib.contextmanager
def process_for(side: Side, target: str) -> Iterator[Callable[[str, int], float]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _silence) as process:

        def timed(name: str, seed: int) -> float:
            return process.submit(seconds, side, name, seed, target).result(DEADLINE)

        # Imports and first calls are no part of a case.
        for seed in (-1, -2):
            timed(next(iter(MODULES)), seed)
        yield timed


def compare(target: str, rounds: int) -> None:
    # Each round has new weights, so that the first pass never finds a case in the cache.
    cases = [(name, seed) for seed in range(rounds) for name in MODULES]
    with process_for(upstream, target) as theirs:
        for state in ("cold", "cached, new process"):
            with process_for(ours, target) as mine:
                pairs = [(theirs(*case), mine(*case)) for case in cases]
            peer, own = (statistics.mean(times) for times in zip(*pairs, strict=True))
            print(f"| `{target}`, {state} | {peer:.2f} s | {own:.3f} s | {peer / own:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TARGETS, action="append")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Each case | ExecuTorch's tester | `harness.check` | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ETCONFORM_CACHE"] = cache
        for target in options.target or TARGETS:
            compare(target, options.rounds)


if __name__ == "__main__":
    main()
