"""The calls that lowering is made of. They take seconds to import, which a cached case saves."""

# Registers the quantized out variants that to_executorch needs.
import executorch.kernels.quantized  # noqa: F401
from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

__all__ = [
    "EdgeCompileConfig",
    "convert_pt2e",
    "prepare_pt2e",
    "to_edge",
    "to_edge_transform_and_lower",
]
