"""Prepares xdist workers on other machines, where etconform and the tests are installed already.

Left alone, xdist would start them in an empty folder, with paths that only exist here.
"""

import dataclasses
import logging
import os
import shlex
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from harness.core.errors import UsageError
from harness.core.installed import built_in_suites
from harness.plugin.options import Run, require_what_was_named

logger = logging.getLogger(__name__)

_REMOTE = "etconform_remote"
_XDIST_DEFAULT_FOLDER = "pyexecnetcache"
# The worker may have to build the runner before it answers.
_ANSWER_DEADLINE = 900
_ASK = """
question = channel.receive()
try:
    from harness.plugin.remote import check_worker
except ImportError as error:
    channel.send({"problem": f"etconform cannot be imported: {error}. Name a Python that has it, "
                             "as in ssh=HOST//python=/opt/etconform/bin/python"})
else:
    channel.send(check_worker(**question))
"""
_SET_ARGUMENTS = "import os; os.environ['PYTEST_ADDOPTS'] = channel.receive()"
_SERVE_RETRIES = """
from pytest_rerunfailures import ServerStatusDB
server = ServerStatusDB()
channel.send({"sock_port": server.sock_port, "statusdb_token": getattr(server, "token", None)})
"""


def is_remote_worker(config: pytest.Config) -> bool:
    """Say whether this process is an xdist worker on another machine than the controller."""
    return bool(getattr(config, "workerinput", {}).get(_REMOTE))


class RemoteWorkers:
    """Checks each worker on another machine, and gives it arguments with its own paths."""

    def __init__(self, config: pytest.Config, run: Run) -> None:
        self._config = config
        self._run = run
        self._invocation = config.invocation_params
        # With --rsyncdir, xdist copies the tests and finds them itself.
        self._copies = bool(config.getoption("rsyncdir", None) or config.getini("rsyncdirs"))

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        """Turn a worker's failure to start into a usage error that gives the remedy."""
        from execnet import HostNotFound

        try:
            yield
        except (HostNotFound, EOFError, OSError) as error:
            raise pytest.UsageError(
                f"A worker did not start: {error}. "
                "Check that ssh reaches it without a prompt, and that its python= exists"
            ) from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        """Keep xdist from copying this machine's pytest into the worker's checkout."""
        if not self._copies:
            session: Any = self._config.pluginmanager.getplugin("dsession")
            session.nodemanager.roots = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        """Check a new worker on another machine, and send it pytest's arguments."""
        if gateway.spec.popen:
            return
        logger.info("Checking the worker %s", gateway.spec.ssh or gateway.id)
        root = self._check(gateway)
        logger.info("The worker %s is ready, in %s", gateway.spec.ssh or gateway.id, root)
        if not self._copies:
            # xdist refuses to pass on any argument that is a path here, so they go another way.
            channel = gateway.remote_exec(_SET_ARGUMENTS)
            channel.send(shlex.join(self._arguments(root)))
            channel.waitclose(_ANSWER_DEADLINE)
            self._config.invocation_params = dataclasses.replace(self._invocation, args=())

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell a worker whether it is remote, and if so start a server for its retries."""
        self._config.invocation_params = self._invocation
        node.workerinput[_REMOTE] = not node.gateway.spec.popen
        if node.workerinput[_REMOTE] and "sock_port" in node.workerinput:
            # pytest-rerunfailures looks for its server on the worker's own loopback, so it gets
            # one there. Otherwise the worker would die as it starts.
            channel = node.gateway.remote_exec(_SERVE_RETRIES)
            node.workerinput.update(channel.receive(_ANSWER_DEADLINE))
            channel.waitclose(_ANSWER_DEADLINE)

    def _check(self, gateway: Any) -> Path:
        """Refuse a worker that is not ready or differs from us. Return its root folder."""
        run, root = self._run, self._config.rootpath
        folder: str | None = str(root)
        if self._copies or gateway.spec.chdir != _XDIST_DEFAULT_FOLDER:
            folder = "."
        elif root == built_in_suites().parent:
            folder = None
        lab = run.given.get("lab")
        channel = gateway.remote_exec(_ASK)
        question = {
            "folder": folder,
            "targets": run.named_targets,
            "devices": run.settings.devices,
            "lab": lab and str(lab),
            "saves_bundles": run.bundles is not None,
        }
        channel.send(question)
        answer = channel.receive(_ANSWER_DEADLINE)
        channel.waitclose(_ANSWER_DEADLINE)
        problem = answer.get("problem") or _difference(_setup(run), answer["setup"])
        if problem:
            raise pytest.UsageError(f"The worker {gateway.spec.ssh or gateway.id}: {problem}")
        return Path(answer["root"])

    def _arguments(self, root: Path) -> list[str]:
        config, here = self._config, self._invocation.dir

        def moved(word: str) -> str:
            path = Path(os.path.normpath(here / word.partition("::")[0]))
            if path.is_relative_to(config.rootpath):
                path = root / path.relative_to(config.rootpath)
            return str(path) + "".join(word.partition("::")[1:])

        words = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *self._invocation.args]
        # A later option overrides an earlier one, so only the tests' paths have to be taken out.
        for test in config.getoption("file_or_dir"):
            if test in words:
                del words[len(words) - 1 - words[::-1].index(test)]
        words += [f"--rootdir={root}", f"--import-mode={config.getoption('importmode')}"]
        for name, key in (("confcutdir", "confcutdir"), ("config-file", "inifilename")):
            if path := config.getoption(key):
                words.append(f"--{name}={moved(path)}")
        if lab := self._run.given.get("lab"):
            words.append(f"--lab={lab}")
        return [*words, *map(moved, config.args)]


def check_worker(
    folder: str | None,
    targets: tuple[str, ...],
    devices: tuple[str, ...],
    lab: str | None,
    saves_bundles: bool,
) -> dict[str, Any]:
    """Check, on a worker, that the targets and devices are ready, and change to the tests' folder.

    Args:
        folder: pytest's root there, or None for the folder above the built-in suites.
        targets: Those that the command line names.
        devices: Likewise.
        lab: The lab file's path there.
        saves_bundles: Whether bundles are saved, so that an unnamed device need not be ready.

    Returns:
        A `problem` in words, or else the `root` folder and the `setup` to compare.
    """
    given = {"devices": devices} | ({"lab": Path(lab)} if lab else {})
    run = Run(targets, "", None, given, bundles=Path() if saves_bundles else None)
    root = built_in_suites().parent if folder is None else Path(folder).absolute()
    if not root.is_dir():
        return {"problem": f"it has no {folder}. Say where the tests are, with //chdir=FOLDER"}
    os.chdir(root)
    try:
        require_what_was_named(run)
        return {"root": str(root), "setup": _setup(run)}
    except UsageError as error:
        return {"problem": str(error)}


def _setup(run: Run) -> dict[str, str]:
    """Describe what has to be alike on every machine, for their results to make one run."""
    from harness.core.toolchain import toolchain
    from harness.interfaces.registry import load_target

    targets = (load_target(name, run.settings.lab) for name in run.targets)
    return toolchain() | {
        f"the target {target.name}": str(dict(target.settings)) for target in targets
    }


def _difference(here: dict[str, str], there: dict[str, str]) -> str | None:
    found = [
        f"{name} is {there.get(name, 'absent')} there and {here.get(name, 'absent')} here"
        for name in here | there
        if here.get(name) != there.get(name)
    ]
    return f"{'; '.join(found)}. Make them the same" if found else None
