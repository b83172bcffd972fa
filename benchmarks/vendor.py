"""Certifies the example vendor's target against the int8 profile, with both installed from wheels.

Run it as `python -m benchmarks.vendor`. It exits 1 unless the package verifies in part, and is
refused by `--require-profile`.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.plugin import test_installed
from tests.support import ROOT

_CERTIFY = "certify --target example_int8 --profile int8 --tier smoke --out example.zip"
# Each command, with its exit status and words that it must print.
_STEPS = (
    (_CERTIFY, 0, "Verified in part: example_int8, int8 profile"),
    ("verify example.zip", 0, "Cannot do: embedding/small: The example accelerator cannot"),
    ("verify example.zip --require-profile int8", 1, "partial profile"),
)


def main() -> int:
    """Build and install the wheels, run each step, and return the exit status."""
    # The tests have no annotations.
    installing: Any = test_installed
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for project in (ROOT, ROOT / "examples/vendor"):
            installing.succeed(
                sys.executable,
                *("-m", "hatchling", "build", "-t", "wheel"),
                "-d",
                folder,
                cwd=project,
            )
        environment = installing.Environment(folder / "environment")
        environment.install(*folder.glob("*.whl"))
        for command, status, words in _STEPS:
            finished = environment.etconform(*command.split(), cwd=folder)
            print(f"$ etconform {command}\n{finished.stdout}{finished.stderr}", flush=True)
            if finished.returncode != status or words not in finished.stdout:
                return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
