"""Gives a program integer inputs and outputs, with ExecuTorch's own two passes."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torch.export import ExportedProgram

from harness.graphs.tensors import leaves
from harness.references.program_interface import IntegerForm, IntegerForms


class IntegerIoPass(ExportedProgramPassBase):  # type: ignore[misc]
    """Runs QuantizeInputs and QuantizeOutputs on one method, and remembers their scales.

    Those passes change the program that they were made with, whichever they are run on. So this
    one hands them the program that is being lowered.

    Args:
        given: A user's pass of either class. Without one, every float input and output is taken.
        prefix: What the names of the constant methods that store the scales begin with.
    """

    def __init__(self, given: Any = None, prefix: str | None = None) -> None:
        self._given = given
        self._prefix = prefix
        self._done: list[Any] = []
        self.forms = IntegerForms({}, {})

    def call(self, program: ExportedProgram) -> Any:
        """Remove the quantize steps at the edges of `program`."""
        returned = [
            n for n, spec in enumerate(program.graph_signature.output_specs) if _is_returned(spec)
        ]
        self._done = [copy.copy(self._given)] if self._given else list(self._for_all(program))
        for done in self._done:
            done.edge_program_manager, done.exported_program = None, program
            done(program.graph_module)
            for index, args in getattr(done, "quant_args", {}).items():
                self.forms.inputs[index] = _form(done, f"input{index}", args)
            for index, args in getattr(done, "dequant_args", {}).items():
                self.forms.outputs[returned.index(index)] = _form(done, f"output{index}", args)
        program.graph_module.recompile()
        outputs = leaves(program.graph.output_node().args)
        for spec, output in zip(program.graph_signature.output_specs, outputs, strict=True):
            if isinstance(output, torch.fx.Node):
                spec.arg.name = output.name
        return ExportedProgramPassResult(program, True)

    def store_scales(self, edge: Any) -> None:
        """Add the constant methods, such as `input0_scale`, that firmware reads the scales from."""
        for done in self._done:
            done.edge_program_manager = edge
            done.edge_manager_update_quant_config_methods_all()

    def _for_all(self, program: ExportedProgram) -> Iterator[Any]:
        signature = program.graph_signature
        placeholders = zip(signature.input_specs, program.graph.nodes, strict=False)
        inputs = [node for spec, node in placeholders if spec.kind.name == "USER_INPUT"]
        floats = [number for number, node in enumerate(inputs) if _is_float(node) and node.users]
        yield QuantizeInputs(None, floats, self._prefix)
        outputs = zip(signature.output_specs, leaves(program.graph.output_node().args), strict=True)
        floats = [
            number
            for number, (spec, node) in enumerate(outputs)
            if spec.kind.name == "USER_OUTPUT" and _is_float(node)
        ]
        yield QuantizeOutputs(None, floats, self._prefix)


def is_io_pass(given: Any) -> bool:
    """Return whether `given` is an instance of QuantizeInputs or QuantizeOutputs."""
    return isinstance(given, QuantizeInputs | QuantizeOutputs)


def _form(done: Any, name: str, args: Any) -> IntegerForm:
    prefix = "" if done.param_prefix_name is None else f"{done.param_prefix_name}_"
    scale, zero_point, lowest, highest, dtype = args[:5]
    return IntegerForm(scale, zero_point, lowest, highest, dtype, f"{prefix}{name}")


def _is_returned(spec: Any) -> bool:
    return spec.kind.name in ("USER_OUTPUT", "USER_INPUT_MUTATION")


def _is_float(node: Any) -> bool:
    value = getattr(node, "meta", {}).get("val")
    return isinstance(value, torch.Tensor) and value.is_floating_point()
