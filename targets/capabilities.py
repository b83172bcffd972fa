"""What each target declares that it cannot do. A case that needs such a feature is `unsupported`.

A feature is an operator's name, or one of the few others below. These are limits that the back end
or the hardware states; a defect gets an expectation instead.
"""

from collections.abc import Callable, Mapping

from harness.target import DYNAMIC_SHAPES

Lacks = Callable[[str], str | None]

# A case whose subject is a CPU kernel, such as the quantize step at a program's edge.
_CPU_KERNEL = {"cpu_kernel": "This case tests a CPU kernel, which no delegate takes"}
_ARM = _CPU_KERNEL | {
    DYNAMIC_SHAPES: "TOSA 1.0 graphs, and so Ethos-U programs, have static shapes",
    "int64_indices": "TOSA has no 64-bit integers, so indices must be int32",
}


def _each(features: str, reason: str) -> dict[str, str]:
    return {feature: reason.format(feature) for feature in features.split()}


def _all_but(lacking: Mapping[str, str]) -> Lacks:
    return lacking.get


def _only(features: str, reason: str) -> Lacks:
    offered = {DYNAMIC_SHAPES, *features.split()}
    return lambda feature: None if feature in offered else reason.format(feature)


XNNPACK = _only(
    """
    abs add avg_pool2d batch_norm bmm cat clamp conv1d conv2d conv_transpose2d div elu exp gelu
    hardswish hardtanh leaky_relu linear log max_pool2d maximum mean minimum mul neg pad permute
    relu reshape rsqrt sigmoid silu slice softmax sqrt sub tanh upsample_bilinear2d wide_stride
    """,
    "XNNPACK's partitioner does not take {}",
)
XNNPACK_INT8 = _only(
    "add batch_norm cat conv1d conv2d conv_transpose2d linear mul prequantized relu wide_stride",
    "XNNPACK's quantizer has no static int8 pattern for {}",
)
XNNPACK_DYNAMIC = _only(
    "conv2d linear relu wide_stride", "XNNPACK's quantizer has no dynamic pattern for {}"
)
TOSA_FP = _all_but(_ARM | {"prequantized": "TOSA's FP profile has no quantized operators"})
TOSA_INT = U85 = _all_but(_ARM)
U55 = _all_but(
    _ARM
    | _each("embedding eq ge gt upsample_bilinear2d where", "The Ethos-U55 has no {}")
    | {"wide_stride": "The Ethos-U55 takes a stride above 3 only without padding and dilation"}
)
