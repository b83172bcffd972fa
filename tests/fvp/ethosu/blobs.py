"""Packs delegate blobs, so that tests need neither torch nor a lowering."""

import struct


def pack_blob(blocks, external=()):
    """A `vela_bin_stream` of the given blocks. Those named in `external` hold a key."""
    packed = b""
    for name, content in {"vela_bin_stream": b"", **blocks, "vela_end_stream": b""}.items():
        packed += struct.pack("<16sIB11x", name.encode(), len(content), name in external)
        packed += content + bytes(-len(content) % 16)
    return packed


def pack_tensors(tensors):
    """Each tensor is a shape, an element size and an offset in scratch."""
    records = [
        struct.pack("<9i", *[1] * (6 - len(shape)), *shape, element_bytes, offset, 1)
        for shape, element_bytes, offset in tensors
    ]
    return struct.pack("<i", len(records)) + b"".join(records)


def delegate_blocks(payload, *, constants=b"", scratch=0, inputs=(), outputs=()):
    return {
        "cmd_data": payload,
        "weight_data": constants,
        "scratch_size": struct.pack("<I", scratch),
        "inputs": pack_tensors(inputs),
        "outputs": pack_tensors(outputs),
    }
