"""Arm's Corstone FVP as a device. Written from its documentation; it has never met a real one."""

import dataclasses
import functools
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from fvp.corstone import discovery, prebuilt, semihosting
from fvp.corstone.boards import BOARDS, SHIM_MARK, Pools
from fvp.corstone.simulator import Simulator
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Device, DeviceKind, DeviceMemory, Execution, Job
from harness.targets.devices.firmware import run_on_firmware
from harness.targets.devices.self_test import run_small_program
from harness.targets.lab import FvpSettings, NpuConfig
from harness.targets.runner.build import file_sha256
from harness.targets.shim.failures import read_failure

logger = logging.getLogger(__name__)

# What ExecuTorch's setup_testing.sh builds its firmware for.
_TEST_FIRMWARE = {
    "u55": (128, "Shared_Sram"),
    "u65": (256, "Dedicated_Sram_384KB"),
    "u85": (128, "Dedicated_Sram_384KB"),
}
# The system configs that firmware can be built for. They only set the simulator's timing, so the
# first serves for a program that was compiled for any other.
_BUILDABLE_CONFIGS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Ethos_U55_Deep_Embedded"),
    "u65": ("Ethos_U65_High_End",),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Ethos_U85_SYS_DRAM_Low", "Ethos_U85_SYS_DRAM_High"),
}
# What a program that is delegated whole still runs on the CPU. A build selects none by default.
_EDGE_KERNELS = (
    "quantized_decomposed::quantize_per_tensor.out",
    "quantized_decomposed::dequantize_per_tensor.out",
    "dim_order_ops::_to_dim_order_copy.out",
    "dim_order_ops::_clone_dim_order.out",
)


class Fvp(Device):
    """Runs programs for `npu` on the simulator that `settings` name, or else on one it finds.

    The firmware is the one that `settings` or the environment name, or else one that ExecuTorch's
    tests built, or else Arm's prebuilt image.
    """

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
        self._image = None
        if self._firmware is None and self._binary is not None:
            self._image = prebuilt.find_image(self._board)
        if self._image is not None:
            self._firmware, self._built_for = self._image.path, (None, self._image.memory_mode)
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

    @property
    def memory(self) -> DeviceMemory:
        """Return the board's SRAM, and the pools that the firmware's file shows."""
        pools = Pools()
        if self._image is not None:
            pools = self._image.pools
        elif self._firmware is not None and self._firmware.is_file():
            pools = semihosting.read_pools(self._firmware)
        return DeviceMemory(self._board.sram_bytes, **dataclasses.asdict(pools))

    def missing(self) -> str | None:
        """Return what is wrong with the simulator or the firmware, with the remedy, or None."""
        table = f"[fvp.{self._npu.family}] of the lab file"
        if self._binary is None:
            return (
                f"{self._board.binary} is not on PATH. Install it with ExecuTorch's "
                f"examples/arm/setup.sh, or name it as `binary` in {table}"
            )
        naming = f"and name it as `firmware` in {table} or in {self._variable}"
        if self._firmware is None:
            install = f"To use Arm's prebuilt one, run {prebuilt.INSTALL}. Or: "
            offer = install if self._npu.family in prebuilt.NPUS else ""
            return f"no firmware is named. {offer}{self._build_command()}, {naming}"
        if not self._firmware.is_file():
            return f"the firmware {self._firmware} is not a file. {self._build_command()}"
        identity = discovery.identify(self._binary)
        if not identity.starts:
            return identity.text
        if not identity.is_shim and discovery.is_shim_file(self._firmware):
            return f"{self._firmware} is the shim's placeholder. {self._build_command()}"
        if identity.is_shim and self._image is not None:
            return "the shim executes no firmware. Set EXECUTORCH_ROOT to the shim's folder"
        mismatch = self._firmware_mismatch()
        return mismatch and f"{mismatch}. Or: {self._build_command()}, {naming}"

    def self_test(self) -> str | None:
        """Run a small program that uses the NPU, and return what failed, or None."""
        return run_small_program(self, self._npu.accelerator)

    def describe(self) -> str:
        """Return the simulator's version, its path and the firmware's."""
        assert self._binary is not None
        return f"{discovery.identify(self._binary).text} ({self._binary}, {self._firmware})"

    def run(self, job: Job) -> Execution:
        """Start the simulator once for each input set of `job`. Raises Failure."""
        assert self._binary is not None and self._firmware is not None
        logger.info("Starting %s for each of %d input sets", self._binary, len(job.input_sets))
        simulator = Simulator(self._board, self._binary, self._firmware, self._npu.macs, self._fast)
        is_prebuilt = self._image is not None
        start = prebuilt.run_on_fvp if is_prebuilt else semihosting.run_on_fvp
        try:
            execution = run_on_firmware(
                job, functools.partial(start, simulator), prebuilt=is_prebuilt
            )
        except Failure as failure:
            raise (self._is_shim and read_failure(failure.log)) or failure from None
        if SHIM_MARK in execution.log and not self._is_shim:
            message = f"{self._binary} runs etconform's shim, but hides that from --version"
            raise Failure(Verdict.INFRA_ERROR, message, execution.log)
        return execution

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
            f"and {npu.memory_mode}. Change [npu.{npu.family}] in the lab file"
        )

    def _build_command(self) -> str:
        npu, configs = self._npu, _BUILDABLE_CONFIGS[self._npu.family]
        config = npu.system_config if npu.system_config in configs else configs[0]
        return (
            "Build the firmware in an ExecuTorch checkout with `backends/arm/scripts/"
            f"build_executor_runner.sh --pte=semihosting --target={npu.accelerator} "
            f"--system_config={config} --memory_mode={npu.memory_mode} "
            f"--select_ops_list={','.join(_EDGE_KERNELS)}`, adding the kernels that "
            "`etconform inspect` lists for your programs"
        )
