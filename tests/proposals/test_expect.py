import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from harness.cli import main
from harness.proposals.ranges import excluding, including
from harness.results.expectations import apply_expectations, load_expectations
from tests.sample_results import TOOLCHAIN, saved
from tests.sample_results import result as made_to_order

FILE = Path("suites/expectations/known bugs.toml")
TEXT = """# Of the whole file.
format = 2

# The evidence.
[[expect]]
suite = "ops"
case = [
    "a",  # The first one seen.
    "b*",
]
target = ["u55", "u85*"]  # Both families.
verdict = "mismatch"
stage = "compare"
message = "message of"
error = { link = "device", output = 0, relative_error = 0.2, share_wrong = 0.5 }
toolchain = { executorch = ">=1.5,<1.7" }
reason = "Lost padding # not a comment"

# Of the next entry.
[[expect]]
suite = "ops"
case = "c"
target = "u85"
verdict = "crash"  # Aborts.
stage = "partition"
message = "."
toolchain = { executorch = "==1.6.*" }
reason = "An assertion"
"""
FORMAT_1 = re.sub("error = .*\n", "", TEXT).replace("format = 2", "format = 1")
COMMENTS = re.findall(r"# [A-Z].*", TEXT)


def result(case="conv", verdict="pass", target="u85", size=0.1, **fields):
    if verdict == "mismatch":
        figures = {"relative_error": size, "share_wrong": 0.25, "constant": 0}
        fields = {"errors": {"device vs TOSA graph": [figures]}} | fields
    return made_to_order(case, verdict, target, **fields)


def on(version):
    return {"toolchain": TOOLCHAIN | {"executorch": version}}


@pytest.fixture
def propose(tmp_path, monkeypatch, capfdbinary):
    """Applies the proposal, which must keep the comments and leave the results as expected."""
    monkeypatch.chdir(tmp_path)
    FILE.parent.mkdir(parents=True)
    Path("suites/test_ops.py").touch()

    def run(*results, text=TEXT, settles=True):
        FILE.with_name("unexplained.toml").unlink(missing_ok=True)
        FILE.write_bytes(text.encode())
        status = main(["expect", saved(Path("run"), *results)])
        diff, run.notes = capfdbinary.readouterr()
        assert status == bool(diff)
        assert FILE.read_bytes() == text.encode()
        if diff:
            subprocess.run(["git", "apply"], input=diff, check=True, timeout=60)
        changed = FILE.read_bytes().decode()
        assert all(comment in changed for comment in COMMENTS)
        known = load_expectations(Path("suites"))
        for judged in (apply_expectations(stored, known) for stored in results if settles):
            assert judged.expected if judged.verdict.is_failure else judged.expectation is None
        assert main(["expect", "run"]) == 0
        capfdbinary.readouterr()
        return known

    return run


def test_a_run_as_expected_changes_nothing(propose):
    propose(result("a", "mismatch"), result("z"), result("c", "not_run"))
    assert FILE.read_text() == TEXT


def test_a_fixed_defect_goes(propose):
    assert [entry.reason for entry in propose(result("c"))] == ["Lost padding # not a comment"]


def test_a_fixed_case_leaves_its_list(propose):
    propose(*(result("a", target=target) for target in ("u55", "u85", "u85_a16w8")))
    assert FILE.read_text() == TEXT.replace('    "a",  # The first one seen.\n', "").replace(
        "# The evidence.\n", "# The evidence.\n# The first one seen.\n"
    )


def test_what_the_run_did_not_try_stays_expected(propose):
    first, second, _ = propose(result("a"))
    assert (first.case, first.target) == (("b*",), ("u55", "u85*"))
    assert (second.case, second.target) == (("a",), ("u55", "u85_a16w8"))


def test_a_pattern_that_fits_a_fixed_case_is_spelled_out_with_a_warning(propose):
    known = propose(result("b1", "mismatch"), result("b2"))
    assert known[0].case == ("a", "b1")
    assert b"The pattern 'b*' is narrowed" in propose.notes


def test_a_version_that_fixes_it_leaves_the_range(propose):
    propose(result("a", "mismatch", **on("1.5.1")), result("a"))
    assert FILE.read_text() == TEXT.replace(">=1.5,<1.7", ">=1.5,<1.6.0")


def test_a_version_with_the_same_failure_joins_the_range(propose):
    propose(result("c", "crash", **on("1.7.0")))
    assert FILE.read_text() == TEXT.replace("==1.6.*", ">=1.6,<=1.7.0")


def test_a_new_failure_borrows_no_reason(propose):
    message = "Error: (a) [b] failed at 0x7f00 in /tmp/x1/y.tosa"
    failures = [result(case, "lowering_error", message=message) for case in ("x", "y[*]")]
    known = {entry.case[0]: entry for entry in propose(*failures, result("z", "mismatch"))}
    assert known["z"].reason == "Unexplained mismatch"
    assert known["x"].toolchain == {"executorch": "==1.6.0"}
    assert known["x"].names("ops", "y[*]", "u85")
    assert known["x"].message == r"Error: \(a\) \[b\] failed at .* in "


def test_a_file_of_format_1_gains_its_sizes(propose):
    sized, _ = propose(result("a", "mismatch"), result("b", "mismatch", size=0.3), text=FORMAT_1)
    assert [(limit.relative_error, limit.share_wrong) for limit in sized.error] == [(0.6, 0.5)]
    assert (sized.case, sized.reason) == (("a", "b*"), "Lost padding # not a comment")
    assert "format = 2\n" in FILE.read_text()


def test_an_entry_that_the_runs_cannot_size_is_named_and_kept(propose):
    old = made_to_order("a", "mismatch")
    propose(old, result("z"), text=FORMAT_1, settles=False)
    assert FILE.read_text() == FORMAT_1
    assert b"still needs an `error`" in propose.notes
    assert b"stored without their size" in propose.notes


def test_a_failure_that_has_grown_does_not_keep_its_reason(propose):
    known = propose(result("b1", "mismatch"), result("b2", "mismatch", size=None))
    limits = {entry.reason: entry.error[0].relative_error for entry in known if entry.error}
    assert limits == {"Lost padding # not a comment": 0.2, "Unexplained mismatch": float("inf")}


def test_new_failures_share_an_entry_only_if_alike_in_size(propose):
    sizes = {"x": 0.001, "y": 0.002, "z": 1}
    known = propose(*(result(case, "mismatch", size=size) for case, size in sizes.items()))
    added = {entry.case: entry.error[0].relative_error for entry in known[2:]}
    assert added == {("x", "y"): 0.004, ("z",): 2}


def test_a_new_entry_says_what_is_left_on_the_cpu(propose):
    left = ("aten.elu.default",) * 2
    assert propose(result("z", "not_delegated", left_on_cpu=left))[-1].left_on_cpu == left


def test_what_cannot_be_expected_is_named_and_left(propose):
    flaky = [result("z"), result("z", "mismatch", device="fvp")]
    propose(result("y", "infra_error"), *flaky, settles=False)
    assert b"'infra_error'" in propose.notes
    assert b"both passes and fails" in propose.notes
    assert list(FILE.parent.iterdir()) == [FILE]


@pytest.mark.parametrize(
    "text", [TEXT.replace("\n", "\r\n"), "\ufeff" + TEXT, TEXT.rstrip()], ids=["crlf", "bom", "cut"]
)
def test_the_diff_applies_to_a_file_as_editors_save_it(propose, text):
    propose(result("a"), result("c"), text=text)
    assert FILE.read_bytes()[:25] == text.encode()[:25]


def test_any_runs_end_as_expected(propose):
    keys = st.tuples(
        st.sampled_from(["a", "b1", "b2", "c", "z"]),
        st.sampled_from(["u55", "u85", "u55_a16w8"]),
        st.sampled_from(["1.5.1", "1.6.0", "1.7.0a0+abc"]),
        st.sampled_from(["128", "256"]),
    )

    outcomes = st.tuples(st.sampled_from(["pass", "mismatch", "crash"]), st.sampled_from([0.1, 5]))

    @settings(max_examples=60)
    @given(st.dictionaries(keys, outcomes, max_size=12), st.sampled_from([TEXT, FORMAT_1]))
    def check(verdicts, text):
        propose(
            *(
                result(case, verdict, target, size, settings={"npu": npu}, **on(version))
                for (case, target, version, npu), (verdict, size) in verdicts.items()
            ),
            text=text,
        )

    check()


def test_it_must_start_where_the_tests_are(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["expect", saved(tmp_path, result())]) == 2
    assert "suites/test_ops.py, which is not in" in capsys.readouterr().err


_VERSIONS = st.sampled_from(["1.4", "1.5.0", "1.5.1", "1.6.0", "1.6.2", "1.7.0a0", "2.0"])
_RANGES = st.sampled_from([">=1.5,<1.7", "==1.6.*", "==1.5.1", "~=1.5", ">1.5, !=1.6.0", "<=1.6"])


@given(_RANGES, _VERSIONS, _VERSIONS)
def test_a_range_gains_or_loses_a_version_and_keeps_the_other(versions, moved, other):
    def has(versions, version):
        return SpecifierSet(versions).contains(version, prereleases=True)

    wider = including(versions, Version(moved))
    assert has(wider, moved)
    if has(versions, other) and other != moved:
        narrower = excluding(versions, Version(moved), [Version(other)])
        assert (has(wider, other), has(narrower, other), has(narrower, moved)) == (
            True,
            True,
            False,
        )
