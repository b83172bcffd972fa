"""Plants small faults in a copy of the toolchain, and reports those that the suites miss.

Each entry of mutants.toml is applied alone to a copy of the installed ExecuTorch, torchao and Vela.
Its part of the standard tier then runs with default settings, on a cache that the unchanged copy
has warmed. The mutant is killed if a case that passed before now fails for the toolchain's fault.

./run python benchmarks/mutants.py --jobs 2
./run python benchmarks/mutants.py 'vela_*'
"""

import argparse
import importlib.metadata
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("executorch", "torchao", "ethosu")
# The verdicts that name the toolchain. A broken rig or case kills nothing.
KILLING = ("mismatch", "not_delegated", "lowering_error", "runtime_error", "crash", "timeout")
DEADLINE_SECONDS = 3600


@dataclass(frozen=True)
class Mutant:
    """One entry of mutants.toml."""

    name: str
    area: str
    file: str
    old: str
    new: str
    target: str
    cases: str

    @property
    def selection(self) -> str:
        """A -k expression for the cases that should notice it."""
        return f"(-{self.target}] and ({self.cases}))"


def read_mutants(patterns: Sequence[str]) -> list[Mutant]:
    """Returns the mutants whose names match one of `patterns`."""
    entries = tomllib.loads((ROOT / "benchmarks/mutants.toml").read_text())["mutant"]
    mutants = [Mutant(**entry) for entry in entries]
    return [m for m in mutants if any(fnmatchcase(m.name, pattern) for pattern in patterns)]


def copy_toolchain(folder: Path) -> Path:
    """Copies the installed packages into `folder`, and returns it."""
    installed = Path(str(importlib.metadata.distribution("executorch").locate_file("")))
    for name in PACKAGES:
        shutil.copytree(installed / name, folder / name)
    return folder


def run_cases(toolchain: Path, *arguments: str) -> dict[str, Any]:
    """Runs pytest with `toolchain` in front of the installed one. Returns the results by id."""
    variables = {key: text for key, text in os.environ.items() if not key.startswith("PYTEST_")}
    with tempfile.TemporaryDirectory() as folder:
        report, log = Path(folder, "report"), Path(folder, "log")
        command = [sys.executable, "-m", "pytest", "-q", f"--report={report}", *arguments]
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=variables | {"PYTHONPATH": str(toolchain)},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            process.wait(DEADLINE_SECONDS)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode not in (0, 1):
            sys.exit(f"pytest ended with status {process.returncode}:\n{log.read_text()[-3000:]}")
        lines = (report / "results.jsonl").read_text().splitlines()
    return {result["id"]: result for result in map(json.loads, lines)}


def find_killer(mutant: Mutant, toolchain: Path, sound: dict[str, Any]) -> str | None:
    """Applies `mutant`, and describes the first case that it breaks. None if it survives."""
    path = toolchain / mutant.file
    source = path.read_text()
    if mutant.old not in source:
        sys.exit(f"{mutant.name}: {mutant.file} does not hold the text to replace")
    mutated = source.replace(mutant.old, mutant.new)
    compile(mutated, path, "exec")
    # Python takes a file of the same size and second for the one that it has compiled.
    for compiled in path.parent.glob(f"__pycache__/{path.stem}.*"):
        compiled.unlink()
    path.write_text(f"{mutated}\n# {mutant.name}\n")
    failed_before = [f"--deselect={name}" for name in sound if sound[name]["verdict"] != "pass"]
    try:
        results = run_cases(toolchain, "-x", "-k", mutant.selection, *failed_before)
    finally:
        path.write_text(source)
    for name, result in results.items():
        if name in sound and result["verdict"] in KILLING:
            return f"{result['verdict']} at {result['stage']} in {name.partition('[')[2][:-1]}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="patterns of mutants' names")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    if not (mutants := read_mutants(options.names)):
        parser.error("No mutant has such a name. See benchmarks/mutants.toml")

    with tempfile.TemporaryDirectory() as folder:
        copies: queue.Queue[Path] = queue.Queue()
        for number in range(options.jobs):
            copies.put(copy_toolchain(Path(folder, str(number))))
        print(f"Running the cases of {len(mutants)} mutants on the unchanged copy", flush=True)
        selection = " or ".join(dict.fromkeys(mutant.selection for mutant in mutants))
        workers = [f"-n{options.jobs}"] if options.jobs > 1 else []
        sound = run_cases(Path(folder, "0"), "-k", selection, *workers)
        print(dict(Counter(result["verdict"] for result in sound.values())), flush=True)

        def survives(mutant: Mutant) -> bool:
            toolchain = copies.get()
            try:
                killer = find_killer(mutant, toolchain, sound)
            finally:
                copies.put(toolchain)
            print(f"{mutant.area}: {mutant.name}: {killer or 'SURVIVED'}", flush=True)
            return killer is None

        with ThreadPoolExecutor(options.jobs) as pool:
            outcomes = list(pool.map(survives, mutants))
    survivors = [m.name for m, survived in zip(mutants, outcomes, strict=True) if survived]
    print(f"{len(mutants) - len(survivors)} of {len(mutants)} killed", *survivors, sep="\n")
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main())
