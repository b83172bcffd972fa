"""`etconform check`, on real targets."""

import numpy as np
import torch
from torch import nn

from harness.finding.diagnosing.reasons import rejections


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


def test_a_network_that_sways_is_held_to_its_own_sway_and_the_limits_are_stated(net, etconform):
    net("from tests.modules import swaying_network as make")
    status, printed = etconform("check", "net.py:make", "--target", "xnnpack_int8")
    assert status == 0
    assert "met the rule 'quantized_swaying'" in printed and "The limits follow" in printed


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
    assert (
        "max_pool2d.default, which became some of these: stride" in printed
        and "device vs float model" in printed
    )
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
    assert "aten.remainder.Scalar, operator 7 of 10: wrap (Wrap), from net.py:6" in printed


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


def test_reasons_are_read_from_executorchs_own_table():
    from executorch.exir.backend.utils import WhyNoPartitionReporter
    from executorch.exir.dialects._ops import ops as exir_ops

    graph, reporter = torch.fx.Graph(), WhyNoPartitionReporter()
    long_name = exir_ops.edge.aten._native_batch_norm_legit_no_training.default
    reason = "A reason that is long enough to be wrapped over several lines of its cell"
    reporter.report_reject(graph.call_function(long_name), reason)
    reporter.report_reject(graph.call_function(exir_ops.edge.aten.abs.default), "Short")
    expected = [
        ("aten._native_batch_norm_legit_no_training.default", reason),
        ("aten.abs.default", "Short"),
    ]
    assert rejections(reporter.get_table_report()) == expected
