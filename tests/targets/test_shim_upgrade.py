"""A shim that an earlier release wrote names a module that has since moved."""

import shlex
import sys

from fvp.corstone import discovery
from fvp.corstone.boards import CORSTONE_320
from harness.cli import main
from harness.interfaces.registry import load_target

# As released, but with -I -S, so that a checkout on the path does not supply `targets`.
LAUNCHER = f"""#!/bin/sh
# Written by etconform fvp-shim.
unset PYTHONHOME
exec {shlex.quote(sys.executable)} -I -S -m targets.shim u85 "$@"
"""
PLACEHOLDER = "# A placeholder, written by etconform fvp-shim. It is never executed.\n"


def test_a_released_shim_asks_to_be_written_again_and_can_be(tmp_path, monkeypatch):
    launcher = tmp_path / "bin" / CORSTONE_320.binary
    firmware = CORSTONE_320.firmware_folder(tmp_path, portable_ops=True) / "arm_executor_runner"
    for path, content in ((launcher, LAUNCHER), (firmware, PLACEHOLDER)):
        path.parent.mkdir(parents=True)
        path.write_text(content)
    launcher.chmod(0o755)
    monkeypatch.setenv("PATH", str(launcher.parent), prepend=":")
    monkeypatch.setenv("EXECUTORCH_ROOT", str(tmp_path))
    device = load_target("u85", None).devices[0]
    assert f"`etconform fvp-shim {tmp_path}`" in device.missing()

    assert main(["fvp-shim", str(tmp_path)]) == 0
    discovery.identify.cache_clear()
    assert (device.missing(), device.recorded_name) == (None, "shim")
