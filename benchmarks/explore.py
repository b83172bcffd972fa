"""How many cases and CPU-seconds `etconform explore` needs to find Vela's padding defect.

    ./run python benchmarks/explore.py TARGET SEED...

Linux only. The time is that of the command and all its children, from its start until the failure
has been cut down and reported.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_MINUTES = 10
_FOUND = re.compile(
    r"Case (\d+) is new: (conv\dd with .*padding.*): mismatch: wrong values from the device"
)


def cpu_seconds(pid: int) -> float:
    """Of a process, the children that it has reaped, and those that still live."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for each in tasks for child in each.read_text().split()]
    except OSError:
        return 0
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own + sum(map(cpu_seconds, children))


def measure(target: str, seed: str) -> str:
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as out:
        command = [str(Path(sys.executable).with_name("etconform")), "explore", "--no-expectations"]
        command += ["--target", target, "--seed", seed, "--minutes", str(_MINUTES), "--out", out]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout is not None
            for line in process.stdout:
                if found := _FOUND.match(line):
                    spent = f"{cpu_seconds(process.pid):.0f} CPU-seconds"
                    process.send_signal(signal.SIGINT)
                    process.communicate()
                    return (
                        f"case {found[1]}, {spent}, {time.monotonic() - started:.0f} s: {found[2]}"
                    )
    return f"not found in {_MINUTES} minutes"


if __name__ == "__main__":
    for each_seed in sys.argv[2:]:
        print(f"{sys.argv[1]}, seed {each_seed}: {measure(sys.argv[1], each_seed)}", flush=True)
