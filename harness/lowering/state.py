"""What the stages have made so far. It lives in the lowering process, and never leaves it."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from harness.graphs.model import ModelUnderTest
from harness.graphs.tensors import cloned
from harness.interfaces.backend import Backend
from harness.judging.rules import rule_named
from harness.references.input_sets import InputSets
from harness.references.references import References, copy_module


class LoweringState:
    """One module on its way to a program. Each stage in `stages.py` fills in more of it.

    Args:
        load_backend: Imports the target's back end. It is not called for a cached case.
        make_model: Builds the module and its inputs, once the seed is set.
        seed: For the weights and the input sets.
        rule: The name of a rule to use in place of the automatic choice.
        allows_shortcut: Whether the back end may prune its quantizer's patterns.
    """

    # Set by RunEager.
    model: ModelUnderTest
    float_export: ExportedProgram
    own_operators: tuple[str, ...]
    input_sets: InputSets
    # Set by Export.
    exported: ExportedProgram
    # Set by ToEdge.
    edge_config: Any
    # Set by ToExecutorch: ExecuTorch's program manager, and each delegate's bytes.
    program: Any
    blobs: Sequence[bytes]

    def __init__(
        self,
        load_backend: Callable[[], Backend],
        make_model: Callable[[], ModelUnderTest],
        seed: int,
        rule: str | None,
        allows_shortcut: bool,
    ) -> None:
        self._load_backend = load_backend
        self.make_model = make_model
        self.seed = seed
        self.rule = rule
        self.allows_shortcut = allows_shortcut
        self.quantized: GraphModule | None = None
        self.references: References | None = None
        self.edge_passes: list[Any] = []
        # ExecuTorch's edge program manager, once it is partitioned.
        self.edge: Any = None

    @functools.cached_property
    def backend(self) -> Backend:
        """The target's back end, which is imported on first use."""
        return self._load_backend()

    @property
    def module(self) -> torch.nn.Module:
        """The module that is lowered: the quantized one, if there is one."""
        return self.model.module if self.quantized is None else self.quantized

    def export(self) -> ExportedProgram:
        """Export a copy of `module`, since passes may change the weights that a program shares."""
        arguments = cloned(self.model.examples[0].arguments)
        shapes = self.model.dynamic_shapes
        return torch.export.export(copy_module(self.module), arguments, dynamic_shapes=shapes)

    def lower(self, partitioners: list[Any], *, keep_exported: bool = False) -> Any:
        """Call `to_edge_transform_and_lower`, on a copy of the program if `keep_exported`."""
        from harness.lowering.upstream import exir

        return exir.to_edge_transform_and_lower(
            copy.deepcopy(self.exported) if keep_exported else self.exported,
            transform_passes=self.edge_passes or None,
            partitioner=partitioners or None,
            compile_config=copy.copy(self.edge_config),
        )

    def read_references(self, exported: ExportedProgram) -> References:
        """Prepare the references from `exported`, which no pass may have touched."""
        named = None if self.rule is None else rule_named(self.rule)
        half = self.backend.computes_in_half
        return References(self.model.module, self.quantized, exported, self.export, named, half)
