import contextlib
import itertools

import pytest

from harness.targets.boards import member, pool, survey
from tests import servers
from tests.targets.boards.phone import Phone
from tests.targets.boards.rig import small_runner


@pytest.fixture(autouse=True)
def a_pool_with_no_past(tmp_path, monkeypatch):
    monkeypatch.setenv("ETCONFORM_LOCKS", str(tmp_path / "locks"))
    for remembered in (pool._failed_lately, pool._failed_here, member._known_serials):
        remembered.clear()
    survey._probe.cache_clear()
    survey._try_runner.cache_clear()


@pytest.fixture(scope="session")
def runner(tmp_path_factory):
    return small_runner(tmp_path_factory.mktemp("runner"))


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with servers.sshd(tmp_path_factory.mktemp("sshd")) as started:
        yield started


@pytest.fixture(scope="session")
def adb_server(tmp_path_factory):
    with servers.adb_server(tmp_path_factory.mktemp("adb")) as variables:
        yield variables


@pytest.fixture
def plug_in(adb_server, no_lab_from_the_environment, tmp_path, monkeypatch):
    """Attaches a stand-in board to the private adb server."""
    for name, value in adb_server.items():
        monkeypatch.setenv(name, value)
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def attach(**options):
            phone = Phone(tmp_path / f"phone{next(numbers)}", **options)
            return stack.enter_context(contextlib.closing(phone))

        yield attach
