"""The NPU configuration that a stream was compiled for."""

from dataclasses import dataclass
from typing import Literal

TABLE_MEMORY_BYTES = 2048

# By MAC count; the keys are the configurations that exist.
U55_SHARED_RAM_KIB = {32: 16, 64: 16, 128: 24, 256: 48}
U85_WEIGHT_DECODERS = {128: 1, 256: 1, 512: 2, 1024: 4, 2048: 4}


@dataclass(frozen=True)
class Npu:
    """An NPU's family, and its size in multiply-accumulate (MAC) units."""

    family: Literal["u55", "u85"]
    macs: int

    def __str__(self) -> str:
        return f"ethos-{self.family}-{self.macs}"

    @property
    def is_u85(self) -> bool:
        """Return whether this is an Ethos-U85."""
        return self.family == "u85"

    @property
    def weight_decoders(self) -> int:
        """Return the number of weight streams that it decodes side by side."""
        return U85_WEIGHT_DECODERS[self.macs] if self.is_u85 else 1

    @property
    def on_chip_bytes(self) -> int:
        """Return the size of the on-chip memory that a DMA can address. Tables lie at its end."""
        return TABLE_MEMORY_BYTES if self.is_u85 else U55_SHARED_RAM_KIB[self.macs] * 1024
