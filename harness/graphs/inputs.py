"""A case's inputs: each knows its domain, and draws values from it and from its edges."""

from dataclasses import KW_ONLY, dataclass

import torch


@dataclass(frozen=True)
class Input:
    """One tensor input of a case, and the range of values that it may take.

    A case draws its input sets from it: random values within the range, and a set of extremes.

    Attributes:
        shape: The tensor's sizes.
        dtype: Its element type.
        low: The lowest value, which is included. For integers it is clamped to the dtype's range.
        high: The highest value, likewise.
        channels_last: Whether the tensor is stored in `torch.channels_last` order.
        edges: Values of special interest, such as ties. The set of extremes is drawn from these,
            both ends of the range, and zero if it is within the range.
    """

    shape: tuple[int, ...]
    _: KW_ONLY
    dtype: torch.dtype = torch.float32
    # Lopsided, so that the zero point is not zero and wrong padding shows.
    low: float = -2
    high: float = 3
    channels_last: bool = False
    edges: tuple[float, ...] = ()

    def _random(self, generator: torch.Generator) -> torch.Tensor:
        unit = torch.rand(self.shape, generator=generator, dtype=torch.float64)
        if self.dtype.is_floating_point:
            return self._finish(self.low + unit * (self.high - self.low))
        low, high = self._integer_ends
        return self._finish((low + unit * (high - low + 1)).floor().clamp(max=high))

    def _extremes(self, generator: torch.Generator) -> torch.Tensor:
        floating = self.dtype.is_floating_point
        low, high = (self.low, self.high) if floating else self._integer_ends
        edges = [low, high, *([0] if low < 0 < high else []), *self.edges]
        picks = torch.randint(len(edges), self.shape, generator=generator)
        return self._finish(
            torch.tensor(edges, dtype=torch.float64 if floating else torch.int64)[picks]
        )

    @property
    def _integer_ends(self) -> tuple[int, int]:
        if self.dtype is torch.bool:
            return int(self.low >= 1), 1
        limits = torch.iinfo(self.dtype)
        return max(int(self.low), limits.min), min(int(self.high), limits.max)

    def _finish(self, values: torch.Tensor) -> torch.Tensor:
        tensor = values.to(self.dtype)
        if self.dtype.is_floating_point and values.isnan().any():
            # The bits that a cast gives a NaN vary with the processor, and inputs are hashed.
            tensor = torch.where(values.isnan(), torch.nan, tensor)
        return tensor.to(memory_format=torch.channels_last) if self.channels_last else tensor
