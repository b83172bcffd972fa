"""Runs pytest on the suites that are installed: ours, and any under `etconform.suites`."""

import importlib.util
import itertools
import os
from collections import Counter
from collections.abc import Generator
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from harness.core.errors import UsageError
from harness.core.installed import built_in_suites
from harness.core.supported import require_supported_executorch
from harness.interfaces.registry import load_target, pick_devices
from harness.plugin.options import RUN, runs_cases_here

# These take a node id or an expression, which may look like a path.
_TAKE_NO_PATH = ("--deselect", "-k", "-m", "--report")


def run_pytest(argv: list[str]) -> int:
    """Run pytest with `argv`, on the installed suites unless it names tests. Return the status."""
    folders = suite_folders()
    # Rooted above the suites, test ids are the same as in a checkout.
    fixed = ["-c", os.devnull, f"--rootdir={folders[0].parent}", f"--confcutdir={folders[0]}"]
    fixed += ["--import-mode=importlib", "-p", "no:cacheprovider", "-p", "harness.plugin.header"]
    # pytest would rewrite every module of the wheel, and on each run where it cannot save them.
    fixed += ["--assert=plain"]
    pairs = itertools.pairwise(["", *argv])
    words = [word if before in _TAKE_NO_PATH else _located(word, folders) for before, word in pairs]
    defaults = list(map(str, folders))
    return int(
        pytest.main(
            [*fixed, *defaults, *words], [_InstalledSuitesPlugin(defaults, [*fixed, *words])]
        )
    )


def suite_folders() -> list[Path]:
    """List the installed suites' folders, ours first. Raises UsageError if one is absent."""
    added = sorted(point.value for point in entry_points(group="etconform.suites"))
    return [built_in_suites(), *map(_folder, dict.fromkeys(added))]


def _folder(package: str) -> Path:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        spec = None
    if spec is None or not spec.submodule_search_locations:
        raise UsageError(
            f"The suites '{package}' are registered, but no package has that name. "
            "Reinstall or remove the package that names them under etconform.suites"
        )
    return Path(next(iter(spec.submodule_search_locations)))


def _located(word: str, folders: list[Path]) -> str:
    """Make a test's id, such as suites/test_models.py::test_models, work from any folder."""
    option, equals, value = word.partition("=") if word.startswith("--ignore") else ("", "", word)
    path = value.partition("::")[0]
    if not path or os.path.exists(path):  # noqa: PTH110 - Path.exists raises for a long word
        return word
    for folder in folders:
        for parent in folder.parents:
            inside = f"{folder.relative_to(parent)}/"
            if f"{value}/".startswith(inside):
                return f"{option}{equals}{parent}/{value}"
    return word


class _InstalledSuitesPlugin:
    def __init__(self, defaults: list[str], without_defaults: list[str]) -> None:
        self._defaults = defaults
        self._without_defaults = without_defaults

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        parser.prog = "etconform run"

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int | None:
        """Start again without the suites if tests are named, which only pytest's parser knows."""
        if not self._defaults or not Counter(config.args) - Counter(self._defaults):
            return None
        self._defaults = []
        return int(pytest.main(self._without_defaults, [self]))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Generator[None, None, None]:
        try:
            require_supported_executorch()
            _require_a_device(session.config)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        yield


def _require_a_device(config: pytest.Config) -> None:
    """Refuse a run in which every case would be lowered, only to be skipped."""
    lowers_only = ("collectonly", "etconform_save-bundles")
    if not runs_cases_here(config) or any(
        getattr(config.option, name, None) for name in lowers_only
    ):
        return
    run = config.stash[RUN]
    remedies: Counter[str] = Counter()
    for name in run.targets:
        for device in pick_devices(load_target(name, run.settings.lab), run.settings.devices):
            if (absent := device.missing()) is None:
                return
            remedies[absent] += 1
    if remedies:
        raise UsageError(f"No device can run a program: {remedies.most_common(1)[0][0]}")
