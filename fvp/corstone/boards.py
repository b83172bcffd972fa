"""What differs between Arm's simulated platforms."""

from dataclasses import dataclass, replace
from pathlib import Path

# The simulator cuts the guest's command line at about 256 characters.
MAX_COMMAND_LINE = 255
FIRMWARE_NAME = "arm_executor_runner"
# In the `--version` of the shim, and the content of its placeholder firmware.
SHIM_MARK = "etconform fvp-shim"


@dataclass(frozen=True)
class Pools:
    """The bytes that a firmware sets aside for each purpose. None stands for an unknown size."""

    fast_scratch: int | None = None
    scratch_pool: int | None = None
    method_pool: int | None = None
    program_pool: int | None = None


@dataclass(frozen=True)
class Corstone:
    """One of Arm's simulated platforms: its NPU, its binary and its parameters' names."""

    name: str
    npu: str
    binary: str
    mac_counts: tuple[int, ...]
    default_macs: int
    # The SRAM that the NPU shares with the CPU.
    sram_bytes: int
    # What comes before `ethosu.` and `cpu0.` in a parameter's name.
    subsystem: str
    # Parameters that turn the displays off and send the UART to standard output.
    console: tuple[str, ...]

    @property
    def macs_parameter(self) -> str:
        """Return the name of the parameter that sets the NPU's MAC count."""
        return f"{self.subsystem}ethosu.num_macs"

    def semihosting_parameter(self, name: str) -> str:
        """Return the full name of the semihosting parameter `name`."""
        return f"{self.subsystem}cpu0.semihosting-{name}"

    def firmware_folder(self, executorch_root: Path, *, portable_ops: bool) -> Path:
        """Return where setup_testing.sh builds the firmware, with or without `portable_ops`."""
        variant = "portable-ops_" if portable_ops else ""
        return (
            executorch_root / "arm_test" / f"arm_semihosting_executor_runner_{variant}{self.name}"
        )


CORSTONE_300 = Corstone(
    name="corstone-300",
    npu="u55",
    binary="FVP_Corstone_SSE-300_Ethos-U55",
    mac_counts=(32, 64, 128, 256),
    default_macs=128,
    sram_bytes=2 << 20,
    subsystem="",
    console=(
        "mps3_board.visualisation.disable-visualisation=1",
        "mps3_board.telnetterminal0.start_telnet=0",
        "mps3_board.uart0.out_file=-",
        "mps3_board.uart0.shutdown_on_eot=1",
    ),
)

CORSTONE_300_U65 = replace(
    CORSTONE_300,
    name="corstone-300-u65",
    npu="u65",
    binary="FVP_Corstone_SSE-300_Ethos-U65",
    mac_counts=(256, 512),
    default_macs=512,
)

CORSTONE_320 = Corstone(
    name="corstone-320",
    npu="u85",
    binary="FVP_Corstone_SSE-320",
    mac_counts=(128, 256, 512, 1024, 2048),
    default_macs=256,
    sram_bytes=4 << 20,
    subsystem="mps4_board.subsystem.",
    console=(
        "mps4_board.visualisation.disable-visualisation=1",
        "vis_hdlcd.disable_visualisation=1",
        "mps4_board.telnetterminal0.start_telnet=0",
        "mps4_board.uart0.out_file=-",
        "mps4_board.uart0.unbuffered_output=1",
        "mps4_board.uart0.shutdown_on_eot=1",
    ),
)

BOARDS = {board.npu: board for board in (CORSTONE_300, CORSTONE_300_U65, CORSTONE_320)}
