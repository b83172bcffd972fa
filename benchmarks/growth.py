"""Measures how a pytest run's time and memory grow with ten times as many cases.

One job checks a module again and again, so each case is forked, exported, found in the cache, run
and judged. The other's cases are all `unsupported`, which leaves collecting, recording and
reporting. Time is CPU time, less that of a run with one case. Memory is the largest process's peak.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import empty_cache

DEADLINE = 3600
RUN = """
import pytest, torch
from harness import Call, check

torch.manual_seed(0)
module, inputs = torch.nn.Conv2d(8, 8, 3, groups=8), torch.randn(1, 8, 16, 16)

@pytest.mark.parametrize("number", range({count}))
def test_many(number):
    # Derived inputs would differ from test to test, and so miss the cache.
    result = check(module, inputs, "tosa_int", calls=[Call("forward", inputs)] * 3)
    assert result and (number == 0 or "cache" in result.shortcuts)
"""
UNSUPPORTED = """
import torch
from harness import Case, Input, suite

options = dict(needs=["dynamic_shapes"], on_variants=True)
cases = [Case(f"n{{n}}", torch.nn.Tanh, [Input((2, 3 + n))], **options) for n in range({count})]
test_many = suite(cases, targets=["tosa_int"])
"""
JOBS = {"Run and judged": (RUN, 20), "Unsupported": (UNSUPPORTED, 500)}


def costs(source: str, count: int) -> tuple[float, float]:
    """Return the CPU seconds and the peak megabytes of a run of `count` cases, with its report."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_many.py").write_text(source.format(count=count))
        command = ["timeout", str(DEADLINE), sys.executable, "-m", "pytest", "-x", "--report=out"]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        results = Path(folder, "out/results.jsonl").read_text().splitlines()
    assert (process.returncode, len(results)) == (0, count)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the numbers of cases")
    scale = parser.parse_args().scale
    print("| Cases | Number | CPU time of each | Peak memory |\n|---|---|---|---|")
    with empty_cache():
        # Fills the cache.
        costs(RUN, 1)
        for name, (source, fewer) in JOBS.items():
            start_up, _ = costs(source, 1)
            for count in (scale * fewer, 10 * scale * fewer):
                seconds, megabytes = costs(source, count)
                each = 1000 * (seconds - start_up) / (count - 1)
                print(f"| {name} | {count:,} | {each:.1f} ms | {megabytes:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
