"""`etconform check PROGRAM.pte --model`, and the .pt files that also need torch."""

import numpy as np
import pytest
import torch

from tests.programs.test_reading import FILES

MODELS = """
    from tests.programs.models import Counter, converted_net, net

    def nudged():
        module, inputs = net()
        module[2].weight.data *= 1.0001
        return module, inputs

    def doubled():
        module, inputs = net()
        module[2].weight.data *= 2
        return module, inputs

    def counter():
        x = torch.arange(4.0)
        return {"module": Counter(), "inputs": x, "methods": {"peek": x}}
"""


@pytest.mark.parametrize(
    ("program", "words", "status", "text"),
    [
        ("xnnpack", "net", 0, "3 input sets met the rule 'float'"),
        ("xnnpack", "nudged", 1, "times its bound"),
        ("xnnpack_int8", "converted_net", 0, "met the rule 'quantized_chain'"),
        ("u55_int8_io", "net", 0, "only held to the float model under the noise limit"),
        ("u55", "doubled", 1, "u55: mismatch"),
        ("counter", "counter", 0, "calls were made in order"),
        ("counter", "counter --method peek", 0, "No call runs the method 'forward'"),
        ("cpu", "converted_net", 2, "is quantized, and"),
        ("counter", "net", 2, "The module's input 0 is float32[1, 3, 8, 8], but"),
    ],
)
def test_a_program_is_held_to_its_module(net, etconform, program, words, status, text):
    net(MODELS)
    found = etconform("check", str(FILES / f"{program}.pte"), *f"--model net.py:{words}".split())
    assert found[0] == status and text in found[1], found[1]


def test_pt_files_hold_several_calls(etconform):
    x, y = (torch.from_numpy(np.load(FILES / name)) for name in ("x.npy", "y.npy"))
    torch.save([(x,), (x.to(memory_format=torch.channels_last),)], "in.pt")
    torch.save([y, y], "out.pt")
    words = ["check", str(FILES / "cpu.pte"), "--inputs", "in.pt", "--expected", "out.pt"]
    status, printed = etconform(*words)
    assert status == 0 and "288 elements of 2 input sets" in printed
