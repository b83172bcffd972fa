"""The NPU configuration that a stream was compiled for."""

from dataclasses import dataclass
from typing import Literal

Family = Literal["u55", "u65", "u85"]

TABLE_MEMORY_BYTES = 2048
KERNEL_QUEUE_DEPTH = 2
MAC_COUNTS: dict[Family, tuple[int, ...]] = {
    "u55": (32, 64, 128, 256),
    "u65": (256, 512),
    "u85": (128, 256, 512, 1024, 2048),
}

_DMA_QUEUE_DEPTHS = {"u55": 1, "u65": 2, "u85": 4}
_U65_MACS_PER_CORE = 256
# By MAC count. Each core of a U65 has a shared RAM of its own.
_SHARED_RAM_KIB = {32: 16, 64: 16, 128: 24, 256: 48, 512: 48}
_U85_WEIGHT_DECODERS = {128: 1, 256: 1, 512: 2, 1024: 4, 2048: 4}


@dataclass(frozen=True)
class Npu:
    """An NPU's family, and its size in multiply-accumulate (MAC) units.

    A U65 is one or two cores of a U55-256, so what this package says of the U55 holds for it too.
    """

    family: Family
    macs: int

    def __str__(self) -> str:
        return f"ethos-{self.family}-{self.macs}"

    @property
    def is_u85(self) -> bool:
        """Return whether this is an Ethos-U85."""
        return self.family == "u85"

    @property
    def cores(self) -> int:
        """Return the number of cores, which take the output channels in turn."""
        return self.macs // _U65_MACS_PER_CORE if self.family == "u65" else 1

    @property
    def weight_decoders(self) -> int:
        """Return the number of weight streams that one core decodes side by side."""
        return _U85_WEIGHT_DECODERS[self.macs] if self.is_u85 else 1

    @property
    def dma_queue_depth(self) -> int:
        """Return the number of DMA transfers that can be unfinished at once."""
        return _DMA_QUEUE_DEPTHS[self.family]

    @property
    def reserves_table_memory(self) -> bool:
        """Return whether an operation without a table keeps its buffers out of table memory."""
        return self.is_u85 or self.on_chip_bytes > 16 * 1024

    @property
    def on_chip_bytes(self) -> int:
        """Return the size of the on-chip memory that a DMA can address. Tables lie at its end."""
        return TABLE_MEMORY_BYTES if self.is_u85 else _SHARED_RAM_KIB[self.macs] * 1024
