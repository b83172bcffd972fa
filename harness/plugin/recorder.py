"""Collects the results of one attempt at one test."""

import functools
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from harness.core.installed import in_site_packages
from harness.core.settings import Settings
from harness.core.toolchain import toolchain
from harness.plugin.options import DEFAULT_TIER, Run
from harness.plugin.remote import is_remote_worker
from harness.plugin.result_files import ResultFiles
from harness.plugin.selection import suite_case
from harness.results.recording import Evidence, Identity, Recorder

if TYPE_CHECKING:
    from harness.results.cannot_execute import ObstacleRecord
    from harness.results.declarations import Declaration
    from harness.results.expectations import Expectation
    from harness.results.result import Result


@functools.cache
def expectations_for(folder: Path) -> list["Expectation"]:
    """Return `load_expectations(folder)`, reading the files only once. Raises UsageError."""
    from harness.results.expectations import load_expectations

    return load_expectations(folder)


@functools.cache
def obstacle_records() -> list["ObstacleRecord"]:
    """Return the installed suites' records of what cannot be executed. Raises UsageError."""
    from harness.plugin.installed_suites import suite_folders
    from harness.results.cannot_execute import load_records

    return load_records(suite_folders())


def item_identity(item: pytest.Item, suffix: str = "") -> Identity:
    """Return the id, suite and case of a test's result, with `suffix` on the id and the case."""
    case = (suite_case(item) or item.nodeid.split("::", 1)[-1:])[0]
    return Identity(item.nodeid + suffix, item.path.stem.removeprefix("test_"), case + suffix)


class ItemRecorder(Recorder):
    """Applies expectations to a test's results, saves their files, and holds them for a report."""

    def __init__(self, item: pytest.Item, run: Run) -> None:
        self._item = item
        self._run = run
        self._chains = 0
        self._unsent: list[ResultFiles] = []
        self._unreported: list[Result] = []
        self._unfinished: dict[str, Result] = {}
        self._finished: set[str] = set()
        self._graph_checked: set[str] = set()

    @property
    def settings(self) -> Settings:
        """The settings that the command line asks for."""
        return self._run.settings

    def identify(self, module_name: str, target: str) -> Identity:
        """Name the next module that the test lowers. The second gets `#2`, and so on."""
        self._chains += 1
        return item_identity(self._item, "" if self._chains == 1 else f"#{self._chains}")

    def record(self, result: "Result", evidence: Evidence) -> "Result":
        """Hold a final result for the next report, and return it with its expectation."""
        from harness.results.expectations import apply_expectations

        if not self._run.certifying:
            result = apply_expectations(result, expectations_for(self._item.path.parent))
        result = self.record_retried(result, evidence)
        self._finished.add(result.id)
        self._unreported.append(result)
        return result

    def record_retried(self, result: "Result", evidence: Evidence) -> "Result":
        """Save an attempt's files, or queue them if the report is written on another machine.

        Returns:
            The result, with its command to repeat it and any folder of evidence.
        """
        result = result.model_copy(update={"repeat": self._repeat_command()})
        files = ResultFiles.of(result, evidence, self._run)
        if is_remote_worker(self._item.config):
            self._unsent.append(files)
            return result
        return files.deliver(result, self._run)

    def note_progress(self, unfinished: "Result") -> None:
        """Keep the result that stands if this module is never run."""
        self._unfinished[unfinished.id] = unfinished

    def note_declaration(self, target: str, read: Callable[[], "Declaration"]) -> None:
        """Keep the first declaration of each target with its records, if the run has a report."""
        if self._run.report is not None and target not in self._run.declared:
            from harness.results.cannot_execute import obstacles

            recorded = {"cannot_execute": obstacles(obstacle_records(), target, toolchain())}
            self._run.declared[target] = read().model_copy(update=recorded).model_dump_json()

    def note_graph_check(self, result_id: str) -> None:
        """Note that the test looked at this module's graph."""
        self._graph_checked.add(result_id)

    def idle_chain(self) -> "Result | None":
        """Return the result of a module with no verdict and no checked graph, if there is one."""
        busy = self._finished | self._graph_checked
        return next((result for key, result in self._unfinished.items() if key not in busy), None)

    def take_results(self, *, test_is_over: bool) -> list["Result"]:
        """Hand over the new results and, if the test is over, those of modules never run."""
        results, self._unreported = self._unreported, []
        if test_is_over and not suite_case(self._item):
            results += [
                result for result in self._unfinished.values() if result.id not in self._finished
            ]
        return results

    def take_files(self) -> list[ResultFiles]:
        """Hand over the queued files. Only a worker on another machine has any."""
        unsent, self._unsent = self._unsent, []
        return unsent

    def _repeat_command(self) -> str:
        config, given = self._item.config, self._run.given
        here = config.invocation_params.dir
        path = self._item.path
        location = path.relative_to(here) if path.is_relative_to(here) else path
        test = f"{location}::{self._item.nodeid.partition('::')[2]}"
        words = ["pytest", test]
        # Only `etconform run` has no configuration file. It takes these ids from any folder.
        if str(config.inipath) == os.devnull:
            root = config.rootpath
            installed = path.is_relative_to(root.parent if in_site_packages(str(root)) else root)
            words = ["etconform", "run", self._item.nodeid if installed else test]
        if Path(sys.prefix) == here / ".venv" and (here / "run").is_file():
            words.insert(0, "./run")
        words.append(f"--seed={self.settings.seed}")
        if self._run.tier != DEFAULT_TIER:
            words.append(f"--tier={self._run.tier}")
        if (case := suite_case(self._item)) and given["devices"]:
            from harness.interfaces.registry import load_target, pick_devices

            devices = pick_devices(load_target(case[1], self.settings.lab), given["devices"])
            words += [f"--target={case[1]}", *(f"--device={device.name}" for device in devices)]
        else:
            words += [f"--device={name}" for name in given["devices"]]
        words += [f"--{name}={given[name]}" for name in ("lab", "deadline") if name in given]
        return shlex.join(words)
