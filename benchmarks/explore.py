"""How many cases and CPU-seconds `etconform explore` needs to find Vela's padding defect.

    ./run python benchmarks/explore.py TARGET SEED...

Linux only. The time is that of the command and all its children, from its start until the failure
has been cut down and reported. The failing models are left in findings/.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

_CPU_SECONDS = 600
_FOUND = re.compile(r"new: conv.d with .*padding.*: mismatch: wrong values from the device")


def cpu_seconds(pid: int) -> float:
    """Return the CPU time of a process, the children that it has reaped, and those that live."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for task in tasks for child in task.read_text().split()]
    except OSError:
        return 0
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own + sum(map(cpu_seconds, children))


def measure(target: str, seed: str) -> None:
    """Run `explore`, and print each new cause up to the padding defect."""
    command = [str(Path(sys.executable).with_name("etconform")), "explore", "--no-expectations"]
    # The limit is on CPU time, so that a busy machine gives the same figures.
    command += ["--target", target, "--seed", seed, "--minutes", "120"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        for line in process.stdout:
            spent = cpu_seconds(process.pid)
            if " is new: " in line or spent > _CPU_SECONDS:
                print(f"{target}, seed {seed}, {spent:.0f} CPU-seconds: {line}", end="", flush=True)
            if _FOUND.search(line) or spent > _CPU_SECONDS:
                break
        process.terminate()


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        measure(sys.argv[1], argument)
