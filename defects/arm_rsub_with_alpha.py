"""The quantizer drops the `alpha` of `rsub`."""

import torch
import tosa_reference_model
from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch.utils._pytree import tree_leaves
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.ops.aten.rsub.Scalar(x, 2.5, -2)


model = Model().eval().requires_grad_(False)
inputs = (torch.linspace(-2, 3, 6),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

spec = TosaCompileSpec("TOSA-1.0+INT")
quantizer = TOSAQuantizer(spec)
quantizer.set_global(get_symmetric_quantization_config())
observed = prepare_pt2e(exported.module(check_guards=False), quantizer)
observed(*inputs)
exported = torch.export.export(convert_pt2e(observed), inputs)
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
torch.testing.assert_close(found, expected, rtol=0, atol=0.2)
