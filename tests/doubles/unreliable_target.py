"""A vendor's target whose rig fails as the test asks. No real one does that on demand."""

import os
import signal
from pathlib import Path

from harness.core.verdicts import Failure, Verdict
from harness.interfaces.target import Target
from harness.targets.devices.host import Host


class Unreliable(Host):
    name = "unreliable"

    def run(self, job):
        """What happens is chosen by the length of the first input."""
        length = job.input_sets[0][0].spec.shape[0]
        attempts = Path(f"attempts-{length}")
        with attempts.open("a") as file:
            file.write("x")
        if length == 101 or (length == 102 and attempts.read_text() == "x"):
            raise Failure(Verdict.INFRA_ERROR, "The cable is loose", "the rig's log")
        if length == 103:
            os.kill(os.getpid(), signal.SIGKILL)
        execution = super().run(job)
        return type(execution)(execution.output_sets[::-1]) if length == 104 else execution


def target(lab):
    from harness.interfaces.backend import Backend

    return Target("vendor", Backend, [Unreliable()])
