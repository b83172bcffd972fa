"""`etconform check`, on real targets."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn

from harness.cli import main
from harness.results.results_file import read_results


def test_a_pt2_is_checked_on_each_target_with_its_calibration_data(etconform):
    module, image = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).eval(), torch.rand(1, 3, 8, 8)
    torch.export.save(torch.export.export(module, (image,)), "net.pt2")
    np.save("images.npy", torch.rand(5, 3, 8, 8))
    words = "check net.pt2 --calibration images.npy --target cpu --target u85 --device host"
    assert etconform(*words.split())[0] == 2
    status, printed = etconform(*words.split()[:-2])
    assert status == 0
    assert "Calibration sets: 5 cpu: pass (on host)" in printed
    assert "Delegated conv2d, relu, in 1 delegate call" in printed
    assert "device vs TOSA graph: 0 of 432 elements differ" in printed


def test_work_on_the_cpu_comes_with_its_reason_and_is_still_compared(net, etconform):
    net("""
        def make():
            return nn.Sequential(nn.Conv2d(2, 2, 1), nn.MaxPool2d(1, 2)), torch.randn(1, 2, 6, 6)
        def wide():
            return nn.Sequential(nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 3, 4, 1)), make()[1]
    """)
    status, printed = etconform("check", "net.py:make", "--target", "xnnpack")
    assert status == 1 and "xnnpack: not_delegated" in printed
    assert "Delegated convolution, in 1 delegate call" in printed
    assert "aten.max_pool2d.default: stride" in printed and "device vs float model" in printed
    accept = printed.partition("To accept these, add ")[2].partition(" Error")[0].split()
    assert etconform("check", "net.py:make", "--target", "xnnpack", *accept)[0] == 0

    printed = etconform("check", "net.py:wide", "--target", "u55")[1]
    assert "aten.convolution.default: Convolution stride must be in [1, 3]" in printed


def test_a_mismatch_is_traced_to_its_first_operator(net, etconform):
    net("""
        class Wrap(nn.Module):
            def forward(self, x):
                return x % 5

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.wrap = Wrap()

            def forward(self, x):
                for _ in range(6):
                    x = x - 1
                return -(self.wrap(x) * 2 + x)

        def make():
            return Net(), torch.arange(-9, 9)
    """)
    status, printed = etconform("check", "net.py:make", "--target", "cpu")
    assert status == 1
    assert "First departure: wrap (remainder, from net.py:6)" in printed
    printed = etconform("check", "net.py:make", "--target", "cpu", "--no-layers")[1]
    assert "aten.remainder.Scalar, operator 7 of 10: wrap (Wrap), from net.py:6" in printed


def test_layers_and_a_dataset_reach_the_result(net, capfd):
    net("def make(): return nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 3)), torch.randn(2, 4)")
    for name in ("a.npy", "b.npy"):
        np.save(name, torch.randn(40, 4))
    words = "check net.py:make --target xnnpack --layers --json --dataset a.npy b.npy"
    assert main(words.split()) == 0
    result = json.loads(capfd.readouterr().out)
    assert [layer["module"] for layer in result["layers"]] == ["0", "1"]
    assert result["accuracy"] == {"float_model": 1, "device": 1}
    assert main([*words.split(), "--rule", "quantized_swaying"]) == 2


def test_a_model_that_does_not_export_is_refused_with_its_line(net, etconform):
    net("""
        class Net(nn.Module):
            def forward(self, x):
                return x if x.sum() > 0 else -x

        def make():
            return Net(), torch.ones(3)
    """)
    status, printed = etconform("check", "net.py:make", "--target", "cpu")
    assert status == 2
    assert "The model does not export" in printed and "net.py:6: return x if" in printed
    assert "Traceback" not in printed


SCENARIOS = """
    from harness import Call
    from tests.programs.models import Counter

    class Wrapping(Counter):
        def forward(self, x):
            self.total.sub_(x)
            return self.total.long() % 5

    class Masked(nn.Module):
        def forward(self, x, *, mask=None, **further):
            print("from the model")
            return (x * mask).cumsum(0) + further["shift"]

    def methods():
        x = torch.arange(4.0)
        calls = [Call("forward", (x,)), Call("peek", (-x,))]
        return {"module": Counter(), "inputs": x, "methods": {"peek": x}, "calls": calls}

    def wrapping():
        return Wrapping(), torch.tensor([0.5, 0.75, 0.25, 0.5])

    def keywords():
        return Masked(), {"shift": torch.rand(4), "x": torch.randn(4), "mask": torch.rand(4)}

    def mistyped():
        return {"module": Counter(), "call": []}
"""


def test_json_is_alone_on_stdout_and_the_stages_are_on_stderr(net, capfd):
    net(SCENARIOS)
    words = "check net.py:keywords --target xnnpack --on-cpu any --json --report out"
    assert main(words.split()) == 0
    printed = capfd.readouterr()
    result = json.loads(printed.out)
    assert (result["verdict"], result["case"]) == ("pass", "net.py:keywords")
    assert "aten.cumsum.default" in result["left_on_cpu"]
    assert "s] xnnpack: partition" in printed.err and "from the model" in printed.err
    assert [found.id for found in read_results(Path("out/results.jsonl"))] == [result["id"]]
    assert Path("out/model-xnnpack.html").exists()


def test_a_factory_gives_methods_and_calls(net, etconform):
    net(SCENARIOS)
    status, printed = etconform("check", "net.py:methods", "--target", "cpu")
    assert status == 0 and "8 elements of 2 calls" in printed
    status, printed = etconform("shrink", "net.py:methods", "--target", "cpu")
    assert status == 2 and "Leave `methods`, `calls` out of the factory" in printed
    status, printed = etconform("check", "net.py:mistyped", "--target", "cpu")
    assert status == 2 and "Did you mean 'calls'?" in printed


def test_a_failure_in_a_later_call_is_named_and_is_not_shrunk(net, etconform):
    net(SCENARIOS)
    status, printed = etconform("check", "net.py:wrapping", "--target", "cpu")
    assert status == 1 and "First wrong call: call " in printed
    assert "Not searched for, since the model keeps state" in printed
    status, printed = etconform("shrink", "net.py:wrapping", "--target", "cpu")
    assert status == 2 and "The model keeps state" in printed


def test_quantized_io_reaches_the_tester(net, etconform, monkeypatch):
    programs = []
    monkeypatch.setattr(
        "harness.cli.check._Results.add", lambda _, result, kept: programs.append(kept.bundle)
    )
    net("from tests.programs.models import net as make")
    printed = etconform("check", "net.py:make", "--target", "xnnpack_int8", "--quantized-io")[1]
    assert "xnnpack_int8: pass" in printed
    assert programs[0].sets[0].inputs[0].spec.dtype == "int8"
