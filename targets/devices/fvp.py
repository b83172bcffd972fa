"""Arm's Corstone FVP as a device. Written from its documentation; it has never met a real one."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from fvp.corstone import discovery
from fvp.corstone.boards import BOARDS, SHIM_MARK
from fvp.corstone.log import Fault
from fvp.corstone.simulator import SimulationError, Simulator
from harness.core.values import Value
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Device, DeviceKind, Execution, Job
from harness.targets.lab import FvpSettings, NpuConfig
from harness.targets.runner.build import file_sha256

logger = logging.getLogger(__name__)

VERDICTS = {
    Fault.CONFIG_MISMATCH: Verdict.INFRA_ERROR,
    Fault.HARD_FAULT: Verdict.CRASH,
    # Firmware has only the kernels and back ends that its build selected.
    Fault.MISSING_OPERATOR: Verdict.INFRA_ERROR,
    Fault.MISSING_BACKEND: Verdict.INFRA_ERROR,
    Fault.POOL_EXHAUSTED: Verdict.RUNTIME_ERROR,
    Fault.BAD_FILES: Verdict.INFRA_ERROR,
    Fault.REFUSED: Verdict.RUNTIME_ERROR,
    Fault.FAILED_CHECK: Verdict.CRASH,
    Fault.TIME_LIMIT: Verdict.TIMEOUT,
    Fault.INCOMPLETE: Verdict.INFRA_ERROR,
    Fault.BEYOND_FIRMWARE: Verdict.UNSUPPORTED,
}
# What ExecuTorch's setup_testing.sh builds its firmware for.
_TEST_FIRMWARE = {
    "u55": (128, "Shared_Sram"),
    "u65": (256, "Dedicated_Sram_384KB"),
    "u85": (128, "Dedicated_Sram_384KB"),
}


class Fvp(Device):
    """Runs programs for `npu` on the simulator that `settings` name, or else on one it finds."""

    name = "fvp"

    def __init__(self, npu: NpuConfig, settings: FvpSettings) -> None:
        self._npu = npu
        self._board = BOARDS[npu.family]
        self._fast = settings.fast
        self._binary = settings.binary or discovery.find_binary(self._board)
        self._variable = f"ETCONFORM_FIRMWARE_{npu.family.upper()}"
        named = os.environ.get(self._variable)
        self._firmware = settings.firmware or (
            Path(named).expanduser().absolute() if named else None
        )
        self._built_for = (settings.firmware_macs, settings.firmware_memory_mode)
        if self._firmware is None:
            self._firmware = discovery.find_test_firmware(self._board)
            if self._firmware is not None and not discovery.is_shim_file(self._firmware):
                self._built_for = _TEST_FIRMWARE[npu.family]
        if self._binary is not None:
            logger.info("Found the simulator %s, with firmware %s", self._binary, self._firmware)

    @property
    def kind(self) -> DeviceKind:
        """Return `simulated`, or `emulated` where the shim stands in for the FVP."""
        return DeviceKind.EMULATED if self._is_shim else DeviceKind.SIMULATED

    @property
    def recorded_name(self) -> str:
        """Return `fvp`, or `shim` where the shim stands in for the FVP."""
        return "shim" if self._is_shim else self.name

    @property
    def identity(self) -> Mapping[str, str]:
        """Return the simulator's version and the firmware's hash."""
        if self._binary is None or self._firmware is None or not self._firmware.is_file():
            return {}
        return {
            "simulator": discovery.identify(self._binary).text,
            "runner_sha256": file_sha256(self._firmware),
        }

    def missing(self) -> str | None:
        """Return what is wrong with the simulator or the firmware, with the remedy, or None."""
        table = f"[fvp.{self._npu.family}] of the lab file"
        if self._binary is None:
            return (
                f"{self._board.binary} is not on PATH. Install it with ExecuTorch's "
                f"examples/arm/setup.sh, or name it as `binary` in {table}"
            )
        if self._firmware is None:
            return (
                f"no firmware is named. {self._build_command()}, "
                f"and name it as `firmware` in {table} or in {self._variable}"
            )
        if not self._firmware.is_file():
            return f"the firmware {self._firmware} is not a file. {self._build_command()}"
        identity = discovery.identify(self._binary)
        if not identity.starts:
            return identity.text
        if not identity.is_shim and discovery.is_shim_file(self._firmware):
            return f"{self._firmware} is the shim's placeholder. {self._build_command()}"
        return self._firmware_mismatch()

    def describe(self) -> str:
        """Return the simulator's version, its path and the firmware's."""
        assert self._binary is not None
        return f"{discovery.identify(self._binary).text} ({self._binary}, {self._firmware})"

    def run(self, job: Job) -> Execution:
        """Start the simulator once for each input set of `job`. Raises Failure."""
        assert self._binary is not None and self._firmware is not None
        if any(spec.kind != "tensor" for specs in job.output_specs for spec in specs):
            message = "The firmware writes only outputs that are tensors. Use --device emulator"
            raise Failure(Verdict.UNSUPPORTED, message)
        logger.info("Starting %s for each of %d input sets", self._binary, len(job.input_sets))
        simulator = Simulator(self._board, self._binary, self._firmware, self._npu.macs, self._fast)
        try:
            runs = [
                simulator.run(
                    job.program,
                    [value.data for value in inputs],
                    [spec.nbytes for spec in specs],
                    job.deadline,
                )
                for inputs, specs in zip(job.input_sets, job.output_specs, strict=True)
            ]
        except SimulationError as error:
            raise Failure(VERDICTS[error.fault], str(error), error.log) from None
        log = "".join(run.log for run in runs)
        if SHIM_MARK in log and not self._is_shim:
            message = f"{self._binary} runs etconform's shim, but hides that from --version"
            raise Failure(Verdict.INFRA_ERROR, message, log)
        output_sets = tuple(
            tuple(map(Value, specs, run.outputs))
            for specs, run in zip(job.output_specs, runs, strict=True)
        )
        return Execution(output_sets, log, runs[0].counters)

    @property
    def _is_shim(self) -> bool:
        return self._binary is not None and discovery.identify(self._binary).is_shim

    def _firmware_mismatch(self) -> str | None:
        npu = self._npu
        macs, mode = self._built_for[0] or npu.macs, self._built_for[1] or npu.memory_mode
        # The one unequal pair that is known to work: Arm's own U85 tests run that way.
        shared_on_dedicated = npu.memory_mode == "Shared_Sram" and mode.startswith("Dedicated_Sram")
        if macs == npu.macs and (mode == npu.memory_mode or shared_on_dedicated):
            return None
        return (
            f"the firmware is for {macs} MACs and {mode}, but programs are compiled for {npu.macs} "
            f"and {npu.memory_mode}. Change [npu.{npu.family}] in the lab file. "
            f"Or: {self._build_command()}"
        )

    def _build_command(self) -> str:
        npu = self._npu
        return (
            "Build the firmware in an ExecuTorch checkout with `backends/arm/scripts/"
            f"build_executor_runner.sh --pte=semihosting --target={npu.accelerator} "
            f"--system_config={npu.system_config} --memory_mode={npu.memory_mode}`"
        )
