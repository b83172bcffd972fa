"""Profiles, by which a target from another package certifies."""

import contextlib
import io

import pytest

from harness.certification import must_pass
from harness.cli import main
from harness.core.settings import TIERS
from tests.packages import V1, Package
from tests.support import ROOT

CONV = "2d_1x6x4x4_k2_m2"
SAMPLE = ROOT / "tests/formats/v2/profile-package.zip"


def etconform(*words):
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(text):
        return main(list(map(str, words))), text.getvalue()


def as_a_vendors(name, profile, target="acme"):
    """A released package of a built-in target, as if a vendor's target had made it."""
    package = Package(V1 / f"{name}.zip")
    for result in package.results:
        renamed = {"target": target, "id": result["id"].replace(f"-{name}]", f"-{target}]")}
        result.update(renamed)
        package.edit_bundle(result["case"], lambda b, new=renamed: b["provenance"].update(new))
    sha256 = must_pass.must_pass(1, "acme", "smoke", profile).sha256
    package.manifest.update(format=2, target=target, profile=profile, unsupported={})
    package.manifest["must_pass"]["sha256"] = sha256
    return package


def declare(package, case, stage="eager"):
    result = package.result(case)
    for name in [name for name in package if name.startswith(result["evidence"])]:
        if not name.endswith("log.txt"):
            del package[name]
    result.update(verdict="unsupported", stage=stage, program_sha256=None, errors={})
    package.manifest["unsupported"][result["id"]] = f"No {case} here"


@pytest.fixture
def acme():
    return as_a_vendors("u85", "int8")


@pytest.fixture
def verify(tmp_path):
    path = tmp_path / "package.zip"
    return lambda package, *options: etconform("verify", package.reseal().save(path), *options)


def test_a_whole_profile_verifies_and_names_its_back_end(acme, verify):
    status, text = verify(acme, "--require-profile=int8")
    assert status == 0, text
    assert "Profile:   int8\nBack end:  EthosUBackend\n" in text
    assert "Verified: acme, int8 profile, smoke tier, on emulator (emulated), under list 1" in text
    assert "wrong profile: the package has int8" in verify(acme, "--require-profile=float")[1]


def test_the_stored_sample_states_what_its_target_cannot_do():
    status, text = etconform("verify", SAMPLE)
    assert status == 0, text
    assert "Cannot do: embedding/small: No small here" in text
    assert "Verified in part: acme, int8 profile" in text
    assert "with 1 of 4 cases declared unsupported" in text
    status, text = etconform("verify", SAMPLE, "--require-profile=int8")
    assert (status, "partial profile" in text) == (1, True)


@pytest.mark.parametrize(
    ("count", "problem"), [(2, "too few cases passed: 2 of 4"), (4, "no case")]
)
def test_declaring_half_or_more_away_does_not_verify(acme, verify, count, problem):
    for result in acme.results[:count]:
        declare(acme, result["case"])
    status, text = verify(acme)
    assert (status, problem in text, "NOT VERIFIED" in text) == (1, True, True)


@pytest.mark.parametrize("stage", ["partition", "run"])
def test_giving_up_on_a_case_is_no_declaration(acme, verify, stage):
    declare(acme, "small", stage)
    status, text = verify(acme)
    assert (status, f"embedding/small: unsupported at {stage}" in text) == (1, True)


def test_a_declaration_cannot_be_hidden(acme, verify):
    declare(acme, "small")
    acme.manifest["unsupported"] = {}
    status, text = verify(acme, "--require-profile=int8")
    assert (status, "does not name the cases that are unsupported" in text) == (1, True)


def test_a_built_in_target_can_declare_nothing_away(verify):
    u85 = Package(V1 / "u85.zip")
    u85.manifest["unsupported"] = {}
    declare(u85, "small")
    assert "embedding/small: unsupported at eager" in verify(u85)[1]
    assert "unknown list" in verify(as_a_vendors("u85", "int8", target="u85"))[1]


def test_a_kinder_rule_does_not_verify(acme, verify):
    name = f"{acme.result(CONV)['evidence']}/bundle.json"
    assert b'"quantized"' in acme[name]
    acme[name] = acme[name].replace(b'"quantized"', b'"quantized_deep"')
    acme.result(CONV)["rules"] = ["quantized_deep"]
    status, text = verify(acme)
    assert (status, "loosened rule: output 0 has 'quantized_deep'" in text) == (1, True)


def test_another_precision_does_not_verify(verify):
    status, text = verify(as_a_vendors("u85", "float"))
    assert (status, "the list has it as a float program" in text) == (1, True)


def test_a_target_that_delegates_nothing_does_not_verify(verify):
    status, text = verify(as_a_vendors("cpu", "float"))
    assert (status, "did not delegate what the list demands" in text) == (1, True)


@pytest.mark.parametrize("profile", must_pass.PROFILES)
def test_a_profile_is_the_same_for_every_target_and_fixes_all_terms(profile):
    ours, theirs = (must_pass.newest(name, TIERS[-1], profile) for name in ("acme", "u85_turbo"))
    assert ours.sha256 == theirs.sha256
    assert len(ours.cases) > 150
    for id, case in ours.cases.items():
        assert id.endswith(f"[{case.case}-acme]")
        assert None not in (case.terms, case.fingerprint, case.requirements)
        assert not case.may_decline


def test_a_profile_has_the_listed_suites_that_run_on_any_target():
    from harness.suites.must_pass import _cases

    general = {test for test, _, _, patterns in _cases() if "*" in patterns}
    listed = {entry["test"] for entry in must_pass.read_stored(must_pass.versions()[-1])["cases"]}
    ids = must_pass.newest("acme", TIERS[-1], "float").cases
    assert {id.partition("[")[0] for id in ids} == general & listed


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--target=acme"], "needs --profile, with one of: float, float16, int8, int16"),
        (["--target=acme", "--profile=INT8"], "Did you mean 'int8'?"),
        (["--target=u85", "--profile=int8"], "u85 has a must-pass list of its own"),
    ],
)
def test_a_wrong_choice_of_profile_is_refused(options, complaint):
    status, text = etconform("certify", "--list", *options)
    assert (status, complaint in text) == (2, True)
