"""For the U55, Vela loses a slice of channels before the rescale of a sum.

The operation keeps the whole tensor's depth of 7, and writes to places that have room for 5.
"""

import os
import re
import sys
import tempfile

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Model(torch.nn.Module):
    def forward(self, x):
        part = (x + x)[..., 1:-1]
        return part + part


model, inputs = Model(), (torch.randn(2, 3, 5, 7),)
spec = EthosUCompileSpec("ethos-u55-128", extra_flags=["--verbose-register-command-stream"])
quantizer = EthosUQuantizer(spec)
quantizer.set_global(get_symmetric_quantization_config())
observed = prepare_pt2e(torch.export.export(model, inputs).module(check_guards=False), quantizer)
observed(*inputs)
exported = torch.export.export(convert_pt2e(observed), inputs)

# Vela prints its commands from C++.
with tempfile.TemporaryFile("w+") as printed:
    terminal = os.dup(1)
    os.dup2(printed.fileno(), 1)
    to_edge_transform_and_lower(exported, partitioner=[EthosUPartitioner(spec)])
    sys.stdout.flush()
    os.dup2(terminal, 1)
    printed.seek(0)
    commands = printed.read()

pattern = r"OFM_DEPTH_M1 +(\d+),.*\n(?:.*\n){0,2}?.*OFM_STRIDE_X .* addr = (\w+)"
found = [(int(depth) + 1, int(stride, 16)) for depth, stride in re.findall(pattern, commands)]
print("Each output's depth, and the bytes from one place to the next:", found)
sys.exit((7, 5 * 4) in found)
