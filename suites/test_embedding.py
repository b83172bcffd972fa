"""Table look-ups."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as fn

from harness import Case, Input, suite
from harness.lowering.toolchain_state import importing_toolchain
from harness.suites.parts import Function
from harness.testing.chain import Chain

ROWS, WIDTH = 11, 64
INDEX_DTYPES = {"int32": torch.int32, "int64": torch.int64}
# More indices than rows, so that some repeat.
SHAPES = {"rank0": (), "rank1": (13,), "rank2": (3, 5), "rank3": (2, 1, 7), "rank4": (2, 3, 1, 2)}


def indices(shape: tuple[int, ...] = (3, 5), dtype: torch.dtype = torch.int32) -> Input:
    """Describe an input of indices that cover the table."""
    return Input(shape, dtype=dtype, low=0, high=ROWS - 1)


def table(**options: Any) -> nn.Module:
    """Build the usual table, with `nn.Embedding`'s `options`."""
    return nn.Embedding(ROWS, WIDTH, **options)


def lookup(name: str, make: Callable[[], nn.Module], *inputs: Input, **options: Any) -> Case:
    """Make a case that looks indices up in the module that `make` builds."""
    wide = any(given.dtype is torch.int64 for given in inputs)
    needs = ["embedding", "int64_indices"] if wide else ["embedding"]
    return Case(name, make, inputs, needs=needs, **options)


def tied() -> nn.Module:
    """Build a lookup and a linear layer that share one table, as a language model's ends do."""
    return Function(lambda shared, x: fn.linear(shared(x), shared.weight), table())


def packed(
    name: str, bits: torch.dtype, group: int, index_dtype: torch.dtype, *, zero_points: bool = False
) -> Case:
    """Make a case whose table holds `bits` integers, with a scale for each `group` of them.

    One fused kernel looks them up, by indices of `index_dtype`.
    """

    def module() -> nn.Module:
        from torchao.quantization import IntxWeightOnlyConfig, MappingType, PerGroup, quantize_

        # randn's last bit varies with the processor, and each group's extreme lands on a tie.
        model = nn.Sequential(table(_weight=torch.rand(ROWS, WIDTH) * 6 - 3))
        mapping = MappingType.ASYMMETRIC if zero_points else MappingType.SYMMETRIC
        config = IntxWeightOnlyConfig(bits, PerGroup(group), mapping)
        quantize_(model, config, lambda layer, _: isinstance(layer, nn.Embedding))
        return model

    def stages(chain: Chain) -> None:
        with importing_toolchain():
            from executorch.exir import ExecutorchBackendConfig

        chain.export().to_edge().partition()
        chain.to_executorch(ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True))
        chain.check_not("aten.embedding")

    return Case(name, module, [indices(dtype=index_dtype)], needs=["cpu_kernel"], stages=stages)


test_embedding = suite(
    [
        lookup("small", lambda: nn.Embedding(ROWS, 3), indices(), tier="smoke", on_variants=True),
        *(
            lookup(
                f"{rank}_{name}", table, indices(shape, dtype), tier="standard" if shape else "full"
            )
            for rank, shape in SHAPES.items()
            for name, dtype in INDEX_DTYPES.items()
        ),
        lookup("table_as_input", lambda: Function(fn.embedding), indices(), Input((ROWS, WIDTH))),
        lookup("padding_index", lambda: table(padding_idx=0), indices()),
        lookup("padding_index_last", lambda: table(padding_idx=-1), indices(), tier="full"),
        lookup("one_column", lambda: nn.Embedding(ROWS, 1), indices(), tier="full"),
        lookup(
            "large_table",
            lambda: nn.Embedding(70_000, 4),
            Input((40,), dtype=torch.int32, low=0, high=69_999, edges=(255, 256, 65_535, 65_536)),
            tier="full",
        ),
        lookup(
            "shared_table",
            lambda: Function(lambda shared, x, y: (shared(x), shared(y)), table()),
            indices(),
            indices((4,)),
        ),
        lookup("tied_linear", tied, indices(), tier="full"),
        lookup("into_linear", lambda: nn.Sequential(table(), nn.Linear(WIDTH, 9)), indices()),
        *(
            packed(f"{bits_name}_groups_of_{group}_{name}", bits, group, dtype)
            for bits_name, bits in (("8bit", torch.int8), ("4bit", torch.int4))  # type: ignore[attr-defined]
            for group in (32, WIDTH)
            for name, dtype in INDEX_DTYPES.items()
        ),
        packed("4bit_zero_points", torch.int4, 16, torch.int64, zero_points=True),  # type: ignore[attr-defined]
    ]
)
