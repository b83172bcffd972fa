"""Graphs: what is generated, captured and edited means what its source says. Nothing is lowered."""

import itertools

import pytest
import torch
from torch import nn

from harness import UsageError
from harness.core.settings import Settings
from harness.finding.attempts import Model, TargetSetup
from harness.finding.generating.generator import generate
from harness.finding.graph_form.capture import capture
from harness.finding.graph_form.source import build, pinned, runs_eagerly
from harness.finding.graph_form.traits import traits
from harness.finding.reproducers.case_file import features
from harness.finding.shrinking.cuts import cuts
from harness.finding.shrinking.simplifications import plainer, smaller
from harness.graphs.tensors import cloned, leaves
from harness.suites.parts import Function


def generated(count, seed=0, offers=lambda feature: True, quantizes=False):
    return [case.graph for case in itertools.islice(generate(seed, offers, quantizes), count)]


def outputs(model, inputs=None):
    with torch.no_grad():
        return leaves(model.module(*cloned(inputs or model.inputs)))


@pytest.fixture(scope="module")
def graphs():
    return generated(90)


def test_a_seed_decides_the_cases(graphs):
    assert generated(10) == graphs[:10] != generated(10, seed=1)
    assert len(set(map(repr, graphs))) == len(graphs)


def test_cases_vary_in_geometry_dtype_layout_length_and_sharing(graphs):
    seen = set().union(*map(traits, graphs))
    assert {"stride", "padding", "dilation", "groups", "batch"} <= seen
    assert {"channels_last", "shared weights"} <= seen
    assert len({leaf.dtype for graph in graphs for leaf in graph.inputs}) > 3
    assert {len(graph.calls) for graph in graphs} == {1, 2, 3, 4}


def test_cases_keep_to_what_the_target_offers():
    offered = {"linear", "relu"}
    found = generated(15, offers=offered.__contains__, quantizes=True)
    assert set().union(*(graph.operators for graph in found)) == offered
    assert {leaf.dtype for graph in found for leaf in graph.leaves} == {torch.float32}


def test_the_source_of_each_case_computes_its_graph(graphs):
    for graph in graphs:
        values = pinned(graph).values()
        expected = [values[name] for name in graph.outputs]
        for version in (graph, pinned(graph)):
            torch.testing.assert_close(outputs(build(version)), expected, rtol=0, atol=0)


def test_a_cut_feeds_the_rest_the_values_that_it_had(graphs):
    checked = 0
    for graph in graphs[:40]:
        values = pinned(graph).values()
        for (kind, _), cut in cuts(graph):
            if kind != "bypass" and runs_eagerly(cut):
                torch.testing.assert_close(outputs(build(cut)), [values[x] for x in cut.outputs])
                checked += 1
    assert checked > 50


def test_capture_keeps_sharing_layout_effects_and_calibration():
    def forward(conv, same, norm, x, scale):
        y = norm(same(conv(x))).relu_()
        y[:, 0] = float("-inf")
        return {"best": y.max(1).values * scale, "rest": y.to(torch.float16)}

    conv, image = nn.Conv2d(3, 3, 3), torch.randn(2, 3, 7, 7).to(memory_format=torch.channels_last)
    module = Function(forward, conv, conv, nn.BatchNorm2d(3)).eval()
    model = Model(module, (image, 2), ((image * 2, 2),))
    graph = capture(model)
    assert {"shared weights", "channels_last", "batch"} <= traits(graph)
    rebuilt = build(graph)
    torch.testing.assert_close(outputs(rebuilt), outputs(model))
    torch.testing.assert_close(rebuilt.calibration, ((image * 2,),), check_stride=True)


def test_padding_is_taken_away_even_where_the_kernel_needs_it_to_fit():
    graph = capture(Model(nn.Conv2d(2, 2, 3, padding=1), (torch.randn(1, 2, 2, 2),)))
    assert [traits(edit) for _, edit in plainer(graph) if runs_eagerly(edit)][-1] == set()


def test_control_flow_is_refused_plainly():
    module = Function(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
    with pytest.raises(UsageError, match=r"cannot be cut into operators, since it calls .*cond"):
        capture(Model(module, (torch.ones(3),)))


@pytest.mark.parametrize("editor", [plainer, smaller])
def test_with_every_edit_kept_a_convolution_becomes_the_least_one(editor):
    image = torch.randn(2, 6, 9, 9).to(memory_format=torch.channels_last)
    graph = capture(Model(nn.Conv2d(6, 12, 3, 2, 1, 2, groups=6), (image,)))
    while valid := next((edit for _, edit in editor(graph) if runs_eagerly(edit)), None):
        graph = valid
    if editor is plainer:
        assert traits(graph) == set()
    else:
        assert graph.elements == 3


@pytest.mark.parametrize(
    ("layer", "per_channel", "needs"),
    [
        (nn.Conv2d(4, 4, 3, groups=2), True, "conv2d"),
        (nn.Conv2d(4, 8, 3, groups=4), False, "conv2d one_channel_groups per_tensor_weights"),
        (nn.Conv2d(4, 4, 3, padding="same"), None, "conv2d same_padding"),
        (nn.Conv2d(4, 4, 3, stride=4), None, "conv2d"),
        (nn.Conv2d(4, 4, 3, stride=4, padding=1), None, "conv2d wide_stride"),
        (nn.ConvTranspose2d(4, 4, 3), None, "conv_transpose2d"),
        (nn.ConvTranspose2d(4, 4, 3, groups=4), None, "conv_transpose2d grouped_transposed"),
    ],
)
def test_a_written_case_needs_what_the_suites_own_would(layer, per_channel, needs):
    graph = capture(Model(layer, (torch.randn(1, 4, 9, 9),)))
    assert features(graph, TargetSetup("u85", Settings(), per_channel)) == set(needs.split())
