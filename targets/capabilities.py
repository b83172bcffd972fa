"""What each target declares that it cannot do. A case that needs such a feature is `unsupported`.

A feature is an operator's name, `dtype_NAME`, or one of the few others below. These are limits that
the back end or the hardware states; a defect gets an expectation instead.
"""

from collections.abc import Callable

from harness.interfaces.target import DYNAMIC_SHAPES

Lacks = Callable[[str], str | None]

# A case whose subject is a CPU kernel, such as the quantize step at a program's edge.
_CPU_KERNEL = {"cpu_kernel": "This case tests a CPU kernel, which no delegate takes"}
_ARM = _CPU_KERNEL | {
    DYNAMIC_SHAPES: "TOSA 1.0 graphs, and so Ethos-U programs, have static shapes",
    "int64_indices": "TOSA has no 64-bit integers, so indices must be int32",
    "prequantized": "Arm's partitioner takes only what its own quantizer has quantized",
    # Not the operator's own name, since the dtype matrix lowers it to check that it is declined.
    "declined_by_arm": "Arm's partitioner does not take this operator",
    "reshape": "Arm's partitioner leaves a partition that only reshapes on the CPU",
}


def _lacks_all(features: str, reason: str) -> dict[str, str]:
    return {feature: reason.format(feature) for feature in features.split()}


_ARM |= _lacks_all(
    """
    atan2 batch_norm_of_batch bucketize bucketize_scalar cdist conj_physical conv_transpose1d
    convolution_backward cummin diagonal div_floor_scalar dropout fft_rfft grid_sampler_2d log2 map
    masked_scatter masked_select max_all max_pool2d_backward max_pool2d_indices min_all narrow pdist
    pow_of_scalar prod_all repeat_interleave scan scatter shifts_by_scalar topk_indices trunc
    upsample_bicubic2d_aa upsample_bilinear2d_aa var_mean view_as_real
    """,
    "Arm's partitioner does not take {}",
)
_ARM_INT = (
    _ARM
    | {"unquantized": "Arm's integer profile takes floats only as quantized values"}
    | _lacks_all(
        """
        argmax_int32 copy fill_tensor isinf isnan pow_tensor prod scalar_overloads
        to_bool to_float16 to_int32 topk unfold
        """,
        "Arm's quantizer has no pattern for {}",
    )
)


def _lacks_all_but(features: str, reason: str) -> Lacks:
    offered = {DYNAMIC_SHAPES, "scenarios", *features.split()}
    return lambda feature: None if feature in offered else reason.format(feature)


def _u55_subset(npu: str) -> dict[str, str]:
    """Return the limits that Arm's partitioner sets for the U55 and the U65 alike."""
    return (
        _ARM_INT
        | _lacks_all(
            """
            any bitwise_and bitwise_not bitwise_or bitwise_xor cond conv3d div_trunc embedding eq
            gather ge gt index index_put index_select le logical_and logical_not logical_or
            logical_xor lt masked_fill ne select_scatter sign slice_scatter tril
            upsample_bilinear2d where while_loop
            """,
            f"The {npu} has no {{}}",
        )
        | {
            "batch_of_images": f"The {npu} averages and resizes only a batch of one",
            "flip": f"The {npu} flips only the channels or the rows of an image",
            "to_int8": f"The {npu} has no cast from int32",
            "wide_stride": f"The {npu} takes a stride above 3 only without padding and dilation",
        }
    )


_CPU = {"while_loop": "ExecuTorch's emitter takes no while_loop"} | _lacks_all(
    "erfinv shift_operators", "ExecuTorch has no CPU kernel for {}"
)
CPU = _CPU.get
PORTABLE = (_CPU | _lacks_all("fft_irfft linear_kernel", "ExecuTorch has no portable {}")).get
XNNPACK = _lacks_all_but(
    """
    abs add avg_pool2d batch_norm bmm cat clamp conv1d conv2d conv_transpose2d div elu exp gelu
    hardswish hardtanh leaky_relu linear log max_pool2d maximum mean minimum mul neg pad permute
    relu reshape rsqrt sigmoid silu slice softmax sqrt sub tanh upsample_bilinear2d
    _softmax addmm ceil clone constant_pad_nd convolution cos floor max max_pool2d_with_indices mm
    pow sin unsqueeze view max_values mean_of_image mm_by_weight prelu to_channels_last
    batch_of_images cond empty_tensors map scan unfused unquantized
    dtype_float16 dtype_float32 grouped_transposed one_channel_groups per_tensor_weights
    same_padding wide_stride
    """,
    "XNNPACK's partitioner does not take {}",
)
XNNPACK_INT8 = _lacks_all_but(
    """
    add batch_norm cat conv1d conv2d conv_transpose2d linear mul relu
    empty_tensors one_channel_groups per_tensor_weights prequantized same_padding wide_stride
    """,
    "XNNPACK's quantizer has no static int8 pattern for {}",
)
# Its quantizer skips a convolution whose groups have one input channel, such as a depthwise one.
# An empty tensor has no range from which to choose a scale.
XNNPACK_DYNAMIC = _lacks_all_but(
    "conv2d linear relu same_padding wide_stride",
    "XNNPACK's quantizer has no dynamic pattern for {}",
)
U85 = _ARM_INT.get
TOSA_INT = (
    _ARM_INT
    | _lacks_all("integer_control_flow while_loop", "TOSA 1.0 INT has {} only as an extension")
).get
TOSA_FP = (
    _ARM
    | _lacks_all(
        "dtype_bfloat16 dtype_float64 dtype_int64 dtype_uint8 dtype_uint16", "TOSA 1.0 FP has no {}"
    )
    | _lacks_all(
        "integer_bits integer_control_flow log10 to_int8 topk_of_several while_loop",
        "Arm's float profile does not take {}",
    )
    | {"int64_mask": "The decomposition computes a mask in int64, which TOSA 1.0 FP lacks"}
    | {"narrow_integer_arithmetic": "TOSA 1.0 FP only moves and casts 8-bit and 16-bit integers"}
).get
_U55 = _u55_subset("Ethos-U55")
U55 = _U55.get
U65 = _u55_subset("Ethos-U65").get
U55_A16W8 = (_U55 | {"bmm": "The Ethos-U55 multiplies two activations only in int8"}).get
_EXYNOS = (
    _CPU_KERNEL
    | _lacks_all("abs elu eq erf expm1 ge gt reciprocal where", "Samsung has no builder for {}")
    | _lacks_all("dtype_bfloat16 dtype_float64", "Samsung's graphs have no {}")
    | {"scenarios": "Samsung's runner makes one call of `forward` for each load"}
)
EXYNOS = _EXYNOS.get
EXYNOS_INT8 = (
    _EXYNOS
    | _lacks_all(
        "amax conv_transpose2d exp log maximum minimum neg same_padding",
        "Samsung's quantizer has no annotator for {}",
    )
).get
