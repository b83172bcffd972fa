"""The memory that a kernel operation touches as it starts and as it ends.

The NPU computes an output in blocks: first along the channels, then the width, then the height. A
*job* is the work on one block. Where each output depends on every input channel, a block takes
several jobs, one for each slice of those channels.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from fvp.ethosu import operations as op
from fvp.ethosu.accesses import Access, KernelOperation, map_accesses, spans_read
from fvp.ethosu.npu import Npu
from fvp.ethosu.weights.ordering import input_block_depth

Box = tuple[range, range, range]  # rows, columns, channels
Jobs = Iterator[list[Access]]

# Where no weights say how deep a slice is, it is taken to be the least that an NPU reads at once.
_SLICE_BITS = 256


def first_reads(npu: Npu, chain: Sequence[KernelOperation], block: op.Shape | None) -> Jobs:
    """Yield what the last operation of `chain` reads in each job, from the first job on.

    Args:
        npu: The NPU, which decides how deep a slice of channels is.
        chain: One operation, or several that a U85 passes each block through.
        block: The shape of an output block, or None if there is only one.
    """
    spans = [Access.of_span(span) for span in spans_read(chain[-1])]
    for box in _boxes(_computed_shape(chain[0]), block, backwards=False):
        jobs = _inputs(npu, chain[0], box)
        if len(chain) > 1:
            # The rest of a chain gets a block in the last job that works on it.
            yield from ([] for _ in jobs[1:])
            jobs = [[part for job in _inputs(npu, chain[-1], box) for part in job]]
        for job in jobs:
            yield spans + [
                access for source, part in job for access in _part_accesses(source, part)
            ]


def last_writes(npu: Npu, chain: Sequence[KernelOperation], block: op.Shape | None) -> Jobs:
    """Yield what each job of `chain` writes, from the last backwards. See `first_reads`."""
    if (output := chain[-1].output) is None:
        return
    shape = _computed_shape(chain[-1])
    for box in _boxes(shape, block, backwards=True):
        axes = list(box)
        if (axis := output.reversed_axis) is not None:
            axes[axis] = range(shape[axis] - box[axis].stop, shape[axis] - box[axis].start)
        rows, columns, channels = (axes[axis] for axis in output.axis_order)
        yield _part_accesses(output.ofm, (rows, columns, channels), writing=True)
        yield from ([] for _ in _inputs(npu, chain[0], box)[1:])


def _computed_shape(operation: KernelOperation) -> op.Shape:
    if isinstance(operation, op.Elementwise | op.Resize):
        return operation.shape
    return operation.accumulators.shape


def _boxes(shape: op.Shape, block: op.Shape | None, *, backwards: bool) -> Iterator[Box]:
    rows, columns, channels = (
        _slices(size, step)[:: -1 if backwards else 1]
        for size, step in zip(shape, block or shape, strict=True)
    )
    return product(rows, columns, channels)


def _slices(size: int, step: int) -> list[range]:
    return [range(start, min(start + step, size)) for start in range(0, size, step)]


def _inputs(
    npu: Npu, operation: KernelOperation, box: Box
) -> list[list[tuple[op.FeatureMap, Box]]]:
    """Return the parts of feature maps that each job of the output block `box` reads."""
    rows, columns, channels = box
    if isinstance(operation, op.Elementwise):
        return [[(source, _broadcast(box, source.shape)) for source, _ in operation.operands]]
    if isinstance(operation, op.Resize):
        sampled_rows = _sampled(rows, operation.y, operation.mode)
        sampled_columns = _sampled(columns, operation.x, operation.mode)
        return [[(operation.ifm, (sampled_rows, sampled_columns, channels))]]
    jobs: list[list[tuple[op.FeatureMap, Box]]] = [[]]
    if (ifm := operation.ifm) is not None:
        y, x, upscale = operation.kernel
        area = (_window(rows, y, upscale), _window(columns, x, upscale))
        depth = _slice_depth(npu, operation, ifm)
        slices = [channels] if depth is None else _slices(ifm.shape[2], depth)
        jobs = [[(ifm, (*area, inputs))] for inputs in slices]
        if isinstance(operation, op.Convolution) and isinstance(operation.weights, op.FeatureMap):
            for job, inputs in zip(jobs, slices, strict=True):
                job.append((operation.weights, (range(1), channels, inputs)))
    if isinstance(operation.accumulators.start, op.FeatureMap):
        jobs[0].append((operation.accumulators.start, box))
    return jobs


def _slice_depth(npu: Npu, operation: op.Convolution | op.Pool, ifm: op.FeatureMap) -> int | None:
    """Return how many input channels a job reads, or None if it reads its block's own."""
    if isinstance(operation, op.Pool):
        return _SLICE_BITS // ifm.type.bits if operation.mode is op.PoolMode.CHANNEL_SUM else None
    if isinstance(operation.weights, op.FeatureMap):
        return _SLICE_BITS // ifm.type.bits
    layout = operation.weights.layout
    return None if layout.traversal is op.Traversal.DEPTHWISE else input_block_depth(npu, layout)


def _broadcast(box: Box, shape: op.Shape) -> Box:
    rows, columns, channels = (
        range(1) if size == 1 else part for part, size in zip(box, shape, strict=True)
    )
    return rows, columns, channels


def _window(outputs: range, axis: op.KernelAxis, upscale: op.Upscale) -> range:
    start = outputs.start * axis.stride - axis.pad_before
    stop = start + axis.padded_size(len(outputs))
    return range(start // 2, (stop + 1) // 2) if upscale else range(start, stop)


def _sampled(outputs: range, sampling: op.Sampling, mode: op.ResizeMode) -> range:
    """Return the input positions that have a weight in `outputs`."""
    unit, step, offset = sampling
    below, above = (0, unit - 1) if mode is op.ResizeMode.BILINEAR else (unit // 2, unit // 2)
    first = (outputs[0] * step + offset + below) // unit
    last = (outputs[-1] * step + offset + above) // unit
    return range(max(first, 0), max(last, 0) + 1)


def _part_accesses(feature_map: op.FeatureMap, box: Box, *, writing: bool = False) -> list[Access]:
    """Return the accesses to the part `box` of a feature map. What lies outside it is padding."""
    storage = feature_map.storage
    if not isinstance(storage, op.Tiled):
        return []
    rows, columns, channels = box
    size = feature_map.type.bits // 8
    found = []
    while channels:
        # A part of a brick layout must start at a brick, or stay within one.
        brick, inside = divmod(channels.start, op.BRICK_CHANNELS)
        skip, depth = channels.start * size, len(channels)
        if storage.brick_stride is not None:
            skip = brick * storage.brick_stride + inside * size
            depth = min(depth, op.BRICK_CHANNELS - inside) if inside else depth
        tiles = []
        for tile in storage.tiles:
            top, left = max(rows.start, tile.top), max(columns.start, tile.left)
            height = min(rows.stop, tile.top + tile.height) - top
            width = min(columns.stop, tile.left + tile.width) - left
            if height > 0 and width > 0:
                moved = (top - tile.top) * storage.stride_y + (left - tile.left) * storage.stride_x
                tiles.append(op.Tile(top, left, height, width, tile.address + moved + skip))
        cropped = op.Tiled(storage.region, tuple(tiles), *storage[2:])
        part = op.FeatureMap((len(rows), len(columns), depth), feature_map.type, 0, cropped)
        found += map_accesses(part, writing=writing)
        channels = channels[depth:]
    return found
