"""ExecuTorch's `vela_bin_stream`: the named blocks that make up an Ethos-U delegate."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from fvp.ethosu import limits
from fvp.ethosu.errors import StreamError

NamedData = Callable[[str], bytes]

_FIRST_BLOCK = "vela_bin_stream"
_LAST_BLOCK = "vela_end_stream"
_KNOWN_BLOCKS = {
    *(_FIRST_BLOCK, "cmd_data", "weight_data", "scratch_size", "inputs", "outputs"),
    *("persistent_size", "persistent_init", _LAST_BLOCK),
}
_EXTERNAL = 1
_EXTERNAL_KEY_BYTES = 64
_BLOCK_HEADER = struct.Struct("<16sIB11x")
_BLOCK_ALIGNMENT = 16
_COUNT = struct.Struct("<I")
_TENSOR = struct.Struct("<9i")


@dataclass(frozen=True)
class BlobTensor:
    """An input or output of a delegate. Its shape always has six dimensions."""

    shape: tuple[int, ...]
    element_bytes: int
    offset: int
    region: int

    @property
    def nbytes(self) -> int:
        """Return the tensor's size in bytes."""
        return prod(self.shape) * self.element_bytes


class Blob:
    """The blocks in a delegate's `data`. `named_data` fetches an external one when it is read."""

    def __init__(self, data: bytes, named_data: NamedData | None = None) -> None:
        self._blocks, end = _split(bytes(data))
        self._trailing_bytes = len(data) - end
        self._named_data = named_data

    def __contains__(self, name: str) -> bool:
        return name in self._blocks

    def require_loadable(self) -> None:
        """Raise StreamError if ExecuTorch's back end would refuse to load the blob."""
        for name, (content, external) in self._blocks.items():
            if name not in _KNOWN_BLOCKS:
                raise StreamError(f"the blob has the unknown block {name!r}")
            if external and len(content) != _EXTERNAL_KEY_BYTES:
                raise StreamError(
                    f"the key of the {name} block has {len(content)} bytes,"
                    f" not {_EXTERNAL_KEY_BYTES}"
                )
        if self._trailing_bytes:
            raise StreamError(f"the blob has {self._trailing_bytes} bytes after {_LAST_BLOCK}")

    def block(self, name: str) -> bytes:
        """Return the content of the block `name`. Raises StreamError if it is absent."""
        if name not in self._blocks:
            raise StreamError(f"the blob has no {name} block")
        content, external = self._blocks[name]
        if not external:
            return content
        key = content.decode("ascii", "replace")
        missing = StreamError(
            f"the {name} block is the named data {key}, which was not provided."
            " Is one of the program's .ptd files missing?"
        )
        if self._named_data is None:
            raise missing
        try:
            return bytes(self._named_data(key))
        except LookupError:
            raise missing from None

    def region_size(self, name: str) -> int:
        """Read the block `name` as a region's size in bytes. Raises EmulatorError."""
        content = self.block(name)
        if len(content) != _COUNT.size:
            raise StreamError(f"the {name} block has {len(content)} bytes, not {_COUNT.size}")
        size: int = _COUNT.unpack(content)[0]
        limits.require_within(size, limits.MAX_REGION_BYTES, f"bytes of {name}")
        return size

    def tensors(self, name: str) -> tuple[BlobTensor, ...]:
        """Read the block `name` as a list of tensors. Raises StreamError if it is malformed."""
        content = self.block(name)
        count, records = int.from_bytes(content[: _COUNT.size], "little"), content[_COUNT.size :]
        if len(content) != _COUNT.size + count * _TENSOR.size:
            raise StreamError(f"the {name} block's {len(content)} bytes are not {count} tensors")
        tensors = []
        for number, record in enumerate(_TENSOR.iter_unpack(records)):
            *shape, element_bytes, offset, region = record
            if min(record) < 0:
                raise StreamError(f"tensor {number} of the {name} block has a negative field")
            tensors.append(BlobTensor(tuple(shape), element_bytes, offset, region))
        return tuple(tensors)


def _split(data: bytes) -> tuple[dict[str, tuple[bytes, bool]], int]:
    """Return each block's content and whether it is external, and where the last block ends."""
    if not data.startswith(_FIRST_BLOCK.encode() + b"\0"):
        raise StreamError(f"the blob does not start with {_FIRST_BLOCK}")
    blocks: dict[str, tuple[bytes, bool]] = {}
    position = 0
    while _LAST_BLOCK not in blocks:
        start = position + _BLOCK_HEADER.size
        if start > len(data):
            raise StreamError(f"the blob is cut off at byte {len(data)}, before {_LAST_BLOCK}")
        padded_name, length, external = _BLOCK_HEADER.unpack_from(data, position)
        name = padded_name.split(b"\0")[0].decode("ascii", "replace")
        end = start + length + -length % _BLOCK_ALIGNMENT
        if position and name == _FIRST_BLOCK:
            raise StreamError(f"the blob has a second {_FIRST_BLOCK} at byte {position}")
        if end > len(data):
            raise StreamError(f"the blob is cut off at byte {len(data)}, inside {name}")
        blocks[name] = (data[start : start + length], external == _EXTERNAL)
        position = end
    return blocks, position
