"""The output folder of a run: one JSON line for each attempt, and each test's files."""

import hashlib
import json
import re
from pathlib import Path


def append(out, record):
    """One write for each line, so that shards can share the file."""
    with (out / "results.jsonl").open("ab", buffering=0) as file:
        file.write(json.dumps(record).encode() + b"\n")


def latest(out):
    """The last record of each test. One that never ended has the outcome "started"."""
    path = out / "results.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["id"]: record for record in map(json.loads, lines)}


def selected(out):
    """The ids of the tests that the run is to cover."""
    return (out / "selected.txt").read_text().splitlines()


def is_failure(record):
    return record["outcome"] in ("failed", "started")


def artifact_folder(out, test_id):
    """Where a test's TOSA graph, program, inputs and outputs are kept."""
    name = re.sub(r"[^\w.-]+", "_", test_id.split("::")[-1])[:100]
    return Path(out, "artifacts", f"{name}-{hashlib.sha256(test_id.encode()).hexdigest()[:8]}")
