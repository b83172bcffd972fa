"""Times `etconform watch` from a save to the verdict, against a fresh pytest with `ArmTester`.

Each round saves a depthwise convolution of another geometry, so the lowering cache never has it.
The watch lowers it for U85, emulates it and judges it. A new pytest then compiles it with
`ArmTester`. Both are timed up to the closing line, and CPU time includes every child process.
"""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import cpu_seconds, empty_cache

BIN = Path(sys.executable).parent
DEADLINE = 3600
CLOSING_LINE = re.compile(r"^\d+ \w+.* in [\d.]+s")
MODEL = """
import torch

torch.manual_seed(0)
module = torch.nn.Conv2d({channels}, {channels}, 3, padding=1, groups={channels}).eval()
inputs = (torch.randn(1, {channels}, 16, 16),)
"""
OURS = """
from harness import check
from model import inputs, module

def test_it():
    result = check(module, inputs, "u85")
    assert result and "cache" not in result.shortcuts
"""
THEIRS = """
from executorch.backends.arm.test.common import get_u85_compile_spec
from executorch.backends.arm.test.tester.arm_tester import ArmTester
from model import inputs, module

def test_it():
    tester = ArmTester(module, inputs, get_u85_compile_spec())
    tester.quantize().export().to_edge_transform_and_lower().to_executorch()
"""


@contextlib.contextmanager
def started(folder: Path, *command: str | Path) -> Iterator["subprocess.Popen[str]"]:
    # As on a developer's machine, both sides keep their bytecode.
    variables = {key: text for key, text in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    variables |= {"PYTHONUNBUFFERED": "1"}
    limited = ["timeout", str(DEADLINE), *command]
    with subprocess.Popen(
        limited, cwd=folder / "project", env=variables, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_until(process: "subprocess.Popen[str]", pattern: str | re.Pattern[str]) -> str:
    lines = []
    for line in process.stdout or ():
        lines.append(line)
        if re.search(pattern, line):
            return "".join(lines)
    sys.exit(f"The output ended early:\n{''.join(lines)}")


def to_verdict(process: "subprocess.Popen[str]", wall: float, cpu: float) -> tuple[float, float]:
    """Wait for a pass, and return the wall and CPU time since the readings `wall` and `cpu`."""
    output = read_until(process, CLOSING_LINE)
    times = time.perf_counter() - wall, cpu_seconds(process.pid) - cpu
    assert output.splitlines()[-1].startswith("1 passed"), output
    return times


def measure(folder: Path, rounds: int) -> Iterator[tuple[float, ...]]:
    """Yield each round's wall and CPU time for the fresh pytest, and then for the watch."""
    model = folder / "project/model.py"
    model.write_text(MODEL.format(channels=7))
    with started(folder, BIN / "etconform", "watch", "-q", "test_ours.py") as watch:
        # The first run is a fresh process, and is no part of the figure.
        to_verdict(watch, 0, 0)
        for channels in range(8, 8 + rounds):
            read_until(watch, "Waiting for a change")
            time.sleep(2)
            cpu, wall = cpu_seconds(watch.pid), time.perf_counter()
            model.write_text(MODEL.format(channels=channels))
            ours = to_verdict(watch, wall, cpu)
            time.sleep(2)
            wall = time.perf_counter()
            with started(folder, BIN / "pytest", "-q", "test_theirs.py") as fresh:
                theirs = to_verdict(fresh, wall, 0)
            yield *theirs, *ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with empty_cache(), tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "project").mkdir()
        (folder / "project/test_ours.py").write_text(OURS)
        (folder / "project/test_theirs.py").write_text(THEIRS)
        times = []
        for row in measure(folder, rounds):
            line = "fresh: {:.2f} s, {:.2f} s of CPU; watch: {:.2f} s, {:.2f} s of CPU"
            print(line.format(*row), file=sys.stderr)
            times.append(row)
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    print("| To the verdict | A fresh `pytest` with `ArmTester` | `etconform watch` | Ratio |")
    print("|---|---|---|---|")
    for label, theirs, ours in zip(("Wall", "CPU"), medians[:2], medians[2:], strict=True):
        print(f"| {label} time | {theirs:.1f} s | {ours:.2f} s | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
