"""The containers that the driver unpacks, COP1 and COP2: a configuration word and the commands."""

import struct
from enum import IntEnum

from fvp.ethosu.errors import NotModelledError, StreamError
from fvp.ethosu.npu import MAC_COUNTS, Family, Npu

WORD_BYTES = 4

_COMMAND_ALIGNMENT = 16
_COP2_HEADER_WORDS = 7
_COP2_VERSION = 1
_COP2_COMMAND_ENTRY = 1
# By the product code in the configuration word.
_FAMILIES: dict[int, Family] = {0: "u55", 1: "u65", 2: "u85"}


class Tag(IntEnum):
    """The kinds of entry in a COP1 payload."""

    CONFIGURATION = 1
    COMMANDS = 2
    FILLER = 5


def unpack_payload(payload: bytes) -> tuple[Npu, tuple[int, ...]]:
    """Return the NPU that `payload` is for, and its command words. Raises EmulatorError."""
    if payload[:4] == b"COP1":
        return _unpack_cop1(payload)
    if payload[:4] == b"COP2":
        return _unpack_cop2(payload)
    raise StreamError(f"the payload starts with {bytes(payload[:4])!r}, not COP1 or COP2")


def _unpack_cop1(payload: bytes) -> tuple[Npu, tuple[int, ...]]:
    """Read every entry, as the driver does, including any that follow the commands."""
    npu = commands = None
    position = WORD_BYTES
    while commands is None or position < len(payload):
        (tag,) = _words(payload, position, 1, "a tag")
        kind, count = tag & 0xFF, 0
        body = position + WORD_BYTES
        if kind == Tag.CONFIGURATION:
            count = 2
            configuration, _version = _words(payload, body, count, "the configuration")
            npu, earlier = _configured_npu(configuration), npu
            if earlier not in (None, npu):
                raise StreamError(f"the payload is for both an {earlier} and an {npu}")
        elif kind == Tag.COMMANDS:
            if npu is None:
                raise StreamError("the payload has no configuration before its commands")
            if commands is not None:
                raise NotModelledError("a payload with two command streams is not modelled")
            if body % _COMMAND_ALIGNMENT:
                raise StreamError(
                    f"the commands start at byte {body}, no multiple of {_COMMAND_ALIGNMENT}"
                )
            count = tag >> 16 | (tag >> 8 & 0xFF) << 16
            commands = _words(payload, body, count, "the command stream")
        elif kind != Tag.FILLER:
            raise StreamError(f"payload byte {position}: undefined tag {kind}")
        position = body + count * WORD_BYTES
    assert npu is not None
    return npu, commands


def _unpack_cop2(payload: bytes) -> tuple[Npu, tuple[int, ...]]:
    header = _words(payload, 0, _COP2_HEADER_WORDS, "the header")
    _, version, total_bytes, _, entry, entry_bytes, metadata_bytes = header
    if (version, entry) != (_COP2_VERSION, _COP2_COMMAND_ENTRY):
        raise NotModelledError(f"COP2 version {version:#x} with entry {entry} is not modelled")
    count, odd_bytes = divmod(entry_bytes - WORD_BYTES - metadata_bytes, WORD_BYTES)
    if count < 0 or odd_bytes or total_bytes != entry_bytes + 2 * WORD_BYTES:
        raise StreamError("the lengths in the COP2 header do not describe one command stream")
    metadata = _COP2_HEADER_WORDS * WORD_BYTES
    _name, _version, _length, configuration = _words(payload, metadata, 4, "the metadata")
    commands = _words(payload, metadata + metadata_bytes, count, "the command stream")
    return _configured_npu(configuration), commands


def _words(payload: bytes, position: int, count: int, what: str) -> tuple[int, ...]:
    end = position + count * WORD_BYTES
    if end > len(payload):
        raise StreamError(f"the payload is cut off at byte {len(payload)}: {what} ends at {end}")
    return struct.unpack_from(f"<{count}I", payload, position)


def _configured_npu(word: int) -> Npu:
    family, macs = _FAMILIES.get(word >> 28), 1 << (word & 0xF)
    if family is None or macs not in MAC_COUNTS[family]:
        raise StreamError(f"the configuration word {word:#010x} names no Ethos-U55, U65 or U85")
    npu, version = Npu(family, macs), word >> 4 & 0xF
    if version != (1 if npu.is_u85 else 0):
        raise StreamError(f"an {npu} does not take version {version} of the command stream")
    return npu
