"""Sums up a run of Arm's tests."""

from tests.arm_operators import records
from tests.arm_operators.records import is_failure

REQUIRED_SHARE = 0.99


def summarize(out, shard, shards):
    """Print the figures. True if every selected test ran and enough of them passed."""
    selected = records.selected(out)[shard - 1 :: shards]
    latest = records.latest(out)
    results = [latest[test] for test in selected if test in latest]
    # A pass that never reached the simulator says nothing about it. Any failure counts.
    relevant = [result for result in results if result["simulated"] or is_failure(result)]
    should_pass = [result for result in relevant if result["expected_failure"] is None]
    should_fail = [result for result in relevant if result["expected_failure"] is not None]
    failures = [result for result in should_pass if is_failure(result)]
    surprises = [result for result in should_fail if not is_failure(result)]

    print("Expected to pass on the FVP, and failing here:")
    for result in sorted(failures, key=lambda result: result["id"]):
        print(f"  {result['id']}\n      {' '.join(result['message'].split())[:200]}")
    print("Expected to fail on the FVP, and passing here:")
    for result in sorted(surprises, key=lambda result: result["id"]):
        print(f"  {result['id']}\n      {' '.join(result['expected_failure'].split())[:200]}")
    print(f"{len(results)} of {len(selected)} selected tests ran.")
    print(f"{len(results) - len(relevant)} were skipped, or passed without using the simulator.")
    for npu in ("u55", "u85"):
        total = sum(result["npu"] == npu for result in should_pass)
        failed = sum(result["npu"] == npu for result in failures)
        print(f"{npu}: {total - failed} of {total} expected passes pass.")
    simulated = sum(result["simulated"] for result in should_fail)
    print(
        f"{len(surprises)} of {len(should_fail)} expected failures pass;"
        f" {simulated} of them all reached the simulator."
    )
    share = 1 - len(failures) / len(should_pass) if should_pass else 0
    print(f"Share of expected passes: {share:.2%}; required: {REQUIRED_SHARE:.0%}.")
    return len(results) == len(selected) and share >= REQUIRED_SHARE
