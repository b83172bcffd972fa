"""Times whole commands, each against its peer or its own cold run. Run it from the checkout."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DEADLINE = 3600
PYTEST = (sys.executable, "-m", "pytest", "-q")
ETCONFORM = str(Path(sys.executable).with_name("etconform"))
ONE_CASE = "test_embedding and small and u85 and not a16w8"
UPSTREAM_TESTER = "import executorch.backends.arm.test.tester.arm_tester"


def seconds(*command: str, repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, timeout=DEADLINE)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def row(measure: str, peer: str, theirs: float, ours: float) -> None:
    print(
        f"| {measure} | {ours:.2f} s | {peer}, {theirs:.2f} s | {theirs / ours:.1f} |", flush=True
    )


def start_up(folder: Path) -> None:
    bundle, package = folder / "bundle", folder / "package.zip"
    chain = "Tester(torch.nn.Tanh(), torch.randn(4)).export().to_edge().to_executorch()"
    save = f"import sys, torch; from harness import Tester; {chain}.save(sys.argv[1])"
    seconds(sys.executable, "-c", save, str(bundle))
    seconds(ETCONFORM, "certify", "--target=cpu", "--tier=smoke", f"--out={package}")
    torch = seconds(sys.executable, "-c", "import torch", repeats=7)
    for name, *arguments in (
        ["--help"],
        ["judge", str(bundle), str(bundle / "expected")],
        ["verify", str(package)],
    ):
        ours = seconds(ETCONFORM, name, *arguments, repeats=7)
        row(f"`etconform {name}`", "`import torch`", torch, ours)


def reruns(folder: Path) -> None:
    os.environ["ETCONFORM_CACHE"] = str(folder / "two")
    two = seconds(*PYTEST, "-k", "u85", "-n", "2")
    os.environ["ETCONFORM_CACHE"] = str(folder / "one")
    cold = seconds(*PYTEST, "-k", "u85")
    row("`pytest -k u85 -n 2`, cold", "one worker", cold, two)
    row("`pytest -k u85`, warm", "cold", cold, seconds(*PYTEST, "-k", "u85"))
    upstream = seconds(sys.executable, "-c", UPSTREAM_TESTER, repeats=3)
    one = seconds(*PYTEST, "-k", ONE_CASE, repeats=3)
    row("One warm U85 case", "importing `ArmTester`", upstream, one)


def main() -> None:
    measures = {measure.__name__: measure for measure in (start_up, reruns)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=measures, action="append")
    names = parser.parse_args().only or measures
    print("| Command | Time | Against | Ratio |\n|---|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            measures[name](Path(folder))


if __name__ == "__main__":
    main()
