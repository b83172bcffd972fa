"""Where PyTorch defines no one answer, a case is invalid, and no device is accused."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import check
from harness.references.undefined import UndefinedAnswers
from tests.modules import Call, randn
from tests.references.test_input_sets import input_sets

RAMP, TIED = torch.arange(6.0), torch.tensor([1.0, 5, 2, 5, 0, 3])
APART, REPEATED = torch.tensor([0, 2, 4]), torch.tensor([0, 2, 2])


def answers(function, *inputs):
    return UndefinedAnswers(torch.export.export(Call(function), inputs))


def written_in_place(x, at):
    x = x.clone()
    x[at] = RAMP[:3] + 9
    return x


@pytest.mark.parametrize(
    ("function", "defined", "undefined", "cause"),
    [
        (lambda x: x.to(torch.int8), (RAMP * 25.5,), (RAMP * 25.6,), "cast"),
        (lambda x: x.to(torch.uint8), (RAMP - 0.9,), (RAMP - 1,), "cast"),
        (lambda x: x.to(torch.uint16), (RAMP,), (RAMP - 1,), "cast"),
        (lambda x: x.int(), (RAMP,), (RAMP / RAMP,), "cast"),
        (lambda x, at: x.index_put((at,), x[:3] + 9), (RAMP, APART), (RAMP, REPEATED), "written"),
        (written_in_place, (RAMP, APART), (RAMP, REPEATED), "written"),
        (lambda x, at: x.scatter(0, at, x + 9), (RAMP, APART), (RAMP, REPEATED), "written"),
        (lambda x, at: x.index_copy(0, at, x[:3] + 9), (RAMP, APART), (RAMP, REPEATED), "written"),
        (lambda x: x.topk(1).indices, (RAMP,), (TIED,), "order"),
        (lambda x: x.argsort(), (RAMP,), (TIED,), "order"),
        (lambda x: x.sort().indices, (RAMP,), (TIED,), "order"),
        (lambda x: torch.empty_like(x).where(x < 0, x), (RAMP,), (RAMP - 1,), "never written"),
    ],
)
def test_only_the_inputs_that_have_several_answers_are_found(function, defined, undefined, cause):
    found = answers(function, *defined)
    assert found.cause(defined) is None
    assert cause in found.cause(undefined)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: x.topk(2).values, (TIED,)),
        (lambda x: x[x.topk(2).indices], (TIED,)),
        (lambda x: x.sort(stable=True).indices, (TIED,)),
        (lambda x: x.argmax(), (TIED,)),
        (lambda x, at: x.index_put((at,), x[:3], accumulate=True), (RAMP, REPEATED)),
        (lambda x, at: x.scatter(0, at, 9.0), (RAMP, REPEATED)),
        (lambda x: x.to(torch.int8).where(x < 100, 0), (RAMP * 90,)),
        (lambda x: x.to(torch.int8), (RAMP.int() * 90,)),
    ],
)
def test_an_answer_that_does_not_depend_on_the_choice_is_defined(function, inputs):
    assert answers(function, *inputs).cause(inputs) is None


def test_a_cast_is_undefined_exactly_beyond_its_range():
    found = answers(lambda x: x.to(torch.int16), torch.zeros(1))

    @settings(max_examples=60)
    @given(st.one_of(st.floats(width=32), st.integers(-32770, 32770).map(float)))
    def holds(value):
        fits = -32769 < value < 32768
        assert (found.cause((torch.tensor([value]),)) is None) == fits

    holds()


def test_undefined_given_inputs_make_the_case_invalid():
    result = check(Call(lambda x: x.topk(2).indices), TIED, "cpu")
    assert result.verdict == "invalid_case"
    assert "undefined, since equal values are put in order" in result.message


def test_an_undefined_derived_set_is_dropped_with_a_note():
    sets = input_sets(lambda x: x.topk(3).indices, randn(9))
    assert [example.label for example in sets.examples] == ["given", "shuffled"]
    assert "'extremes' was dropped: PyTorch's answer is undefined" in sets.notes[0]
