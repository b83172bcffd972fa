"""Which of `forward`'s parameters each value from a file becomes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from harness.finding.loading.binding import bind_inputs
from harness.finding.loading.entries import DataEntry
from tests.finding.test_loading import load, refusal

MODELS = """
    class Affine(nn.Module):
        def forward(self, x, scale=None, bias=None, *, extra=None):
            x = x if scale is None else x * scale
            return x if bias is None else x + bias

    class Difference(nn.Module):
        def forward(self, a, b):
            return a - b

    class Batch(nn.Module):
        def forward(self, batch, times):
            return (batch["a"] - batch["b"]) * times

    class Many(nn.Module):
        def forward(self, *parts):
            return torch.cat(parts)

    def batch():
        return Batch(), ({"a": torch.ones(3), "b": torch.ones(3)}, 5)

    def keywords():
        return Affine(), {"scale": 2.0, "x": torch.ones(3)}

    def calibrated():
        return Affine(), torch.ones(3), [torch.ones(3)]
"""
A, B = torch.arange(3.0), torch.tensor([7.0, -8.0, 9.0])


class Difference(nn.Module):
    def forward(self, input, Other, times=2):
        return (input - Other) * times


@pytest.fixture(autouse=True)
def models(net):
    net(MODELS)


def save(files):
    for name, data in files.items():
        if name.endswith(".pt"):
            torch.save(data, name)
        elif name.endswith(".npz"):
            np.savez(name, **data)
        else:
            np.save(name, data)
    return list(files)


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "files", "arguments"),
    [
        ("Affine", {"in.npz": {"x": A, "bias": B}}, (A, None, B)),
        ("Affine", {"in.npz": {"Bias": B, "arr_0": A}}, (A, None, B)),
        ("Affine", {"x.npy": A, "bias.npy": B}, (A, None, B)),
        ("Affine", {"image.npy": A, "BIAS.npy": B}, (A, None, B)),
        ("Affine", {"in.pt": [A, None, B]}, (A, None, B)),
        ("Affine", {"in.pt": {"scale": 2.0, "x": A}}, (A, 2.0)),
        ("Affine", {"in.npz": {"image": A}}, (A,)),
        ("Difference", {"1.npz": {"b": B}, "2.npz": {"a": A}}, (A, B)),
        ("Difference", {"b.npz": {"arr_0": B}, "a.npz": {"arr_0": A}}, (A, B)),
        ("Difference", {"a.npy": A, "other.npy": B}, (A, B)),
        ("batch", {"in.npz": {"b": B, "a": A}}, ({"a": A, "b": B}, 5)),
        ("batch", {"in.pt": {"times": 2, "batch": {"b": B, "a": A}}}, ({"a": A, "b": B}, 2)),
        ("Affine", {"in.npz": {"extra": B, "x": A}}, {"x": A, "extra": B}),
        ("keywords", {"in.npz": {"bias": B, "x": A}}, {"x": A, "scale": 2.0, "bias": B}),
        ("Many", {"in.pt": [B, A]}, (B, A)),
    ],
)
def test_a_value_goes_to_the_parameter_that_it_names(model, files, arguments):
    assert_same(load(f"net.py:{model}", *save(files)).inputs, arguments)


@pytest.mark.parametrize(
    ("model", "files", "message"),
    [
        ("Affine", {"in.npz": {"x": A, "bais": B}}, "['bais'] names no input"),
        ("Affine", {"in.npz": {"bias": B}}, "nothing for x"),
        ("Difference", {"in.npz": {"left": A, "right": B}}, "the model's inputs are a, b"),
        ("Difference", {"b.npy": B, "other.npy": A}, "would both be the input 'b'"),
        ("Difference", {"in.pt": [A, B, A]}, "takes 2 inputs (a, b), but the files hold 3"),
        ("batch", {"in.npz": {"b": B}}, "nothing for batch_a"),
        ("calibrated", {"in.npz": {"x": A, "bias": B}}, "fills other parameters"),
    ],
)
def test_what_is_ambiguous_or_missing_is_refused(model, files, message):
    assert message in refusal(f"net.py:{model}", *save(files))


@given(st.permutations(["a", "b", "c", "d"]), st.integers(1, 4))
def test_named_values_bind_as_python_binds_keywords(order, count):
    class Optional(nn.Module):
        def forward(self, a=None, b=None, c=3, d=None):
            return a, b, c, d

    keywords = {name: torch.tensor(ord(name)) for name in order[:count]}
    entries = [DataEntry("file", value, name) for name, value in keywords.items()]
    assert Optional()(*bind_inputs(Optional(), (), entries)) == Optional()(**keywords)


def test_calibration_data_is_bound_by_name_too():
    inputs = save({"in.npz": {"x": A, "bias": A}})
    stacks = save({"1.npz": {"bias": torch.stack([B, -B])}, "2.npz": {"x": torch.stack([A, -A])}})
    sets = tuple(load("net.py:Affine", *inputs, calibration=stacks).calibration)
    assert_same(sets, ((A, None, B), (-A, None, -B)))
    for data in ({"x": A, "scale": B}, {"x": [A, A], "bias": [B, B]}):
        files = save({"c.pt": data})
        assert "names no input" in refusal("net.py:Affine", *inputs, calibration=files)


def test_a_pt2_takes_the_names_of_the_forward_that_was_exported():
    torch.export.save(torch.export.export(Difference(), (A + 1, B + 1, 2)), Path("net.pt2"))
    files = save({"1.npz": {"Other": B}, "2.npz": {"input": A}})
    model = load("net.pt2", *files, calibration=files)
    assert_same((model.inputs, tuple(model.calibration)), ((A, B), ((A, B),)))
    assert "'times' is fixed at 2" in refusal("net.pt2", *save({"in.pt": [A, B, 3]}))


def test_the_command_judges_the_function_that_the_keys_name(etconform):
    # As a scale, these zeros would leave nothing to compare.
    files = save({"in.npz": {"x": B, "bias": torch.zeros(3)}})
    status, printed = etconform("check", "net.py:Affine", "--target", "cpu", "--inputs", *files)
    assert status == 0 and "cpu: pass" in printed
