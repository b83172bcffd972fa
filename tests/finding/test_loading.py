"""A user's model and data: each form that is taken, and the message for each that is not."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from torch import nn

from harness import UsageError
from harness.finding.loading.binding import slots_in
from harness.finding.loading.calibration import read_calibration
from harness.finding.loading.data import read_entries
from harness.finding.loading.models import load_model

TWO_INPUTS = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 3)

        def forward(self, rows, offset):
            return self.layer(rows) + offset

    def with_inputs():
        return Net(), {"offset": torch.ones(3), "rows": torch.ones(2, 4)}

    def needs_size(size):
        return nn.Linear(size, size)

    def broken():
        return 1 / 0

    def number():
        return 7
"""
ROWS, OFFSET = torch.arange(8.0).reshape(2, 4), torch.arange(3.0)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


class Keywords(nn.Module):
    def forward(self, pair, *, gain, times):
        return (pair[0] - pair[1]) * gain * times


def load(name, *inputs, calibration=()):
    return load_model(name, list(map(Path, inputs)), list(map(Path, calibration)), seed=0).model


def refusal(*arguments, **options):
    with pytest.raises(UsageError) as raised:
        load(*arguments, **options)
    return str(raised.value)


def test_inputs_come_from_each_kind_of_file_and_names_set_their_order(net):
    net(TWO_INPUTS)
    np.save("rows.npy", np.asfortranarray(ROWS.numpy().astype(">f4")))
    np.save("offset.npy", OFFSET)
    np.savez("ordered.npz", ROWS, OFFSET)
    np.savez_compressed("named.npz", offset=OFFSET, rows=ROWS)
    torch.save([ROWS, OFFSET], "list.pt")
    torch.save({"offset": OFFSET, "rows": ROWS}, "dict.PT")
    for files in ("rows.npy offset.npy", "ordered.npz", "named.npz", "list.pt", "dict.PT"):
        torch.testing.assert_close(load("net.py:Net", *files.split()).inputs, (ROWS, OFFSET))
    for files in ((), ("list.pt",)):
        inputs = load("net.py:with_inputs", *files).inputs
        assert [(name, x.shape) for name, x in inputs.items()] == [
            ("offset", (3,)),
            ("rows", (2, 4)),
        ]


@given(
    arrays.arrays(
        arrays.integer_dtypes() | arrays.floating_dtypes() | arrays.boolean_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    ),
    st.sampled_from("CF"),
)
def test_an_array_keeps_its_values_in_any_byte_order_and_layout(array, order):
    np.save("x.npy", array.copy(order))
    (tensor,) = (entry.value for entry in read_entries([Path("x.npy")]))
    assert tensor.is_contiguous() and tensor.shape == array.shape
    np.testing.assert_array_equal(tensor.numpy(), array)


def test_calibration_is_a_stack_a_long_batch_or_a_list():
    samples = torch.randn(3, 2, 4)
    np.save("stack.npy", samples)
    np.save("batch.npy", samples.reshape(6, 4))
    torch.save([(sample,) for sample in samples], "list.pt")
    for name in ("stack.npy", "batch.npy", "list.pt"):
        sets = list(read_calibration([Path(name)], slots_in("x", ROWS), (ROWS,)))
        torch.testing.assert_close(sets, tuple((sample,) for sample in samples))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ([torch.ones(5, 4), torch.ones(5, 3)], r"shape [5, 4], which is no whole number of inputs"),
        ([torch.ones(4, 4), torch.ones(5, 3)], "c.pt[0] has 2, c.pt[1] has 5"),
        ([ROWS.double(), OFFSET], "float64[2, 4], but the input is float32"),
        ([ROWS / 0, OFFSET], "NaN or infinity"),
        ([ROWS], "holds 1 tensors, and the model takes 2"),
        ([], "c.pt holds no tensor"),
    ],
)
def test_calibration_that_does_not_fit_is_refused(net, tensors, message):
    net(TWO_INPUTS)
    torch.save(tensors, "c.pt")
    assert message in refusal("net.py:with_inputs", calibration=["c.pt"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("net.py:with_input", "has no factory 'with_input'. Did you mean 'with_inputs'?"),
        ("net.py", "needs a factory: net.py:NAME"),
        ("other.py:Net", "There is no file other.py"),
        ("net.onnx", "Give FILE.py:FACTORY, or a .pt2"),
        ("net.py:Net", "comes with no inputs. Add --inputs"),
        ("net.py:needs_size", "missing 1 required positional argument: 'size'"),
        ("net.py:broken", "net.py:19: return 1 / 0"),
        ("net.py:number", "It must give a torch.nn.Module"),
    ],
)
def test_a_missing_or_faulty_factory_is_named(net, name, message):
    net(TWO_INPUTS)
    assert message in refusal(name)


def test_a_file_that_does_not_import_is_named(net):
    net("import no_such_package")
    assert "No module named 'no_such_package'" in refusal("net.py:Net")


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"rows": ROWS.double(), "offset": OFFSET}, "Its weights are float32: convert the data"),
        ({"rows": ROWS.T, "offset": OFFSET}, "fails on the inputs (float32[4, 2], float32[3])"),
        ({"rows": ROWS}, "The files hold nothing for offset"),
        ({"bias": OFFSET, "rows": ROWS}, "the model's inputs are rows, offset"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(net, tensors, message):
    net(TWO_INPUTS)
    np.savez("x.npz", **tensors)
    assert message in refusal("net.py:Net", "x.npz")


def test_data_files_run_no_code_and_damaged_ones_are_refused(net):
    net(TWO_INPUTS)
    np.save("object.npy", np.array([Payload()]))
    np.savez("object.npz", np.array([Payload()]))
    torch.save(Payload(), "object.pt")
    for suffix in ("npy", "npz", "pt"):
        Path(f"empty.{suffix}").touch()
        Path(f"text.{suffix}").write_text("1, 2, 3")
        Path(f"cut.{suffix}").write_bytes(Path(f"object.{suffix}").read_bytes()[:100])
        for stem in ("object", "empty", "text", "cut"):
            assert "is damaged, or holds other objects" in refusal("net.py:Net", f"{stem}.{suffix}")
    assert not Path("ran").exists()


def test_a_pt2_brings_its_inputs_and_says_which_others_fit():
    rows = {0: torch.export.Dim("rows", max=8)}
    shapes = {"pair": [rows, rows], "gain": None, "times": None}
    pair, keywords = [ROWS, ROWS * 3], {"gain": torch.full([4], 2.0), "times": 5}
    program = torch.export.export(Keywords(), (pair,), keywords, dynamic_shapes=shapes)
    torch.export.save(program, "net.pt2")
    model = load("net.pt2")
    torch.testing.assert_close(model.module.eval()(*model.inputs), ROWS * -20)

    np.savez("fits.npz", torch.ones(7, 4), torch.ones(7, 4), torch.ones(4))
    np.savez("long.npz", torch.ones(9, 4), torch.ones(9, 4), torch.ones(4))
    np.save("one.npy", ROWS)
    assert load("net.pt2", "fits.npz").inputs[0].shape == (7, 4)
    assert "input 'pair_0' is float32[1 to 8, 4]" in refusal("net.pt2", "long.npz")
    assert "nothing for pair_1, gain" in refusal("net.pt2", "one.npy")


def test_a_pt2_that_export_did_not_write_is_refused():
    Path("text.pt2").write_text("hello")
    torch.save(ROWS, "tensor.pt2")
    assert "torch.export.save" in refusal("text.pt2")
    assert "torch.export.save" in refusal("tensor.pt2")
