"""Holds the memory that a program needs against the memory that it may have."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from harness.core.stored import Record
from harness.interfaces.device import DeviceMemory, MemoryBudget
from harness.programs.placement import MemoryPlacement, arm_placement
from harness.programs.program import Program

_MEMORY_NAMES = {
    "sram": "SRAM",
    "flash": "flash",
    "fast_scratch": "fast scratch",
    "scratch_pool": "the scratch pool",
    "method_pool": "the method pool",
    "program_pool": "the program pool",
}
_PART_NAMES = {
    "planned": "planned tensors",
    "program": "the program's file",
    "data_files": "data files",
}


class MemoryUse(Record):
    """What a program needs of one memory, beside what that memory offers.

    Attributes:
        memory: `sram`, `flash`, or the name of one of the firmware's pools in `DeviceMemory`.
        limit_from: Whether the lab file states the size as a budget, or the device as its own.
        available: That size, in bytes.
        parts: The bytes of each part of the program that lies in this memory.
    """

    memory: str
    limit_from: Literal["lab", "device"]
    available: int
    parts: dict[str, int]

    @property
    def needed(self) -> int:
        """The bytes of all the parts."""
        return sum(self.parts.values())

    @property
    def fits(self) -> bool:
        """Whether the parts are within the size."""
        return self.needed <= self.available

    @property
    def name(self) -> str:
        """The memory's name in a sentence."""
        return _MEMORY_NAMES.get(self.memory, self.memory)

    @property
    def parts_in_words(self) -> str:
        """The parts with their bytes, largest first."""
        return ", ".join(
            f"{size:,} for {_PART_NAMES.get(part, part.replace('_', ' '))}"
            for part, size in sorted(self.parts.items(), key=lambda item: -item[1])
        )

    def __str__(self) -> str:
        giver = "the lab file allows" if self.limit_from == "lab" else "the device has"
        return f"needs {self.needed:,} bytes of {self.name}, and {giver} {self.available:,}" + (
            f" ({self.parts_in_words})" if self.parts else ""
        )


def memory_uses(
    program: Program, files: Mapping[str, int], budget: MemoryBudget, device: DeviceMemory
) -> tuple[MemoryUse, ...]:
    """Set the program's needs beside each size that `budget` or `device` states.

    Only bytes that the program itself states are counted, so one that does not fit here cannot
    fit on a board.

    Args:
        program: What was read from the .pte.
        files: The bytes of its files, under `program` and `data_files`.
        budget: The lab file's.
        device: The sizes of the device's own memories.
    """
    sizes = {**program.memory, **files}
    placement = placement_of(program, budget)
    npu = ["scratch", "fast_scratch"] if placement.scratch else ["fast_scratch"]
    sram = list(npu)
    if placement.planned:
        sram.append("planned")
    if placement.constants:
        sram += ["constants", "data_files"]
    limits: list[tuple[str, Literal["lab", "device"], int | None, list[str]]] = [
        ("sram", "lab", budget.sram, sram),
        ("flash", "lab", budget.flash, ["program", "data_files"]),
        # A device's firmware has pools of its own for the rest, in whichever memory it chose.
        ("sram", "device", device.sram, npu),
        ("fast_scratch", "device", device.fast_scratch, ["fast_scratch"]),
        ("scratch_pool", "device", device.scratch_pool, ["scratch"]),
        ("method_pool", "device", device.method_pool, ["planned"]),
        ("program_pool", "device", device.program_pool, ["program"]),
    ]
    return tuple(
        MemoryUse(memory=memory, limit_from=source, available=size, parts=parts)
        for memory, source, size, names in limits
        if size is not None and (parts := {name: sizes[name] for name in names if sizes.get(name)})
    )


def placement_of(program: Program, budget: MemoryBudget) -> MemoryPlacement:
    """Return the placement that the delegate with the most scratch was compiled for."""
    largest = max(program.delegate_calls(), key=lambda call: call.scratch_bytes or 0, default=None)
    if largest is None or (budget.settings.items() <= largest.settings.items() and budget.settings):
        return budget.placement
    if known := arm_placement(largest.settings):
        return known
    # The config file is not at hand. Vela makes fast scratch only where the rest is in DRAM.
    if largest.fast_scratch_bytes:
        return MemoryPlacement(scratch=False, planned=False, has_dram=True)
    return MemoryPlacement()


def describe_misfit(uses: Sequence[MemoryUse], program: Program, budget: MemoryBudget) -> str:
    """Say what is needed, what there is and what would help, for those of `uses` that overflow."""
    beyond = [use for use in uses if not use.fits]
    remedies = (remedy for use in beyond for remedy in _remedies(use, program, budget))
    lines = [f"The program {use}." for use in beyond]
    return "\n".join([*lines, f"What would help: {'; '.join(dict.fromkeys(remedies))}."])


def _remedies(use: MemoryUse, program: Program, budget: MemoryBudget) -> Iterator[str]:
    """Yield the remedies for each part in turn, the largest part's first."""
    for part in sorted(use.parts, key=lambda part: -use.parts[part]):
        if part == "scratch":
            if use.memory == "sram" and placement_of(program, budget).has_dram:
                yield "a Dedicated_Sram memory mode, which keeps scratch in DRAM"
            yield "Vela's flag --optimise=Size, which may trade cycles for scratch"
            yield "smaller feature maps"
        elif part == "fast_scratch":
            yield "a memory mode with a smaller arena_cache_size, such as Dedicated_Sram_256KB"
        elif part == "planned":
            if _has_float_edges(program):
                yield "quantized_io=True, so that inputs and outputs are not planned as floats"
            yield "smaller feature maps"
        elif use.memory == "sram":
            yield "the memory mode Shared_Sram, which keeps constants out of SRAM"
        else:
            yield "fewer weights, or pruned ones, which Vela compresses better"
    if use.limit_from == "device" and use.memory != "sram":
        yield f"firmware with more room in {use.name}"


def _has_float_edges(program: Program) -> bool:
    values = (value for m in program.methods.values() for value in (*m.inputs, *m.outputs))
    return any(value.quantization and value.spec.dtype == "float32" for value in values)
