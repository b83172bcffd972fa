"""Crosses a suite's cases with the targets, and marks what may be retried."""

import dataclasses
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType

import pytest

from harness.core.errors import UsageError
from harness.core.settings import RETRIES, TIERS
from harness.plugin.options import RUN

SUITE_MARK = "etconform_suite"


def pytest_configure(config: pytest.Config) -> None:
    """Declare the mark that `harness.suite` puts on its tests."""
    config.addinivalue_line("markers", f"{SUITE_MARK}: a test made by harness.suite")


def pytest_pycollect_makemodule(
    module_path: Path, parent: pytest.Collector
) -> pytest.Module | None:
    """Give a vendor's installed suite ids that start with its package's name.

    Installed, the root of a run is `harness` itself, so that our ids are as in a checkout. pytest
    would name the suites of the packages beside it by their bare files.
    """
    root = parent.config.rootpath
    is_beside = module_path.is_relative_to(root.parent) and not module_path.is_relative_to(root)
    if root != Path(__file__).parents[1].resolve() or not is_beside:
        return None
    name = module_path.relative_to(root.parent).as_posix()
    return pytest.Module.from_parent(parent, path=module_path, nodeid=name)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Make a test for each of a suite's cases in the tier, on each target that it names.

    A suite whose mark gives a `tier` has no case below it, and is listed only from that tier on.
    """
    mark = metafunc.definition.get_closest_marker(SUITE_MARK)
    if mark is None:
        return
    from harness.interfaces.registry import load_target

    run = metafunc.config.stash[RUN]
    tiers = TIERS[: TIERS.index(run.tier) + 1]
    targets = [
        load_target(name, run.settings.lab)
        for name in run.targets
        if any(fnmatchcase(name, pattern) for pattern in mark.kwargs["targets"])
    ]
    if run.certifying:
        # A certification keeps what its list names, and a profile takes no note of variants.
        targets = [dataclasses.replace(target, is_variant=False) for target in targets]
    try:
        cases = list(mark.kwargs["cases"]) if mark.kwargs.get("tier", TIERS[0]) in tiers else []
    except UsageError as error:
        raise pytest.Collector.CollectError(str(error)) from None
    pairs = [(case, own.name) for case in cases for own in targets if case._tier_on(own) in tiers]
    ids = [f"{case.id}-{target}" for case, target in pairs]
    metafunc.parametrize(("case", "target"), pairs, ids=ids)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Drop the placeholders of empty suites, and let a test be retried if its worker dies."""
    # For a suite with no case in this tier, pytest makes one item to skip.
    items[:] = [
        item for item in items if not item.get_closest_marker(SUITE_MARK) or suite_case(item)
    ]
    if not config.pluginmanager.hasplugin("rerunfailures") or config.getoption("usepdb", False):
        return
    modules = {getattr(item, "module", None) for item in items}
    users = {module for module in modules if module is not None and _uses_harness(module)}
    # The engine retries an infra_error, but cannot if its own process dies. No error matches
    # this pattern, so pytest retries only a test whose worker died.
    retry = pytest.mark.flaky(reruns=RETRIES, only_rerun=["(?!)"])
    for item in items:
        if suite_case(item) or getattr(item, "module", None) in users:
            item.add_marker(retry, append=False)


def suite_case(item: pytest.Item) -> tuple[str, str] | None:
    """Return the case's id and the target of a test made by `harness.suite`, or else None."""
    if item.get_closest_marker(SUITE_MARK) is None:
        return None
    given = getattr(item, "callspec").params  # noqa: B009 - only parametrized items have it
    return (given["case"].id, given["target"]) if isinstance(given["target"], str) else None


def _uses_harness(module: ModuleType) -> bool:
    tester = sys.modules.get("harness.testing.tester")
    ours = [sys.modules.get("harness"), *([tester, tester.Tester, tester.check] if tester else [])]
    wanted = set(map(id, filter(None, ours)))
    return any(id(value) in wanted for value in vars(module).values())
