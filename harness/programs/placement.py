"""Says which of a board's memories holds each part of an Ethos-U program.

Vela's system config connects each of the NPU's two ports to a memory. Its memory mode then gives
a port to the constants and a port to the scratch area.
"""

from collections.abc import Mapping
from dataclasses import dataclass

SRAM, DRAM = "Sram", "Dram"
_FLASH = "OffChipFlash"

# The facts of Vela's own Arm/vela.ini that decide placement, by section.
ARM_SECTIONS: Mapping[str, Mapping[str, str]] = {
    **{
        f"System_Config.Ethos_{name}": {"axi0_port": SRAM, "axi1_port": memory}
        for memory, names in (
            (_FLASH, ("U55_High_End_Embedded", "U55_Deep_Embedded", "U65_Embedded")),
            (_FLASH, ("U85_SYS_Flash_Low", "U85_SYS_Flash_High")),
            (DRAM, ("U65_High_End", "U65_Mid_End", "U65_Client_Server")),
            (DRAM, ("U85_SYS_DRAM_Mid", "U85_SYS_DRAM_Low", "U85_SYS_DRAM_High")),
        )
        for name in names
    },
    "Memory_Mode.Shared_Sram": {"const_mem_area": "Axi1", "arena_mem_area": "Axi0"},
    "Memory_Mode.Sram_Only": {"const_mem_area": "Axi0", "arena_mem_area": "Axi0"},
    **{
        f"Memory_Mode.Dedicated_Sram{size}": {"const_mem_area": "Axi1", "arena_mem_area": "Axi1"}
        for size in ("", "_256KB", "_384KB", "_512KB")
    },
}


@dataclass(frozen=True)
class MemoryPlacement:
    """Which parts of a program lie in SRAM. Fast scratch always does.

    Attributes:
        scratch: Whether the NPU's scratch area does. If not, it is in DRAM.
        constants: Whether the weights do. If not, they are in flash or DRAM.
        planned: Whether the runtime's tensors do, as they must where no DRAM is in use.
        has_dram: Whether the system has DRAM, to which another memory mode could move scratch.
    """

    scratch: bool = True
    constants: bool = False
    planned: bool = True
    has_dram: bool = False


def placement_from(
    system_config: Mapping[str, str], memory_mode: Mapping[str, str]
) -> MemoryPlacement:
    """Work out the placement from the keys of two sections of a Vela config file."""
    ports = {port: system_config.get(f"{port.lower()}_port", SRAM) for port in ("Axi0", "Axi1")}
    constants, scratch = (
        ports.get(memory_mode.get(key, "Axi0")) for key in ("const_mem_area", "arena_mem_area")
    )
    return MemoryPlacement(
        scratch=scratch == SRAM,
        constants=constants == SRAM,
        planned=DRAM not in (constants, scratch),
        has_dram=DRAM in ports.values(),
    )


def arm_placement(settings: Mapping[str, str]) -> MemoryPlacement | None:
    """Return the placement for a delegate's `settings`, or None if their names are not Arm's."""
    system_config = ARM_SECTIONS.get(f"System_Config.{settings.get('system_config')}")
    memory_mode = ARM_SECTIONS.get(f"Memory_Mode.{settings.get('memory_mode')}")
    return placement_from(system_config, memory_mode) if system_config and memory_mode else None
