"""Opens a conformance run: checks its files before any case, and names versions and devices."""

from collections import defaultdict

import pytest

from harness.core.errors import UsageError
from harness.core.toolchain import describe_toolchain
from harness.interfaces.registry import load_target, pick_devices
from harness.plugin.options import RUN, runs_cases_here
from harness.plugin.recorder import expectations_for, obstacle_records


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Load the targets and the suites' TOML, so that a bad file stops the run before any case."""
    config = session.config
    run = config.stash[RUN]
    try:
        for name in run.targets:
            load_target(name, run.settings.lab)
        for argument in () if run.certifying else config.args:
            path = config.invocation_params.dir / argument.partition("::")[0]
            expectations_for(path.parent if path.is_file() else path)
        if run.report is not None:
            obstacle_records()
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_report_header(config: pytest.Config) -> list[str]:
    """Return lines that give the toolchain, the tier, the seed and each device's state."""
    run = config.stash[RUN]
    served = defaultdict(list)
    for name in run.targets if runs_cases_here(config) else ():
        target = load_target(name, run.settings.lab)
        for device in pick_devices(target, run.settings.devices):
            absent = target.missing_compiler() or device.missing()
            state = f"NOT READY: {absent}" if absent else device.describe()
            served[device.name if absent else device.recorded_name, state].append(name)
    return [
        describe_toolchain(),
        f"tier: {run.tier}, seed: {run.settings.seed}"
        + (", shard: {}/{}".format(*run.shard) if run.shard else ""),
        *(
            f"device {name} ({', '.join(targets)}): {state}"
            for (name, state), targets in served.items()
        ),
    ]
