import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import Result, UsageError
from harness.results.expectations import apply_expectations, load_expectations

TEXT = """format = 2
[[expect]]
suite = "conv"
case = ["padded_*"]
target = ["u55", "u85*"]
verdict = "mismatch"
stage = "compare"
message = "departs from the TOSA graph"
error = { link = "device", output = 0, relative_error = 0.02, share_wrong = 0.5 }
toolchain = { ethos-u-vela = ">=5.1,<5.3" }
reason = "Vela loses the padding"
"""
UNSIZED = re.sub("error = .*\n", "", TEXT)
WRONG = {"relative_error": 0.01, "share_wrong": 0.25, "constant": 0}
DEVICE, TOSA = "device vs TOSA graph", "TOSA graph vs quantized graph"
RESULT = Result(
    id="id",
    suite="conv",
    case="padded_3x3",
    target="u85_a16w8",
    verdict="mismatch",
    stage="compare",
    message="The device departs from the TOSA graph",
    seed=0,
    errors={DEVICE: [WRONG]},
    toolchain={"ethos-u-vela": "5.2.0"},
)


def load(folder, text, name="expectations/vela.toml"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode())
    return load_expectations(folder)


def outcome(folder, text=TEXT, **changes):
    given = RESULT.model_validate(RESULT.model_dump() | changes)
    result = apply_expectations(given, load(folder, text))
    assert result.verdict is given.verdict
    return "met" if result.expected else "refuted" if result.expectation else "silent"


def test_a_match_is_expected(tmp_path):
    assert outcome(tmp_path) == "met"
    assert outcome(tmp_path, "\ufeff" + TEXT.replace("\n", "\r\n")) == "met"


@pytest.mark.parametrize(
    "changes",
    [
        {"verdict": "crash"},
        {"stage": "partition"},
        {"message": "The TOSA graph departs from the quantized graph"},
        {"verdict": "pass", "device": "emulator", "program_sha256": "0", "errors": {"x": []}},
    ],
)
def test_a_pass_or_another_failure_refutes_it(tmp_path, changes):
    assert outcome(tmp_path, **changes) == "refuted"


@pytest.mark.parametrize(
    "changes",
    [
        {"suite": "other"},
        {"case": "plain"},
        {"target": "u55_a16w8"},
        {"toolchain": {"ethos-u-vela": "5.3.0"}},
        {"toolchain": {}},
        {"verdict": "not_run"},
    ],
)
def test_it_says_nothing_outside_its_scope(tmp_path, changes):
    assert outcome(tmp_path, **changes) == "silent"


@pytest.mark.parametrize(
    "errors",
    [
        {DEVICE: [WRONG | {"relative_error": 0.03}]},
        {DEVICE: [WRONG | {"relative_error": None}]},
        {DEVICE: [WRONG | {"share_wrong": 0.6}]},
        {DEVICE: [WRONG | {"constant": 1}]},
        {DEVICE: [{}, WRONG]},
        {DEVICE: [WRONG, WRONG]},
        {TOSA: [WRONG], DEVICE: [{}]},
        {TOSA: [WRONG], DEVICE: [WRONG]},
        {DEVICE: [{"max_steps": 3}]},
        {},
    ],
)
def test_a_mismatch_that_grows_or_moves_refutes_it(tmp_path, errors):
    assert outcome(tmp_path, errors=errors) == "refuted"


def test_a_grown_failure_is_shown_beside_its_limit(tmp_path):
    grown = RESULT.model_copy(update={"errors": {DEVICE: [WRONG | {"relative_error": 1}]}})
    text = apply_expectations(grown, load(tmp_path, TEXT)).expectation
    assert re.search(r"Allowed: .*relative_error = 0.02,.*\n *Found: .*relative_error = 1,", text)


def test_each_link_and_output_has_its_own_limit(tmp_path):
    text = f"""{UNSIZED}error = [
        {{ link = "device", output = [0, 1], relative_error = 0.02, share_wrong = 0.5 }},
        {{ link = "TOSA graph", output = 0, relative_error = inf, share_wrong = 1 }},
    ]"""
    gross = WRONG | {"relative_error": None}
    assert outcome(tmp_path, text, errors={TOSA: [gross], DEVICE: [WRONG, WRONG]}) == "met"
    assert outcome(tmp_path, text, errors={TOSA: [WRONG], DEVICE: [gross]}) == "refuted"


def test_a_mismatch_of_format_1_excuses_nothing_until_it_has_a_size(tmp_path):
    old = UNSIZED.replace("format = 2", "format = 1")
    result = apply_expectations(RESULT, load(tmp_path, old))
    assert not result.expected
    assert "etconform expect" in result.expectation
    assert outcome(tmp_path, old.replace('"mismatch"', '"crash"'), verdict="crash") == "met"


def test_more_work_on_the_cpu_refutes_it(tmp_path):
    text = UNSIZED.replace('"mismatch"', '"not_delegated"') + 'left_on_cpu = "aten.elu.default"'
    for calls, wanted in ((1, "met"), (2, "refuted")):
        left = {"verdict": "not_delegated", "left_on_cpu": ["aten.elu.default"] * calls}
        assert outcome(tmp_path, text, **left) == wanted


@pytest.mark.parametrize(
    ("old", "new"),
    [("u85*", "U85*"), ("u85*", " u85* "), ('"conv"', '"Conv"'), ("padded_", "PADDED_")],
)
def test_a_pattern_is_read_whatever_its_letter_case(tmp_path, old, new):
    assert outcome(tmp_path, TEXT.replace(old, new)) == "met"


@pytest.mark.parametrize("name", ["expectations/VELA.TOML", "Expectations/vela.toml"])
def test_a_file_is_found_whatever_its_letter_case(tmp_path, name):
    assert len(load(tmp_path, TEXT, name)) == 1


def test_every_mismatch_that_the_suites_expect_has_a_size_and_refuses_zeros():
    for expectation in load_expectations(Path(__file__).parents[1] / "suites"):
        assert not expectation.lacks_limits, expectation.reason
        if any(limit.constant for limit in expectation.error):
            # Its divisor is cut to 1, so zeros are the defect itself.
            assert expectation.case == ("remainder.Scalar-int32-pyfloat",)


def test_the_stored_sample_of_format_2():
    wrong, declined = load_expectations(Path(__file__).parents[1] / "formats/v2")
    assert [(limit.link, limit.output) for limit in wrong.error] == [
        ("TOSA graph", (0,)),
        ("device", (0, 1)),
    ]
    assert declined.left_on_cpu == ("aten.elu.default",)


def test_a_pasted_no_break_space_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"expect\[0\].message: it holds U\+00A0"):
        load(tmp_path, TEXT.replace("departs from", "departs\xa0from"))


def test_settings_narrow_it(tmp_path):
    text = TEXT + 'settings = { npu = "*-128" }'
    assert outcome(tmp_path, text, settings={"npu": "ethos-u85-128"}) == "met"
    assert outcome(tmp_path, text, settings={"npu": "ethos-u85-256"}) == "silent"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"mismatch"', '"pass"', "cannot be expected"),
        ('"mismatch"', '"infra_error"', "cannot be expected"),
        ('"compare"', '"comparing"', r"expect\[0\].stage"),
        ("departs", "(departs", "not a regular expression"),
        (">=5.1,<5.3", "5.2", "is no range"),
        (">=5.1,<5.3", "", "is no range"),
        ("ethos-u-vela", "vela", "'vela' is unknown"),
        ('"u55"', '"u58"', r"expect\[0\].target: 'u58' fits no installed target"),
        ("reason =", 'settings = { NPU = "*" }\nreason =', "no setting 'NPU'. Did you mean 'npu'"),
        ("reason =", 'settings = { chipset = "*" }\nreason =', "no setting 'chipset'"),
        ('"device"', '"npu"', r"error\[0\].link"),
        ("0.02", "nan", "relative_error"),
        ("0.5", "50", "share_wrong"),
        ("output", "outputs", "outputs: unknown key"),
        ('"mismatch"', '"crash"', "only a 'mismatch' takes"),
        ("reason =", "left_on_cpu = []\nreason =", "only a 'not_delegated' takes"),
        ("reason", "why", "reason: missing"),
        ("format = 2", "format = 9", "Upgrade etconform"),
    ],
)
def test_a_faulty_entry_is_refused(tmp_path, old, new, message):
    with pytest.raises(UsageError, match=rf"vela\.toml.*{message}"):
        load(tmp_path, TEXT.replace(old, new))


@given(st.integers(0, len(TEXT)), st.integers(0, 8), st.text("ab[]=\"'*\n\\1", max_size=3))
def test_a_damaged_file_never_excuses_a_crash(tmp_path_factory, place, cut, inserted):
    text = TEXT[:place] + inserted + TEXT[place + cut :]
    try:
        assert outcome(tmp_path_factory.getbasetemp(), text, verdict="crash") != "met"
    except UsageError as error:
        assert "vela.toml" in str(error)


def test_no_result_can_claim_a_pass_without_a_run():
    with pytest.raises(ValueError, match="a pass needs a program, a device and a comparison"):
        Result.model_validate(RESULT.model_dump() | {"verdict": "pass"})
