"""Loaded by `etconform certify`. It narrows the run to the newest must-pass list."""

import pytest

from harness.certification.must_pass import newest
from harness.plugin.options import RUN


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the option by which `certify` names a profile."""
    parser.addoption("--certify-profile", metavar="NAME")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Keep only the listed cases. Raises pytest.UsageError if one of them was not collected."""
    run = config.stash[RUN]
    (target,) = run.named_targets
    listed = newest(target, run.tier, config.getoption("certify_profile")).cases
    if absent := listed.keys() - {item.nodeid for item in items}:
        raise pytest.UsageError(
            f"The suites lack {len(absent)} listed cases, such as {min(absent)}. "
            "Install etconform again"
        )
    items[:] = [item for item in items if item.nodeid in listed]
