"""For the U55, Vela reads one value for a whole row after a minimum that is reshaped.

The last subtraction takes its second operand with a depth of 1, and so broadcasts it.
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
        return x.amin(-1)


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

found = re.findall(r"broadcast_c = BROADCAST_MODE_(\w+)", commands)
print("Broadcast of the depth, in each operation that sets it:", found)
sys.exit("ENABLE" in found)
