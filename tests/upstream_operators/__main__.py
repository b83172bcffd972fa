"""Runs the operator tests of the ExecuTorch 1.5.1 wheel, with only the tester's import changed.

A second call with the same folder goes on where the first one stopped.
"""

import argparse
import importlib.metadata
import json
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from harness.targets import samsung_sdk
from tests.arm_operators import records
from tests.arm_operators.__main__ import CHECKOUT, run_while_it_progresses
from tests.upstream_operators.summary import summarize

BACKENDS = ("xnnpack", "samsung", "arm")
STOPPED = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.USAGE_ERROR)
# Arm has 150 files, and collecting them all takes longer than a sample's run.
ARM_FILES = ("add", "avg_pool2d", "cat", "conv2d", "linear", "mean_dim", "sigmoid", "softmax")
TESTER_IMPORT = re.compile(
    r"^from executorch\.backends\.(\w+)\.test\.tester(?:\.(?:\w*tester|test_pipeline))? import",
    re.MULTILINE,
)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.upstream_operators", description=__doc__)
    parser.add_argument("backends", nargs="+", choices=BACKENDS)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--sample", type=int, metavar="N", help="N tests of each, always the same")
    parser.add_argument("--modules", type=int, metavar="N", help="cut each test after N modules")
    parser.add_argument(
        "--again", metavar="REGEX", help="repeat the failed or cut tests that match"
    )
    parser.add_argument(
        "--unchanged", action="store_true", help="run our failures on ExecuTorch's own tester"
    )
    arguments = parser.parse_args()
    if not installed_tests("xnnpack").is_dir():
        parser.error("this ExecuTorch wheel does not carry its operator tests; 1.5.1 does")
    if arguments.unchanged and arguments.backends != ["xnnpack"]:
        parser.error("only XNNPACK's own tester runs without further tools")
    return arguments


def installed_tests(backend):
    wheel = importlib.metadata.distribution("executorch")
    return Path(wheel.locate_file(f"executorch/backends/{backend}/test/ops"))


def copy_tests(backend, folder, *, unchanged):
    folder.mkdir(parents=True, exist_ok=True)
    for path in installed_tests(backend).glob("test_*.py"):
        if backend != "arm" or path.stem.removeprefix("test_") in ARM_FILES:
            text = path.read_text()
            changed = TESTER_IMPORT.sub(r"from harness.upstream.\1 import", text)
            (folder / path.name).write_text(text if unchanged else changed)


def forget_unfinished(out, pattern):
    kept = [
        record
        for test, record in records.latest(out).items()
        if not (re.search(pattern, test) and (records.is_failure(record) or "is_cut" in record))
    ]
    (out / "results.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in kept))


def run_tests(backend, out, work, options):
    paths = [CHECKOUT]
    # With pytest's handlers on its loggers, torch formats a trace of every export. Without them,
    # Samsung's tests set up a handler of their own.
    if backend != "samsung":
        options += ["-p", "no:logging"]
    if backend == "arm":
        options += ["-p", "executorch.backends.arm.test.conftest", "-k", "not vgf"]
    if backend == "samsung" and samsung_sdk.missing_compiler():
        # The stand-in compiles no program for a real board, so ask for a device that is none.
        paths.append(CHECKOUT / "tests/doubles/samsung_sdk")
        options += ["--device=host"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OMP_NUM_THREADS": "1",
    }
    # Each process takes a batch. A compiler that aborts ends it early, at the cost of one test.
    while True:
        before = records.latest(out)
        command = [
            *(sys.executable, "-m", "pytest", str(out / "tests"), *options),
            *("--config-file", os.devnull, "--rootdir", str(out / "tests")),
            *("--confcutdir", str(out / "tests"), "--import-mode=importlib"),
            *("-p", "etconform_plugin", "-p", "rerunfailures", "-p", "no:cacheprovider"),
            *("-p", "tests.upstream_operators.plugin", f"--proof-out={out}"),
            *("--quiet", "--tb=no", "--disable-warnings", "--show-capture=no", "-rE"),
            f"--report={tempfile.mkdtemp(prefix='report-', dir=out)}",
        ]
        work.touch()
        status = run_while_it_progresses(command, environment, work)
        if status not in STOPPED and {*records.selected(out)} <= {*records.latest(out)}:
            return
        if status in STOPPED or records.latest(out) == before:
            sys.exit(f"pytest ended with status {status} before the tests were done")


def main():
    arguments = parse_arguments()
    # Leave through the clean-up code, which ends the tests' process group.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    verdicts = []
    for backend in arguments.backends:
        ours = arguments.out.resolve() / backend
        out = ours / "unchanged" if arguments.unchanged else ours
        copy_tests(backend, out / "tests", unchanged=arguments.unchanged)
        options = [] if arguments.sample is None else [f"--proof-sample={arguments.sample}"]
        if arguments.modules is not None:
            options.append(f"--proof-modules={arguments.modules}")
        if arguments.unchanged:
            options.append(f"--proof-failures-of={ours}")
        if arguments.again is not None:
            forget_unfinished(out, arguments.again)
        with tempfile.TemporaryDirectory(dir=out) as work:
            run_tests(backend, out, Path(work), options)
        verdicts.append(summarize(backend, ours))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
