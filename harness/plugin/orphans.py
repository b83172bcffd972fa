"""On a full collection, an expectation that covers no test is an error."""

from collections import defaultdict
from pathlib import Path

import pytest

from harness.plugin.options import Run
from harness.plugin.recorder import expectations_for, item_identity
from harness.plugin.selection import suite_case
from harness.settings import TIERS

_NARROWING_OPTIONS = ("ignore", "ignore_glob", "lf")


class Orphans:
    def __init__(self, run: Run) -> None:
        self._run = run

    # Before -k takes any away.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        run = self._run
        if run.tier != TIERS[-1] or run.named_targets or run.given["devices"]:
            return
        if any(config.getoption(name, None) for name in _NARROWING_OPTIONS):
            return
        folders = [(config.invocation_params.dir / word).resolve() for word in config.args]
        collected: dict[Path, list[tuple[str, str, str | None]]] = defaultdict(list)
        for item in items:
            identity, case = item_identity(item), suite_case(item)
            collected[item.path.parent].append((identity.suite, identity.case, case and case[1]))
        for folder, tests in collected.items():
            if any(folder.resolve().is_relative_to(each) for each in folders):
                _report_orphans(config, folder, tests)


def _report_orphans(
    config: pytest.Config, folder: Path, tests: list[tuple[str, str, str | None]]
) -> None:
    for expectation in expectations_for(folder):
        for pattern in expectation.case:
            alone = expectation.model_copy(update={"case": (pattern,)})
            if any(alone.names(*test) for test in tests):
                continue
            message = (
                f"No test has the case '{pattern}' in {', '.join(expectation.suite)} on "
                f"{', '.join(expectation.target)}. Correct or remove the expectation: "
                f"{expectation.reason}"
            )
            report = pytest.CollectReport(f"{folder.name}/expectations", "failed", message, [])
            config.hook.pytest_collectreport(report=report)
