"""What the NPU holds from one operation to the next, and its access to feature maps."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fvp.ethosu import limits
from fvp.ethosu.errors import StreamError
from fvp.ethosu.memory import Memory, blocks, dtype_of
from fvp.ethosu.operations import Chained, FeatureMap, Immediate, Shape, Tiled

Values = NDArray[np.int64]
# Is shown each feature map that an operation computes, after the offset of its command.
Observer = Callable[[int, NDArray[Any]], None]

# An element's way through the output steps costs about as much as this many multiplications.
_WORK_PER_ELEMENT = 32


class State:
    """The memory, accumulators and chaining buffers of one run, and the work done so far."""

    def __init__(self, memory: Memory, observe: Observer | None = None) -> None:
        self.memory = memory
        # Of the command that is being executed.
        self.offset = 0
        self._observe = observe
        self.accumulators: Values | None = None
        # What a conditional branch tests. Unknown unless the last result was a single value.
        self.condition: bool | None = None
        self._chained: dict[int, Values] = {}
        self._work = 0

    def reserve(self, shape: Shape, taps: int = 0) -> None:
        """Refuse an array that is too large, or too costly at `taps` operations an element."""
        elements = prod(shape)
        limits.require_within(elements, limits.MAX_ELEMENTS, "elements in one feature map")
        self._work += elements * (taps + _WORK_PER_ELEMENT)
        limits.require_within(self._work, limits.MAX_WORK, "element operations in one run")

    def load(self, source: FeatureMap) -> Values:
        """Return the values of the feature map `source`, less its zero point."""
        shape, element, zero_point, storage = source
        if isinstance(storage, Immediate):
            return np.full(shape, storage.value - zero_point, np.int64)
        if isinstance(storage, Chained):
            return self._load_chained(storage.buffer, shape) - zero_point
        views = [
            (place, self.memory.view(block)) for place, block in blocks(storage, element, shape[2])
        ]
        self.reserve(shape)
        values = np.empty(shape, np.int64)
        for place, view in views:
            values[place] = view.reshape(*view.shape[:2], -1)
        if zero_point:
            values -= zero_point
        return values

    def store(self, destination: FeatureMap, values: Values) -> None:
        """Write finished values. Bits beyond the element type are dropped."""
        shape, element, _, storage = destination
        stored = values.astype(dtype_of(element))
        if self._observe is not None:
            self._observe(self.offset, stored)
        self.condition = bool(stored.item()) if stored.size == 1 else None
        if isinstance(storage, Tiled):
            for place, block in blocks(storage, element, shape[2]):
                self.memory.view(block, writing=True)[...] = stored[place].reshape(block.shape)
        elif isinstance(storage, Chained):
            self._chained[storage.buffer] = stored.astype(np.int64)

    def _load_chained(self, buffer: int, shape: Shape) -> Values:
        values = self._chained.get(buffer)
        if values is None:
            raise StreamError(f"reads chaining buffer {buffer}, which nothing has written")
        if values.shape != shape:
            raise StreamError(f"reads {shape} from chaining buffer {buffer} of {values.shape}")
        return values
