"""A readable listing of a delegate: one paragraph for each operation."""

from collections.abc import Iterable, Iterator

from fvp.ethosu import operations as op
from fvp.ethosu.accesses import KernelOperation
from fvp.ethosu.blob import Blob, NamedData
from fvp.ethosu.stream.payload import unpack_payload
from fvp.ethosu.stream.program import decode_steps

Detail = tuple[str, str]  # a label and its text

_AXES = "HWC"


def disassemble(blob: bytes, *, named_data: NamedData | None = None) -> Iterator[str]:
    """Yield the lines that list `blob`. A faulty command raises EmulatorError when reached."""
    blocks = Blob(blob, named_data)
    npu, words = unpack_payload(blocks.block("cmd_data"))
    yield f"{npu}, {len(words)} command words, {blocks.region_size('scratch_size')} scratch bytes"
    for kind in ("input", "output"):
        for number, tensor in enumerate(blocks.tensors(f"{kind}s")):
            yield (
                f"{kind} {number}: {_sizes(tensor.shape)} of {8 * tensor.element_bytes} bits"
                f" at {_place(tensor.region, tensor.offset)}"
            )
    for offset, opcode, operation, (size, dependency) in decode_steps(npu, words):
        yield f"{offset:#08x}  {opcode.name.lower()} {_variant(operation)}".rstrip()
        details = list(_details(operation))
        if size is not None and isinstance(operation, KernelOperation):
            details.append(("blocks", f"{_sizes(size)}, dependency {dependency}"))
        for label, text in details:
            yield f"{'':10}{label:<13}{text}"


def _variant(operation: op.Operation) -> str:
    match operation:
        case op.Pool() | op.Elementwise() | op.Resize():
            return operation.mode.name.lower()
        case op.Wait(remaining):
            return str(remaining)
        case op.Branch(target, conditional):
            return f"to {target:#08x}" + (" if the last result is true" if conditional else "")
        case op.Dma(source, destination):
            return "gather" if source.indexed else "scatter" if destination.indexed else ""
    return ""


def _details(operation: op.Operation) -> Iterator[Detail]:
    match operation:
        case op.Convolution() | op.Pool():
            if operation.ifm is not None:
                yield "input", _feature_map(operation.ifm)
                yield "kernel", _kernel(operation.kernel)
            if isinstance(operation, op.Convolution):
                yield "weights", _weights(operation.weights)
            yield "accumulate", _accumulators(operation.accumulators)
            yield from _output(operation.output)
        case op.Elementwise():
            for name, (source, scale) in zip("ab", operation.operands, strict=False):
                scaled = "" if scale[:2] == op.UNIT_SCALE[:2] else f", scale {_scale(scale)}"
                yield f"operand {name}", _feature_map(source) + scaled
            if operation.mode is op.ElementwiseMode.SHIFT_RIGHT:
                yield "rounding", operation.shift_rounding.name.lower()
            yield from _output(operation.output)
        case op.Resize():
            yield "input", _feature_map(operation.ifm)
            for name, (unit, step, offset) in (("y", operation.y), ("x", operation.x)):
                yield f"sample {name}", f"from {offset}/{unit} in steps of {step}/{unit}"
            yield from _output(operation.output)
        case op.Dma():
            yield from _dma(operation)


def _sizes(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


def _place(region: int, address: int) -> str:
    return f"{'chip' if region == op.ON_CHIP else f'r{region}'}+{address:#x}"


def _span(span: op.Span) -> str:
    return f"{span.length} bytes at {_place(span.region, span.address)}"


def _feature_map(feature_map: op.FeatureMap) -> str:
    shape, element, zero_point, storage = feature_map
    match storage:
        case op.Immediate(value):
            text = f"{element} scalar {value}"
        case op.Chained(buffer):
            text = f"{_sizes(shape)} {element} in chaining buffer {buffer}"
        case op.Tiled(region, tiles, stride_y, stride_x, brick_stride):
            places = " and ".join(
                _place(region, tile.address)
                + (f" from ({tile.top}, {tile.left})" if tile.top or tile.left else "")
                for tile in tiles
            )
            layout = "NHWC" if brick_stride is None else "NHCWB16"
            strides = f"y {stride_y} " + (
                f"x {stride_x}" if brick_stride is None else f"c {brick_stride}"
            )
            text = f"{_sizes(shape)} {element} {layout} at {places or 'nowhere'}, strides {strides}"
    return text + (f", zero point {zero_point}" if zero_point else "")


def _kernel(kernel: op.Kernel) -> str:
    y, x, upscale = kernel
    return (
        f"{y.taps}x{x.taps}, stride {y.stride}x{x.stride}, dilation {y.dilation}x{x.dilation},"
        f" padding top {y.pad_before} left {x.pad_before} bottom {y.pad_after} right {x.pad_after}"
    ) + (f", upscaled with {upscale.name.lower()}" if upscale else "")


def _weights(weights: op.EncodedWeights | op.FeatureMap) -> str:
    if isinstance(weights, op.FeatureMap):
        return _feature_map(weights)
    layout = weights.layout
    traits = [
        "fast codec" if layout.fast else "standard codec",
        *(["2:4 sparse"] if layout.sparse else []),
        layout.traversal.name.lower(),
        f"block depth {layout.block_depth}",
    ]
    return ", ".join([*map(_span, weights.streams), *traits])


def _accumulators(accumulators: op.Accumulators) -> str:
    start = accumulators.start
    source = start.name.lower() if isinstance(start, op.Start) else _feature_map(start)
    return f"{_sizes(accumulators.shape)} in {accumulators.bits} bits, from {source}"


def _scale(scale: op.Scale | op.ChannelScales) -> str:
    if isinstance(scale, op.Scale):
        factor = f"{scale.multiplier} >> {scale.shift}"
    else:
        factor = f"per channel with bias, {', '.join(map(_span, scale.records))}"
    point = f" {scale.double_rounding_point} bits lower" if scale.double_rounding_point else ""
    return f"{factor}, rounding {scale.rounding.name.lower()}{point}"


def _output(output: op.Output | None) -> Iterator[Detail]:
    if output is None:
        yield "output", "none: the accumulators are kept"
        return
    yield "scale", _scale(output.scale)
    activation = "no clamp" if output.clamp is None else "clamp {}..{}".format(*output.clamp)
    if isinstance(output.table, op.Curve):
        activation = "tanh" if output.table.is_tanh else "sigmoid"
    elif output.table is not None:
        address, index, entry = output.table
        activation += f", table from {index} to {entry} at {_place(op.ON_CHIP, address)}"
    yield "activation", activation
    text = _feature_map(output.ofm)
    if output.reversed_axis is not None:
        text += f", reversed along {_AXES[output.reversed_axis]}"
    order = "".join(_AXES[axis] for axis in output.axis_order)
    yield "output", text + (f", transposed to {order}" if order != _AXES else "")


def _dma(dma: op.Dma) -> Iterator[Detail]:
    plain = dma.planes == dma.rows == 1 and dma.indices is None
    yield (
        "size",
        f"{dma.row_bytes if plain else _sizes((dma.planes, dma.rows, dma.row_bytes))} bytes",
    )
    for label, side in (("from", dma.source), ("to", dma.destination)):
        strides = "" if plain else f", strides plane {side.plane_stride} row {side.row_stride}"
        yield label, _place(side.region, side.address) + strides
    if dma.indices is not None:
        place = _place(dma.indices.region, dma.indices.address)
        yield "indices", f"int32 at {place}, at most {dma.indices.maximum}"
