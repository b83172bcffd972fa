"""The pytest plugin: it selects cases, collects their results from every worker, and reports them.

pytest loads it for every project in the environment, so it imports nothing heavy and does nothing
until a test uses the harness or the command line holds one of its options.
"""

import pytest

from harness.core.errors import UsageError
from harness.plugin import options, selection, unused_expectations
from harness.plugin.live_log import LiveLog
from harness.plugin.outcomes import Outcomes
from harness.plugin.remote import RemoteWorkers
from harness.plugin.report import Report
from harness.plugin.sharding import Sharding
from harness.plugin.worker_channel import WorkerChannel

HEADER_PLUGIN = "harness.plugin.header"


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """Start pytest again if the value of one of our options could be taken for the tests' location.

    pytest, and each xdist worker, picks its root folder before it knows any plugin's options.
    """
    given = list(config.invocation_params.args)
    joined = options.join_paths(config, given)
    if joined == given or hasattr(config, "workerinput"):
        return None
    return int(pytest.main(joined, list(config.invocation_params.plugins or ())))


def pytest_configure(config: pytest.Config) -> None:
    """Read the options, and register the parts of the plugin that this process needs."""
    if config.getoption("verbose", 0) > 0:
        config.pluginmanager.register(LiveLog(config), "etconform-live-log")
    try:
        run = options.read(config)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    config.stash[options.RUN] = run
    config.pluginmanager.register(selection, "etconform-selection")
    config.pluginmanager.register(unused_expectations, "etconform-unused-expectations")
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
