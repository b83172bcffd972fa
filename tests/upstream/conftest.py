import pytest

from harness.results.recording import current_recorder


@pytest.fixture
def recorded(monkeypatch):
    """Each result that the test's testers record, with its evidence."""
    kept = []

    def record(self, result, evidence):
        kept.append((result, evidence))
        return result

    monkeypatch.setattr(type(current_recorder()), "record", record)
    return kept
