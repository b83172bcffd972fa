"""Some suites import ExecuTorch themselves, which must be as quiet as when the harness does."""

from collections.abc import Generator

import pytest

from harness.heavy_imports import heavy_imports


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    with heavy_imports():
        return (yield)
