"""The pytest plugin.

pytest loads it for every project in the environment, so it imports nothing heavy and does nothing
until a test uses the harness or the command line holds one of its options.
"""

import pytest

from harness.core.errors import UsageError
from harness.plugin import options
from harness.plugin.outcomes import Outcomes
from harness.plugin.remote import RemoteWorkers
from harness.plugin.report import Report
from harness.plugin.selection import Selection
from harness.plugin.sharding import Sharding
from harness.plugin.unused_expectations import Orphans
from harness.plugin.worker_channel import WorkerChannel

HEADER_PLUGIN = "harness.plugin.header"


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """Starts again if the value of one of our options could be taken for the tests' location.

    pytest, and each xdist worker, picks its root folder before it knows any plugin's options.
    """
    given = list(config.invocation_params.args)
    joined = options.join_paths(config, given)
    if joined == given or hasattr(config, "workerinput"):
        return None
    return int(pytest.main(joined, list(config.invocation_params.plugins or ())))


def pytest_configure(config: pytest.Config) -> None:
    try:
        run = options.read(config)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    config.stash[options.RUN] = run
    config.pluginmanager.register(Selection(run), "etconform-selection")
    config.pluginmanager.register(Orphans(run), "etconform-orphans")
    config.pluginmanager.register(Outcomes(run), "etconform-outcomes")
    config.pluginmanager.register(Sharding(run), "etconform-sharding")
    channel = WorkerChannel(config, run)
    config.pluginmanager.register(channel, "etconform-channel")
    if options.any_given(config):
        config.pluginmanager.import_plugin(HEADER_PLUGIN)
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Report(config, run, channel), "etconform-report")
        if config.pluginmanager.has_plugin(HEADER_PLUGIN) and config.getoption("tx", None):
            config.pluginmanager.register(RemoteWorkers(config, run), "etconform-remote")
