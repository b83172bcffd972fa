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
from harness.finding.attempts import Attempt, Keeper, Model
from harness.plugin.installed_suites import suite_folders
from harness.results.exceptions import VerdictError
from harness.results.recording import Identity, recording
from harness.testing.cases import Case, suite


@dataclass(frozen=True)
class SuiteCase:
    suite: str
    case: Case

    def run(self, target: str, settings: Settings) -> Attempt:
        identity = Identity(f"{self.case.id}-{target}", self.suite, self.case.id)
        keeper = Keeper(settings, identity)
        with recording(keeper), contextlib.suppress(VerdictError):
            suite([self.case])(self.case, target)
        assert keeper.kept is not None
        return keeper.kept

    def models(self, seed: int) -> list[Model]:
        """With each of the input sets, and the weights, that a run with this seed has."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(mixed_seed(seed, self.suite, self.case.id))
            subject = self.case._subject()
        calibration = tuple(each.arguments for each in subject.examples if each.in_range)
        return [Model(subject.module, each.arguments, calibration) for each in subject.examples]


def suite_files() -> dict[str, Path]:
    """Of the installed suites, vendors' included."""
    paths = [path for folder in reversed(suite_folders()) for path in folder.glob("test_*.py")]
    return {path.stem.removeprefix("test_"): path for path in paths}


@functools.cache
def installed_cases(name: str) -> list[SuiteCase]:
    path = suite_files()[name]
    packages = itertools.takewhile(lambda each: (each / "__init__.py").exists(), path.parents)
    dotted = [*reversed([each.name for each in packages] or [path.parent.name]), path.stem]
    if path.parent == built_in_suites():
        dotted = ["harness", "suites", path.stem]
    with heavy_imports():
        return list(cases_in(importlib.import_module(".".join(dotted)), name))


def cases_in(module: ModuleType, name: str) -> Iterator[SuiteCase]:
    for key, value in vars(module).items():
        for mark in getattr(value, "pytestmark", ()) if key.startswith("test") else ():
            yield from (SuiteCase(name, case) for case in mark.kwargs.get("cases", ()))


def find_case(name: str, case_id: str, module: ModuleType | None = None) -> SuiteCase:
    """In the installed suite of that name, unless a module is given."""
    if module is None and name not in suite_files():
        raise UsageError(f"There is no suite '{name}'. {choices(name, suite_files())}")
    cases = installed_cases(name) if module is None else cases_in(module, name)
    by_id = {each.case.id: each for each in cases}
    if case_id not in by_id:
        close = ", ".join(difflib.get_close_matches(case_id, by_id)) or "none"
        raise UsageError(f"The suite '{name}' has no case '{case_id}'. Like it: {close}")
    return by_id[case_id]
