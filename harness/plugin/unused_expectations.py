"""On a full collection, an expectation that covers no test is an error."""

from collections import defaultdict
from pathlib import Path

import pytest

from harness.core.settings import TIERS
from harness.plugin.options import RUN
from harness.plugin.recorder import expectations_for, item_identity
from harness.plugin.selection import suite_case

_NARROWING_OPTIONS = ("ignore", "ignore_glob", "lf")


# Before -k takes any away.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Report each `suite` or `case` pattern that fits no collected test."""
    run = config.stash[RUN]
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
        if any(folder.resolve().is_relative_to(given) for given in folders):
            _report_unused(config, folder, tests)


def _report_unused(
    config: pytest.Config, folder: Path, tests: list[tuple[str, str, str | None]]
) -> None:
    for expectation in expectations_for(folder):
        # A lone suite that fits nothing shows in each of its cases.
        for key in ("suite", "case") if len(expectation.suite) > 1 else ("case",):
            for pattern in getattr(expectation, key):
                alone = expectation.model_copy(update={key: (pattern,)})
                if any(alone.names(*test) for test in tests):
                    continue
                cases = ", ".join(f"'{case}'" for case in alone.case)
                message = (
                    f"No test has the case {cases} in {', '.join(alone.suite)} on "
                    f"{', '.join(alone.target)}. Correct or remove the expectation: {alone.reason}"
                )
                name = f"{folder.name}/expectations"
                config.hook.pytest_collectreport(
                    report=pytest.CollectReport(name, "failed", message, [])
                )
