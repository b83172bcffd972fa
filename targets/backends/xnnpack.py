"""XNNPACK in float, in static int8 and in dynamic int8."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import torch
from executorch.backends.xnnpack.partition.graphs import bilinear_2d, sdpa
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)

from harness.graphs.rejections import RejectionListener
from harness.interfaces.backend import Backend, Rejection
from harness.targets.backends import sources


class Xnnpack(Backend):
    """Lowers to XNNPACK. If `quantized` is set, `dynamic` chooses dynamic over static int8."""

    delegates = True
    quantizes_io_in_delegate = True

    def __init__(self, *, quantized: bool = False, dynamic: bool = False) -> None:
        self._quantized = quantized
        self._dynamic = dynamic
        self._listener = RejectionListener("executorch.backends.xnnpack.partition")

    def quantizer(self, per_channel: bool | None) -> Any | None:
        """Return the symmetric int8 quantizer, or None for float."""
        if not self._quantized:
            return None
        # XNNPACK's dynamic kernels take per-channel weights only.
        per_channel = self._dynamic if per_channel is None else per_channel
        config = get_symmetric_quantization_config(
            is_per_channel=per_channel, is_dynamic=self._dynamic
        )
        return XNNPACKQuantizer().set_global(config)

    def prune_quantizer_patterns(self, quantizer: Any, operators: Collection[str]) -> str | None:
        """Remove the batch norm patterns if `operators` has none, and name that shortcut."""
        if any("batch_norm" in name for name in operators):
            return None
        # It exports each of these again for every graph, which is most of its time.
        patterns = quantizer.SUPPORTED_PATTERNS
        quantizer.SUPPORTED_PATTERNS = [
            pattern for pattern in patterns if "_bn" not in pattern.name
        ]
        return "no_batch_norm_patterns"

    def partitioner(self) -> Any:
        """Return XNNPACK's default partitioner."""
        return XnnpackPartitioner()

    def declared_operators(self) -> Collection[str]:
        """Return the operators of the partitioner's configs that take this target's precision."""
        quantized = "DYNAMIC_QUANT" if self._dynamic else "STATIC_QUANT"
        precision = quantized if self._quantized else "FP32"
        return [
            _with_namespace(name)
            for name, config in self.partitioner().target_partitioner_configs.items()
            if precision in (kind.name for kind in config.supported_precision_types())
            # These are torchao's quantize and dequantize steps.
            and not name.endswith("_affine.default")
        ]

    def partitioning(self) -> contextlib.AbstractContextManager[object]:
        """Return a context that collects the partitioner's reasons."""
        return self._listener.listening()

    def rejections(self) -> Sequence[Rejection]:
        """Return the partitioner's reasons. It gives none for an operator that it lacks."""
        return self._listener.rejections

    def source(self, per_channel: bool | None) -> str:
        """Return this set-up as Python source."""
        return sources.xnnpack(
            quantized=self._quantized, dynamic=self._dynamic, per_channel=per_channel
        )

    def warm_up(self) -> None:
        """Export the partitioner's patterns, which costs the first partition seconds."""
        bilinear_2d.get_graphs_dict()
        sdpa.get_graphs()


def _with_namespace(name: str) -> str:
    """Give a config's operator, such as `add.Tensor`, the namespace that the config leaves out."""
    packet, _, overload = name.partition(".")
    for namespace in ("dim_order_ops", "quantized_decomposed"):
        if hasattr(getattr(getattr(torch.ops, namespace), packet, None), overload):
            return f"{namespace}.{name}"
    return f"aten.{name}"
