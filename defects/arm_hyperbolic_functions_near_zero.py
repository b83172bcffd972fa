"""`sinh`, `asinh` and `atanh` lose their digits near zero, in float32 too."""

import torch
import tosa_reference_model
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
    def forward(self, x):
        return x.sinh(), x.asinh(), x.atanh()


model = Model().eval().requires_grad_(False)
inputs = (torch.tensor([1e-7, 1e-5]),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

spec = TosaCompileSpec("TOSA-1.0+FP")
edge = to_edge_transform_and_lower(exported, partitioner=[TOSAPartitioner(spec)])


def run_delegate(lowered, *tensors):
    arrays, status = tosa_reference_model.run(lowered.processed_bytes, [x.numpy() for x in tensors])
    assert status == tosa_reference_model.GraphStatus.TOSA_VALID, status
    return [torch.from_numpy(array) for array in arrays]


graph = edge.exported_program().module(check_guards=False)
for node in graph.graph.nodes:
    if node.target is torch.ops.higher_order.executorch_call_delegate:
        node.target = run_delegate
found = tree_leaves(torch.fx.Interpreter(graph).run(*inputs))
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
