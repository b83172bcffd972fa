"""Finds whether a method's calls run every branch and loop body of its control flow."""

from collections.abc import Mapping, Sequence

from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.nn import Module

from harness.graphs.model import Example
from harness.references.references import Buffers, call_afresh


def methods_with_every_branch_taken(
    exports: Mapping[str, ExportedProgram], examples: Sequence[Example]
) -> frozenset[str]:
    """Run `examples` in PyTorch, and name the methods with control flow of which every part ran."""
    modules = {name: exported.module(check_guards=False) for name, exported in exports.items()}
    branches = {
        name: {part for part in module.modules() if isinstance(part, GraphModule)} - {module}
        for name, module in modules.items()
    }
    ran: set[Module] = set()
    for branch in (branch for own in branches.values() for branch in own):
        branch.register_forward_hook(lambda part, inputs, outputs: ran.add(part))
    state: Buffers = {}
    for example in examples:
        state = state if example.continues else {}
        call_afresh(modules[example.method], example.arguments, state)
    return frozenset(name for name, own in branches.items() if own and own <= ran)
