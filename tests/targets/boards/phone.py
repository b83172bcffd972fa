"""A stand-in Android board. It really runs what it is sent, with Android's mksh and toybox."""

import os
import random
import shutil
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from tests.servers import require
from tests.support import run, script
from tests.targets.boards.adbd import Adbd
from tests.targets.boards.rig import wait_until

_ANDROID_TMP = "/data/local/tmp"
_TOOLS = "cat chmod cut find grep head mkdir mv printf rm sha256sum sleep tail touch tr uname wc"
# What tells each step's command from the others.
_STEPS = {"identify": "uname", "prepare": "mkdir -p", "install": "chmod", "run": "sh run.sh"}


@dataclass
class Fault:
    step: str
    kind: str
    # Picks the file, and the place in it.
    random: random.Random
    fired: bool = False


def install_tools(folder, toolbox, shell):
    folder.mkdir(parents=True)
    for name in _TOOLS.split():
        (folder / name).symlink_to(toolbox)
    (folder / "sh").symlink_to(shell)


def getprop(folder, soc):
    properties = {
        "ro.soc.model": soc,
        "ro.product.model": "Stand-in",
        "ro.build.version.release": "15",
    }
    cases = "".join(f"{name}) echo {value};; " for name, value in properties.items())
    script(folder / "getprop", f"case $1 in {cases}*) echo;; esac")


class Phone:
    def __init__(self, folder, soc="s5e9955", **options):
        self.tmp, self.bin = folder / "tmp", folder / "bin"
        self.tmp.mkdir(parents=True)
        install_tools(self.bin, require("toybox", "toybox"), require("mksh", "mksh"))
        getprop(self.bin, soc)
        self.adbd = Adbd(self, **options)
        self.serial = self.adbd.serial
        self.fault = None
        # Called with each step's name, before the step.
        self.watch = lambda step: None
        self.stored = []
        self._released = threading.Event()
        self._last_record, self._last_outputs = b"", {}
        run("adb", "connect", self.serial)

    def close(self):
        self._released.set()
        run("adb", "disconnect", self.serial)
        self.adbd.close()

    def wait_until_attached(self):
        wait_until(lambda: self.adbd.is_linked and "device" in self._state())

    def _state(self):
        return run("adb", "-s", self.serial, "get-state").stdout

    def attempts(self):
        return list(self.tmp.rglob("etconform-attempt-*"))

    def local(self, path):
        local = Path(path.replace(_ANDROID_TMP, str(self.tmp)))
        assert local.is_relative_to(self.tmp)
        return local

    def shell(self, line):
        step = next((step for step, word in _STEPS.items() if word in line), "clean")
        kind = self._strike(step)
        if kind == "stale":
            for name, data in self._last_outputs.items():
                (self.attempts()[0] / name).parent.mkdir(parents=True, exist_ok=True)
                (self.attempts()[0] / name).write_bytes(data)
            # The worst case: the transport's own mark is right, and only the record is old.
            line = line.replace("sh run.sh", "true")
        limit = {"full": "ulimit -f 0; ", "nearly full": "ulimit -f 1; "}.get(kind, "")
        finished = subprocess.run(
            [self.bin / "sh", "-c", limit + line.replace(_ANDROID_TMP, str(self.tmp))],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self.tmp,
            env={"PATH": str(self.bin), "FAULT": "wrong" if self._swaps() else kind or ""},
            start_new_session=True,
            # Python ignores SIGXFSZ. Left so, a write beyond the limit fails as on a full disk.
            restore_signals=False,
            timeout=300,
        )
        output = finished.stdout
        if step == "run" and self.fault is None:
            self._last_record = output
        if kind == "stale":
            output = self._last_record + output
        if kind == "cut":
            output = output[: self.fault.random.randrange(output.rindex(b"="))]
        if kind == "drop after":
            raise ConnectionResetError
        return finished.returncode, output

    def store(self, path, data):
        step = "upload runner" if "/runner/" in path else "upload"
        kind = self._strike(step, self._is_the_file(path))
        self.stored.append(os.path.basename(path))  # noqa: PTH119 - a path on the board
        if kind == "full":
            return b"No space left on device"
        if kind != "lost":
            self.local(path).parent.mkdir(parents=True, exist_ok=True)
            self.local(path).write_bytes(self._damaged(data, kind))
        return None

    def fetch(self, path):
        kind = self._strike("download", self._is_the_file(path))
        name, data = path[path.index("out/") :], self.local(path).read_bytes()
        if self._swaps():
            return self._last_outputs[name]
        if self.fault is None:
            self._last_outputs[name] = data
        return self._damaged(data, kind)

    def _swaps(self):
        """This run's outputs are wrong, and an earlier run's right ones are sent in their place."""
        return self.fault is not None and self.fault.kind == "swapped"

    def _is_the_file(self, path):
        last = path.endswith(("run.sh", "_runner", ".json"))
        return last or self.fault is None or self.fault.random.random() < 0.4

    def _damaged(self, data, kind):
        if kind not in ("cut", "changed"):
            return data
        place = self.fault.random.randrange(len(data))
        rest = bytes([data[place] ^ 1]) + data[place + 1 :] if kind == "changed" else b""
        return data[:place] + rest

    def _strike(self, step, now=True):
        """Acts out the faults that all steps share. Returns the kind of any other."""
        self.watch(step)
        fault = self.fault
        if fault is None or fault.fired or fault.step != step or not now:
            return None
        fault.fired = True
        if fault.kind == "reboot":
            for entry in self.tmp.iterdir():
                shutil.rmtree(entry)
        if fault.kind in ("reboot", "unplug"):
            self.adbd.unplug()
        if fault.kind == "hang":
            self._released.wait(300)
        if fault.kind in ("reboot", "unplug", "hang", "drop"):
            raise ConnectionResetError
        return fault.kind
