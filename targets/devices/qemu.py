"""Arm's prebuilt Corstone-300 firmware on QEMU, with our emulator as the NPU, as a device."""

import contextlib
import dataclasses
import functools
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path

from fvp.corstone import prebuilt, qemu
from fvp.corstone.boards import CORSTONE_300
from fvp.process import run_process
from harness.core.isolation import Worker
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Device, DeviceKind, DeviceMemory, Execution, Job
from harness.targets.devices.firmware import run_on_firmware
from harness.targets.devices.self_test import run_small_program
from harness.targets.runner.build import file_sha256

logger = logging.getLogger(__name__)

_VERSION_DEADLINE = 60.0


class Qemu(Device):
    """Runs programs for the CPU or an Ethos-U55 on an emulated Cortex-M55, under real firmware."""

    name = "qemu"
    on_request = True

    @property
    def kind(self) -> DeviceKind:
        """Return `emulated`."""
        return DeviceKind.EMULATED

    @property
    def identity(self) -> Mapping[str, str]:
        """Return QEMU's version and the firmware's hash."""
        binary, image = _parts()
        if binary is None or image is None:
            return {}
        return {"simulator": _version(binary), "runner_sha256": file_sha256(image.path)}

    @property
    def memory(self) -> DeviceMemory:
        """Return the Corstone-300's SRAM and the firmware's pools."""
        _, image = _parts()
        pools = {} if image is None else dataclasses.asdict(image.pools)
        return DeviceMemory(CORSTONE_300.sram_bytes, **pools)

    def missing(self) -> str | None:
        """Return which of QEMU and the firmware is absent, with the remedy, or None."""
        binary, image = _parts()
        absent = []
        if binary is None:
            absent.append(
                f"{qemu.BINARY} is not on PATH. Install QEMU 7.2 or later, "
                f"as with `apt-get install {qemu.BINARY}`"
            )
        if image is None:
            absent.append(f"Arm's prebuilt firmware is not installed. Run {prebuilt.INSTALL}")
        return ". ".join(absent) or None

    def self_test(self) -> str | None:
        """Run a small program that uses the NPU, and return what failed, or None."""
        return run_small_program(self, "ethos-u55-128")

    def describe(self) -> str:
        """Return a line that says which parts are Arm's and which is ours."""
        return (
            f"Arm's Corstone-300 firmware from {prebuilt.PACKAGE} {prebuilt.VERSION}, on "
            f"{self.identity['simulator']}, with etconform's emulator as the NPU"
        )

    def run(self, job: Job) -> Execution:
        """Boot the firmware once for each input set of `job`. Raises Failure."""
        binary, image = _parts()
        assert binary is not None and image is not None
        logger.info("Starting %s for each of %d input sets", binary, len(job.input_sets))
        # Imported before the fork, so that each job's child does not import it again.
        import fvp.ethosu  # noqa: F401

        with contextlib.closing(Worker("The emulator", None, keeps_files=False)) as worker:

            def execute(payload: bytes, constants: bytes, scratch: bytes) -> bytes:
                action = functools.partial(_emulate, payload, constants, scratch)
                return worker.call(action, job.deadline)

            board = qemu.QemuBoard(binary, image, execute, job.seed)
            return run_on_firmware(job, board.run, prebuilt=True)


def _parts() -> tuple[Path | None, prebuilt.Image | None]:
    found = shutil.which(qemu.BINARY)
    return Path(found).absolute() if found else None, prebuilt.find_image(CORSTONE_300)


@functools.cache
def _version(binary: Path) -> str:
    return run_process([binary, "--version"], _VERSION_DEADLINE).output.partition("\n")[0]


def _emulate(payload: bytes, constants: bytes, scratch: bytes, state: None) -> bytes:
    """Execute one command stream, and return the scratch that it leaves. Raises Failure."""
    from fvp.ethosu import EmulatorError, NotModelledError, execute

    memory = bytearray(scratch)
    try:
        execute(payload, {0: constants, 1: memory})
    except NotModelledError as error:
        raise Failure(Verdict.INFRA_ERROR, f"Beyond the emulator: {error}") from None
    except EmulatorError as error:
        raise Failure(Verdict.RUNTIME_ERROR, f"Faulty command stream: {error}") from None
    return bytes(memory)
