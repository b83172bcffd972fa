"""Decodes the operations that slide a kernel over their input: convolutions and pools."""

from fvp.ethosu.errors import NotModelledError, StreamError
from fvp.ethosu.operations import (
    UNIT_SCALE,
    Accumulators,
    Convolution,
    EncodedWeights,
    FeatureMap,
    Kernel,
    KernelAxis,
    Output,
    Pool,
    PoolMode,
    Shape,
    Start,
    Traversal,
    Upscale,
    WeightLayout,
)
from fvp.ethosu.stream import fields, outputs
from fvp.ethosu.stream.feature_maps import feature_map, output_shape
from fvp.ethosu.stream.registers import Registers, meaning_of

_UPSCALES = {int(mode): mode for mode in Upscale}
_U85_POOL_MODES = {int(mode): mode for mode in PoolMode}
_U55_POOL_MODES = {int(mode): mode for mode in PoolMode if mode <= PoolMode.CHANNEL_SUM}
_U55_ACCUMULATOR_BITS = {0: 32, 1: 40, 2: 16}
_U85_ACCUMULATOR_BITS = {0: 32, 1: 48}
_U85_STARTS = {0: Start.ZERO, 1: Start.PREVIOUS, 2: None}  # None: loaded from IFM2
_U85_MICROBLOCK_AREAS = {0: 1, 1: 2, 2: 4, 3: 4, 4: 8, 5: 16}
_WEIGHTS_FROM_IFM2 = 1


def convolution(registers: Registers, parameter: int) -> Convolution:
    """Decode a dense convolution, or the matrix product that `parameter` selects on the U85."""
    shape, kernel = output_shape(registers), _kernel(registers)
    depth = registers[fields.IFM_DEPTH_M1] + 1
    ifm = _input(registers, kernel, shape, depth)
    weights: EncodedWeights | FeatureMap
    if registers.is_u85 and parameter & _WEIGHTS_FROM_IFM2:
        if (kernel.y.taps, kernel.x.taps) != (1, 1):
            raise NotModelledError("weights from IFM2 are modelled for 1x1 kernels only")
        weights = feature_map(registers, fields.IFM2, (1, shape[2], depth))
    else:
        part_kernel = registers[fields.PART_KERNEL_FIRST]
        traversal = Traversal.PART_KERNEL_FIRST if part_kernel else Traversal.DEPTH_FIRST
        weights = _encoded_weights(registers, traversal, kernel, ifm, shape[2])
    accumulators = _accumulators(registers, shape)
    return Convolution(ifm, kernel, weights, accumulators, _output(registers, accumulators))


def depthwise(registers: Registers, _parameter: int) -> Convolution:
    """Decode the depthwise convolution that `registers` describe."""
    shape, kernel = output_shape(registers), _kernel(registers)
    ifm = _input(registers, kernel, shape, shape[2])
    weights = _encoded_weights(registers, Traversal.DEPTHWISE, kernel, ifm, shape[2])
    accumulators = _accumulators(registers, shape)
    return Convolution(ifm, kernel, weights, accumulators, _output(registers, accumulators))


def pool(registers: Registers, parameter: int) -> Pool:
    """Decode the pool that `registers` describe. `parameter` is its mode."""
    modes = _U85_POOL_MODES if registers.is_u85 else _U55_POOL_MODES
    mode = meaning_of(parameter, modes, "pooling mode")
    shape, kernel = output_shape(registers), _kernel(registers)
    accumulators = _accumulators(registers, shape)
    depth = shape[2]
    if mode is PoolMode.CHANNEL_SUM:
        if depth != 1:
            raise StreamError(f"a sum over channels has one output channel, not {depth}")
        if accumulators.bits == 48:
            # Vela asserts against this; Arm's tests record that such sums silently gave zeros.
            raise StreamError("a sum over channels cannot use 48-bit accumulators")
        depth = registers[fields.IFM_DEPTH_M1] + 1
    ifm = None if mode is PoolMode.NONE else _input(registers, kernel, shape, depth)
    if not registers.is_u85 and mode is not PoolMode.CHANNEL_SUM:
        padded = kernel.y.pad_before or kernel.y.pad_after
        padded = padded or kernel.x.pad_before or kernel.x.pad_after
        if mode is PoolMode.MAX or padded:
            unscaled = outputs.output(registers, shape, UNIT_SCALE)
            return Pool(mode, ifm, kernel, accumulators, unscaled)
        # Without padding the U55 only sums, and the output scale holds the reciprocal.
        mode = PoolMode.SUM
    return Pool(mode, ifm, kernel, accumulators, _output(registers, accumulators))


def _kernel(registers: Registers) -> Kernel:
    return Kernel(
        _kernel_axis(registers, fields.KERNEL_Y),
        _kernel_axis(registers, fields.KERNEL_X),
        registers.choice(fields.IFM_UPSCALE, _UPSCALES, "upscaling mode"),
    )


def _kernel_axis(registers: Registers, axis: fields.KernelAxisFields) -> KernelAxis:
    dilation = registers[axis.dilated] + 1
    gaps, odd = divmod(registers[axis.size_m1], dilation)
    if odd:
        raise StreamError("a dilated kernel must have an odd size")
    stride = (registers[axis.stride_high_bit] << 1 | registers[axis.stride_low_bit]) + 1
    return KernelAxis(
        gaps + 1, stride, dilation, registers[axis.pad_before], registers[axis.pad_after]
    )


def _input(registers: Registers, kernel: Kernel, shape: Shape, depth: int) -> FeatureMap:
    height, width = kernel.y.real_size(shape[0]), kernel.x.real_size(shape[1])
    if kernel.upscale:
        height, width = (height + 1) // 2, (width + 1) // 2
    return feature_map(registers, fields.IFM, (height, width, depth))


def _accumulators(registers: Registers, shape: Shape) -> Accumulators:
    widths = _U85_ACCUMULATOR_BITS if registers.is_u85 else _U55_ACCUMULATOR_BITS
    bits = registers.choice(fields.ACCUMULATOR_WIDTH, widths, "accumulator format")
    if not registers.is_u85:
        if bits == 16:
            raise NotModelledError("16-bit floating-point accumulators are not modelled")
        return Accumulators(shape, bits, Start.ZERO)
    start = registers.choice(fields.U85_ACCUMULATOR_START, _U85_STARTS, "accumulator source")
    return Accumulators(shape, bits, start or feature_map(registers, fields.IFM2, shape))


def _output(registers: Registers, accumulators: Accumulators) -> Output | None:
    if registers.is_u85 and registers[fields.U85_OUTPUT_SUPPRESSED]:
        return None
    scale = outputs.accumulator_scale(registers, accumulators.bits)
    return outputs.output(registers, accumulators.shape, scale)


def _encoded_weights(
    registers: Registers, traversal: Traversal, kernel: Kernel, ifm: FeatureMap, channels: int
) -> EncodedWeights:
    if ifm.type.bits > 16:
        raise StreamError(f"a convolution cannot take {ifm.type} input")
    if registers[fields.SMALL_SUB_KERNELS]:
        raise NotModelledError("4x4 kernel decomposition is not modelled")
    is_depthwise = traversal is Traversal.DEPTHWISE
    fast = registers.is_u85 and bool(registers[fields.U85_FAST_WEIGHTS])
    sparse = registers.is_u85 and bool(registers[fields.U85_SPARSE_WEIGHTS])
    if is_depthwise and (fast or sparse):
        raise StreamError("depthwise weights can be neither sparse nor in the fast format")
    layout = WeightLayout(
        traversal=traversal,
        output_channels=channels,
        input_channels=1 if is_depthwise else ifm.shape[2],
        # Stripes of one layer differ in padding only, and share their decoded weights.
        y=kernel.y._replace(pad_before=0, pad_after=0),
        x=kernel.x._replace(pad_before=0, pad_after=0),
        input_bits=ifm.type.bits,
        block_depth=registers[fields.OFM_BLOCK_DEPTH_M1] + 1,
        microblock_depth=_microblock_depth(registers),
        sparse=sparse,
        fast=fast,
        cores=registers.cores,
    )
    count = 1 if fast else layout.cores * registers.npu.weight_decoders
    streams = registers.spans(fields.WEIGHT_REGION, fields.WEIGHT_STREAMS[:count])
    return EncodedWeights(streams, layout)


def _microblock_depth(registers: Registers) -> int:
    npu = registers.npu
    if not npu.is_u85:
        return 4 if npu.macs == 32 else 8
    area = registers.choice(fields.U85_MICROBLOCK, _U85_MICROBLOCK_AREAS, "microblock")
    depth = npu.macs // (8 * area)
    if not max(8, 4 * npu.weight_decoders) <= depth <= 64:
        raise StreamError(f"an {npu} has no microblock of {area} positions")
    return depth
