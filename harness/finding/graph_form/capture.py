"""Turns a module into a graph, through torch.export."""

import dataclasses
import operator
from typing import Any

import torch
from torch.fx import Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from harness.core.errors import UsageError
from harness.core.heavy_imports import heavy_imports
from harness.finding.attempts import Model
from harness.finding.graph_form.graph import Graph, GraphCall, Leaf, Ref, Role
from harness.graphs.fx import operator_name
from harness.graphs.layers import source_line
from harness.graphs.model import split_arguments
from harness.graphs.tensors import cloned, leaves
from harness.references.references import copy_module

# The generated source uses these itself.
_RESERVED = {"aten", "calibration", "model", "operator", "os", "self", "torch"}
_RESERVED.update(dir(torch.nn.Module()))


def capture(model: Model) -> Graph:
    """Export `model`, and return it as a graph whose leaves hold its weights and inputs.

    Raises:
        UsageError: It calls something that is no operator, such as `torch.cond`.
    """
    with heavy_imports():
        arguments = split_arguments(cloned(model.inputs))
        program = torch.export.export(copy_module(model.module).eval(), *arguments)
        if any(map(is_traceable_wrapper_subclass, program.state_dict.values())):
            # This takes a tensor subclass, such as torchao's, apart into plain tensors.
            program = program.run_decompositions({})
    names = {
        node: f"{node.name}_" if node.name in _RESERVED else node.name
        for node in program.graph.nodes
    }
    stored: dict[str, Any] = {**program.state_dict, **program.constants}
    given = zip(*map(leaves, (model.inputs, *model.calibration)), strict=True)

    found: list[Leaf] = []
    # Export lists a shared layer's weights under each of their names.
    first_use: dict[tuple[object, ...], str] = {}
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        samples = next(given) if spec.target is None else (stored[spec.target],)
        if not isinstance(tensor := samples[0], torch.Tensor):
            continue
        role: Role = "parameter" if spec.kind.name == "PARAMETER" else "buffer"
        if spec.target is None:
            role = "input"
        else:
            memory = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
            names[node] = first_use.setdefault(memory, names[node])
        if all(leaf.name != names[node] for leaf in found):
            found.append(Leaf.holding(names[node], role, samples))

    calls = [_call(node, names) for node in program.graph.nodes if node.op == "call_function"]
    returned = leaves(program.graph.output_node().args)
    outputs = [names[output] for output in returned if isinstance(output, Node)]
    return Graph((), (), ()).edited(leaves=found, calls=calls, outputs=outputs)


def _call(node: Node, names: dict[Node, str]) -> GraphCall:
    target: Any = node.target
    is_builtin = getattr(operator, getattr(target, "__name__", ""), None) is target
    if not is_builtin and not isinstance(target, torch._ops.OpOverload):
        raise UsageError(
            f"The model cannot be cut into operators, since it calls {operator_name(target)}. "
            "Try the module inside that call"
        )
    kwargs = {key: _with_refs(value, names) for key, value in node.kwargs.items()}
    call = GraphCall.of(names[node], target, _with_refs(node.args, names), kwargs)
    for_effect = call.works_in_place and not node.users
    return dataclasses.replace(call, for_effect=for_effect, origin=_origin(node))


def _with_refs(value: Any, names: dict[Node, str]) -> Any:
    if isinstance(value, list | tuple):
        return [_with_refs(item, names) for item in value]
    return Ref(names[value]) if isinstance(value, Node) else value


def _origin(node: Node) -> str:
    """Say where the user's model makes a call, as in `layer1.0.conv1 (Conv2d), from net.py:12`."""
    path, kind = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    parts = [f"{path} ({str(kind).rpartition('.')[2]})"] if path else []
    line = source_line(node)
    return ", ".join([*parts, f"from {line}"] if line else parts)
