import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import Result, UsageError
from harness.expectations import apply_expectations, load_expectations

TEXT = """format = 1
[[expect]]
suite = "conv"
case = ["padded_*"]
target = ["u55", "u85*"]
verdict = "mismatch"
stage = "compare"
message = "departs from the TOSA graph"
toolchain = { ethos-u-vela = ">=5.1,<5.3" }
reason = "Vela loses the padding"
"""
RESULT = Result(
    id="id",
    suite="conv",
    case="padded_3x3",
    target="u85_a16w8",
    verdict="mismatch",
    stage="compare",
    message="The device departs from the TOSA graph",
    seed=0,
    toolchain={"ethos-u-vela": "5.2.0"},
)


def load(folder, text):
    (folder / "expectations").mkdir(exist_ok=True)
    (folder / "expectations/vela.toml").write_bytes(text.encode())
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
        ("reason", "why", "reason: missing"),
        ("format = 1", "format = 9", "Upgrade etconform"),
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
