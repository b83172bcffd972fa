"""Run by test_sharing.py, under pytest with the plugin. Its results are the report's."""

import pytest

from harness.results.exceptions import require_pass
from harness.results.recording import current_recorder
from harness.results.result import Result
from tests.targets.boards.rig import BUNDLE, attempt


@pytest.mark.parametrize("number", range(16))
def test_bundle(number):
    recorder = current_recorder()
    outcome = attempt(recorder.settings.lab)
    result = Result(
        **vars(recorder.identify("bundle", "cpu")),
        **outcome.details,
        target="cpu",
        seed=0,
        program_sha256=BUNDLE.program_sha256,
        verdict=outcome.verdict,
        stage=outcome.stage,
        message=outcome.message,
    )
    require_pass([recorder.record(result, outcome.evidence)])
