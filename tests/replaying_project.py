"""A project whose tests run a stored bundle, so that a whole pytest run needs no torch."""

import json

from tests.support import BIN, ROOT, run

BUNDLE = ROOT / "tests/formats/v1/cpu-bundle"
SOURCE = f"""
import dataclasses, os, signal
from pathlib import Path
import pytest
from harness.judging.bundle_files import load_bundle
from harness.running.engine import run_bundle
from harness.results.exceptions import require_pass
from harness.results.recording import current_recorder
from harness.interfaces.registry import load_target
from harness.results.result import Result

def record(wrong=False, **fields):
    bundle, recorder = load_bundle(Path({str(BUNDLE)!r})), current_recorder()
    if wrong:
        sets = [dataclasses.replace(each, inputs=bundle.sets[0].inputs) for each in bundle.sets]
        bundle = dataclasses.replace(bundle, sets=tuple(sets))
    (outcome,) = run_bundle(bundle, load_target("cpu", None).devices[:1], 60)
    result = Result(
        **vars(recorder.identify("", "cpu")), **outcome.details, target="cpu", seed=0,
        verdict=outcome.verdict, stage=outcome.stage, message=outcome.message, **fields,
        program_sha256=bundle.program_sha256, facts={{"over_ssh": "SSH_CLIENT" in os.environ}},
    )
    require_pass([recorder.record(result, outcome.evidence)])

@pytest.fixture(autouse=True)
def note_the_run(request):
    with open("ran.txt", "a") as file:
        print(request.node.name, file=file)

def test_wrong():
    record(wrong=True)

def test_without_a_result():
    pass

def test_two_results():
    record()
    record()

@pytest.mark.parametrize("number", range(6))
def test_many(number):
    if number == 3 and os.environ.get("KILL"):
        os.kill(os.getpid(), signal.SIGKILL)
    record()
"""
CASES = sorted(
    ["test_wrong", "test_two_results", "test_two_results#2", *(f"test_many[{n}]" for n in range(6))]
)


def make(folder):
    folder.mkdir(exist_ok=True)
    (folder / "test_stored.py").write_text(SOURCE)
    # Other plugins would double the time that each run takes.
    plugins = "--disable-plugin-autoload -p etconform -p xdist -p rerunfailures --assert=plain"
    (folder / "pytest.ini").write_text(f"[pytest]\naddopts = {plugins}\n")
    return folder


def run_pytest(folder, *options, **environment):
    finished = run(BIN / "pytest", "--target=cpu", *options, cwd=folder, **environment)
    finished.text = finished.stdout + finished.stderr
    return finished


def results(report):
    return [json.loads(line) for line in (report / "results.jsonl").read_text().splitlines()]


def cases(report):
    return sorted(result["case"] for result in results(report))
