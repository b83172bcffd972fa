"""Small modules and faults for the tests of ExecuTorch's testers."""

import torch
from executorch.exir.dialects._ops import ops as exir_ops

DELEGATE = "torch.ops.higher_order.executorch_call_delegate"


class Add(torch.nn.Module):
    def forward(self, x, y):
        return x + y


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y=None):
        return self.function(x) if y is None else self.function(x, y)


def inputs(count=2):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(4, 64, generator=generator) for _ in range(count))


def lowered(tester, run_passes=None):
    """This way takes a third of the time of `to_edge_transform_and_lower`."""
    tester.to_edge()
    if run_passes is not None:
        tester.run_passes(run_passes)
    return tester.partition().to_executorch()


def subtracting(program):
    """A faulty pass that turns each addition into a subtraction, in either dialect."""
    for node in program.graph.nodes:
        for aten in (torch.ops.aten, exir_ops.edge.aten):
            if node.target is aten.add.Tensor:
                node.target = aten.sub.Tensor
    program.graph_module.recompile()
    return program
