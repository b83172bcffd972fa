"""A result says what a partitioner took, and why it left the rest."""

import contextlib
import logging

import pytest
import torch
from torch import nn

from harness import Tester, Verdict, check
from harness.graphs.rejections import RejectionListener
from tests.modules import randn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 2, 1)
        self.pools = nn.Sequential(nn.MaxPool2d(2), nn.MaxPool2d(3, stride=4))

    def forward(self, x):
        return self.pools(self.conv(x)).cumsum(1)


def reasons(result):
    return {(call.module, call.operator.split(".")[1]): call.reasons for call in result.why_on_cpu}


def lowered(target):
    torch.manual_seed(0)
    return check(Net(), (randn(1, 2, 16, 16),), target)


def test_xnnpacks_reason_follows_an_operator_that_was_decomposed(monkeypatch):
    result = lowered("xnnpack")
    assert result.delegated == {"aten.convolution.default": 1, "aten.max_pool2d.default": 1}
    said = reasons(result)
    (reason,) = said.pop(("pools.1", "max_pool2d_with_indices"))
    assert reason.startswith("aten.max_pool2d.default: stride")
    assert said == {("", "cumsum"): ()}
    monkeypatch.setattr(RejectionListener, "listening", lambda self: contextlib.nullcontext())
    unheard = lowered("xnnpack")
    assert not any(reasons(unheard).values())
    assert unheard.program_sha256 == result.program_sha256 is not None


def test_arms_reason_names_only_the_module_that_it_is_about():
    said = {key: why for key, why in reasons(lowered("u55")).items() if why}
    assert said == {
        ("pools.1", "max_pool2d_with_indices"): ("Maxpool2d needs stride <= 3, got [4, 4]",)
    }


def test_listening_leaves_the_log_as_it_was(caplog):
    logger = logging.getLogger("some_partitioner.configs")
    node = torch.fx.Graph().call_function(torch.ops.aten.relu.default)
    listener = RejectionListener("some_partitioner")
    with listener.listening():
        logger.debug(type("Why", (), {"node": node, "reason": "too\n  wide"}))
        logger.warning("shown")
    assert [(found.operator, found.reason) for found in listener.rejections] == [
        ("aten.relu.default", "too wide")
    ]
    assert caplog.messages == ["shown"]
    assert (logger.level, logger.filters) == (logging.NOTSET, [])


def test_a_case_that_fails_before_export_has_its_operators():
    class Refusing:
        def transform_for_annotation(self, model):
            raise RuntimeError("no")

    with pytest.raises(AssertionError) as raised:
        Tester(Net(), (randn(1, 2, 16, 16),), "xnnpack_int8").quantize(Refusing())
    result = raised.value.result
    assert (result.verdict, result.stage) == (Verdict.LOWERING_ERROR, "quantize")
    assert result.operators == ("conv2d", "cumsum", "max_pool2d")
