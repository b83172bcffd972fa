"""The modules that lowering calls. They take seconds to import, which a cached case saves.

Functions are looked up on these modules at each call, so that a patch to one is seen.
"""

# Registers the quantized out variants that to_executorch needs.
import executorch.kernels.quantized  # noqa: F401
from executorch import exir
from torchao.quantization.pt2e import quantize_pt2e

__all__ = ["exir", "quantize_pt2e"]
