"""A tensor that is a slice reaches export and eager PyTorch as the user gave it."""

import pickle

import pytest
import torch
from torch import nn

from harness import Verdict, check
from harness.graphs.tensors import cloned, filled_like
from harness.lowering.fingerprint import digest
from harness.references.references import call_afresh, copy_module
from harness.testing.arguments import Methods

VIEWS = {
    "every other column": lambda x: x[..., ::2],
    "a later row": lambda x: x[1],
    "a window": lambda x: x[1:, 1:3, 2:5],
    "transposed and sliced": lambda x: x.permute(2, 0, 1)[1::2],
    "one element": lambda x: x[1, 2, 3],
    "expanded": lambda x: x[:1].expand(2, 4, 6),
    "overlapping windows": lambda x: x.unfold(2, 3, 1),
    "transposed": lambda x: x.mT,
}


def whole():
    return torch.arange(48.0).reshape(2, 4, 6)


def layout(tensor):
    return tensor.shape, tensor.stride(), tensor.storage_offset()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.complex64])
@pytest.mark.parametrize("name", VIEWS)
def test_a_copy_keeps_the_layout_and_shares_no_memory(name, dtype):
    given = VIEWS[name](whole().to(dtype))
    copy = cloned(given)
    assert layout(copy) == layout(given)
    assert torch.equal(copy, given)
    assert copy.untyped_storage().data_ptr() != given.untyped_storage().data_ptr()


@pytest.mark.parametrize("name", VIEWS)
def test_a_derived_input_keeps_the_layout_unless_elements_overlap(name):
    given = VIEWS[name](whole())
    values = -torch.arange(float(given.numel()))
    derived = filled_like(given, values)
    assert torch.equal(derived.flatten(), values)
    assert (layout(derived) == layout(given)) != (name in ("expanded", "overlapping windows"))


@pytest.mark.parametrize("name", VIEWS)
def test_a_copy_of_a_module_keeps_the_layout_of_every_tensor(name):
    module = nn.Identity()
    module.weight = nn.Parameter(VIEWS[name](whole()))
    module.tied = module.weight
    module.buffer = nn.Buffer(VIEWS[name](whole()))
    module.computed = VIEWS[name](whole().requires_grad_() * 2)
    copy = copy_module(module)
    call_afresh(copy, (whole(),))
    for attribute in ("weight", "buffer", "computed"):
        given, copied = getattr(module, attribute), getattr(copy, attribute)
        assert layout(copied) == layout(given)
        assert torch.equal(copied, given)
        assert copied.data_ptr() != given.data_ptr()
    assert copy.tied is copy.weight
    assert isinstance(copy.weight, nn.Parameter)


def test_parameters_that_are_parts_of_one_tensor_stay_so():
    module = nn.ParameterList(whole().unbind())
    first, second = copy_module(module)
    assert second.data_ptr() == first.data_ptr() + first.nbytes


def test_a_sample_keeps_its_strides_and_does_not_carry_its_data_set():
    rows = torch.zeros(10_000, 8)
    methods = Methods({"forward": (rows[0, ::2],)})
    (sample,) = methods.example(rows[-1, ::2], "calibration", in_range=True).arguments
    assert sample.stride() == (2,)
    assert len(pickle.dumps(sample)) < 1000


def test_the_cache_key_covers_the_storage_around_a_sliced_weight():
    module, weights = nn.Linear(3, 4), torch.ones(4, 6)
    module.weight = nn.Parameter(weights[:, ::2])
    exported = torch.export.export(module, (torch.ones(1, 3),))
    before = digest(exported)
    weights[:, 1] = 0
    assert digest(exported) != before


class NeedsSlices(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(whole()[..., ::2])

    def forward(self, x):
        assert layout(x) == ((2, 4, 3), (24, 6, 2), 1)
        assert self.weight.stride() == (24, 6, 2)
        return x * self.weight


def test_export_and_every_eager_run_see_the_slices():
    result = check(NeedsSlices(), (whole()[..., 1::2],), "cpu")
    assert result.verdict is Verdict.PASS, result.message
    assert "dropped" not in result.message
