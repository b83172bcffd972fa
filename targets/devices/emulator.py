"""The Ethos-U emulator as a device."""

import functools
import threading

from harness.core.isolation import Worker
from harness.core.namespaces import Namespaces
from harness.interfaces.device import DeviceKind, Execution, Job
from harness.targets.devices.host import Host, run_with_worker
from harness.targets.runner.client import DelegateHandler

# Forking beside torch takes longer than emulating a small case, so each thread keeps its child.
_local = threading.local()


class Emulator(Host):
    """Runs a program on this machine, with the emulator in a child process for its delegates."""

    name = "emulator"

    @property
    def kind(self) -> DeviceKind:
        """Return `emulated`."""
        return DeviceKind.EMULATED

    def describe(self) -> str:
        """Return a line that tells the emulator from Arm's model and from hardware."""
        return "etconform's Ethos-U emulator; not Arm's model, and no evidence about hardware"

    def run(self, job: Job) -> Execution:
        """Run `job`, with a new emulated NPU for each scenario. Raises Failure."""
        from harness.targets.devices.ethosu_delegate import EmulatedNpu

        npus: list[DelegateHandler] = []
        for number in range(len(job.input_sets)):
            continues = npus and job.calls and job.calls[number].continues
            npus.append(npus[-1] if continues else EmulatedNpu(job.seed))
        worker = _shared_worker()
        try:
            worker.call(functools.partial(_replace, npus), job.deadline)
            return run_with_worker(job, worker)
        except BaseException:
            worker.close()
            raise


def _shared_worker() -> Worker[list[DelegateHandler]]:
    worker: Worker[list[DelegateHandler]] | None = getattr(_local, "worker", None)
    if worker is None or not _local.code.still_hold() or not worker.alive:
        _local.code = Namespaces(
            lambda name: f"{name}.".startswith(("fvp.", "harness.targets.devices."))
        )
        worker = _local.worker = Worker("The emulator", [], keeps_files=False)
    worker.forget_log()
    return worker


def _replace(npus: list[DelegateHandler], held: list[DelegateHandler]) -> None:
    held[:] = npus
