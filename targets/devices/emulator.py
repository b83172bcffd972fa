"""The Ethos-U emulator as a device."""

from harness.interfaces.device import DeviceKind, Execution, Job
from harness.targets.devices.delegate_worker import DelegateWorker
from harness.targets.devices.host import Host
from harness.targets.runner.client import DelegateHandler

_child = DelegateWorker("The emulator", "fvp")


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
        return _child.run(job, npus)
