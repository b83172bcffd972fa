"""Finds the suites' cases outside pytest, and runs them as pytest would."""

import contextlib
import difflib
import functools
import importlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch

from harness.core.errors import UsageError, choices
from harness.core.heavy_imports import heavy_imports
from harness.core.installed import built_in_suites
from harness.core.settings import Settings, mixed_seed
from harness.finding.attempts import AttemptRecorder, Model, ModelAttempt
from harness.plugin.installed_suites import suite_folders
from harness.results.exceptions import VerdictError
from harness.results.recording import Identity, recording
from harness.testing.cases import Case, suite


@dataclass(frozen=True)
class SuiteCase:
    """A case, with the name of the suite that it is in."""

    suite: str
    case: Case

    def run(self, target: str, settings: Settings) -> ModelAttempt:
        """Run the case on `target` through its suite's own test function."""
        identity = Identity(f"{self.case.id}-{target}", self.suite, self.case.id)
        recorder = AttemptRecorder(settings, identity)
        with recording(recorder), contextlib.suppress(VerdictError):
            suite([self.case])(self.case, target)
        assert recorder.kept is not None
        return recorder.kept

    def models(self, seed: int) -> list[Model]:
        """Return a model for each input set, with the values that a run with `seed` draws."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(mixed_seed(seed, self.suite, self.case.id))
            subject = self.case._subject()
        calibration = tuple(given.arguments for given in subject.examples if given.in_range)
        return [Model(subject.module, given.arguments, calibration) for given in subject.examples]


def suite_files() -> dict[str, Path]:
    """Return the file of each installed suite by its name, vendors' included."""
    paths = [path for folder in reversed(suite_folders()) for path in folder.glob("test_*.py")]
    return {path.stem.removeprefix("test_"): path for path in paths}


@functools.cache
def installed_cases(name: str) -> list[SuiteCase]:
    """Import the installed suite `name`, and list its cases."""
    path = suite_files()[name]
    packages = itertools.takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents)
    dotted = [*reversed([folder.name for folder in packages] or [path.parent.name]), path.stem]
    if path.parent == built_in_suites():
        dotted = ["harness", "suites", path.stem]
    with heavy_imports():
        return list(cases_in(importlib.import_module(".".join(dotted)), name))


def cases_in(module: ModuleType, name: str) -> Iterator[SuiteCase]:
    """Yield the cases of a module's test functions, as cases of the suite `name`."""
    for key, value in vars(module).items():
        for mark in getattr(value, "pytestmark", ()) if key.startswith("test") else ():
            yield from (SuiteCase(name, case) for case in mark.kwargs.get("cases", ()))


def find_case(name: str, case_id: str, module: ModuleType | None = None) -> SuiteCase:
    """Find a case in `module`, or else in the installed suite `name`. Raises UsageError."""
    if module is None and name not in suite_files():
        raise UsageError(f"There is no suite '{name}'. {choices(name, suite_files())}")
    cases = installed_cases(name) if module is None else cases_in(module, name)
    by_id = {found.case.id: found for found in cases}
    if case_id not in by_id:
        close = ", ".join(difflib.get_close_matches(case_id, by_id)) or "none"
        raise UsageError(f"The suite '{name}' has no case '{case_id}'. Like it: {close}")
    return by_id[case_id]
