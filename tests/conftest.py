import contextlib

import pytest

from harness.results.recording import Recorder, recording

SCOPE = pytest.StashKey()


def pytest_pycollect_makemodule():
    """Not at the top, since pytest often loads this file for a run of the suites too."""
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most verdicts here are provoked, and do not belong in the run's own summary."""
    item.stash[SCOPE] = contextlib.ExitStack()
    item.stash[SCOPE].enter_context(recording(Recorder()))


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item):
    item.stash.get(SCOPE, contextlib.ExitStack()).close()


@pytest.fixture(autouse=True)
def no_lab_from_the_environment(monkeypatch):
    firmware = (f"FIRMWARE_U{number}" for number in (55, 65, 85))
    for name in ("LAB", "DEADLINE", *firmware, "CHIPSET", "BOARD_RUNNER"):
        monkeypatch.delenv(f"ETCONFORM_{name}", raising=False)
    for name in ("EXECUTORCH_ROOT", "ADB_SERVER_SOCKET"):
        monkeypatch.delenv(name, raising=False)
    for name in ("PORT", "ADDRESS"):
        monkeypatch.delenv(f"ANDROID_ADB_SERVER_{name}", raising=False)


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """An empty lowering cache, beside the runner that is built already."""
    from harness.core.cache import cache_folder
    from harness.targets.runner.build import runner_path

    runner_path()
    for kept in cache_folder().iterdir():
        if kept.name != "lowering":
            (tmp_path / kept.name).symlink_to(kept)
    monkeypatch.setenv("ETCONFORM_CACHE", str(tmp_path))
    return tmp_path / "lowering"
