"""The Ethos-U emulator as a device."""

from harness.target import DeviceKind, Execution, Job
from targets.devices.host import Host, run_with_delegate


class Emulator(Host):
    name = "emulator"

    @property
    def kind(self) -> DeviceKind:
        return DeviceKind.EMULATED

    def describe(self) -> str:
        return "etconform's Ethos-U emulator; not Arm's model, and no evidence about hardware"

    def run(self, job: Job) -> Execution:
        from targets.devices.ethosu_delegate import EmulatedNpu

        return run_with_delegate(job, "The emulator", lambda: EmulatedNpu(job.seed))
