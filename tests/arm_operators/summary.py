"""Sums up a run of Arm's tests."""

from tests.arm_operators import records

REQUIRED_SHARE = 0.99


def summarize(out, shard, shards):
    """Print the figures. True if every selected test ran and enough of them passed."""
    selected = (out / "selected.txt").read_text().splitlines()[shard - 1 :: shards]
    latest = records.latest(out)
    results = [latest[test] for test in selected if test in latest]
    # A pass that never reached the simulator says nothing about it. Any failure counts.
    relevant = [each for each in results if each["simulated"] or is_failure(each)]
    should_pass = [each for each in relevant if each["expected_failure"] is None]
    should_fail = [each for each in relevant if each["expected_failure"] is not None]
    failures = [each for each in should_pass if is_failure(each)]
    surprises = [each for each in should_fail if not is_failure(each)]

    print("Expected to pass on the FVP, and failing here:")
    for each in sorted(failures, key=lambda each: each["id"]):
        print(f"  {each['id']}\n      {' '.join(each['message'].split())[:200]}")
    print("Expected to fail on the FVP, and passing here:")
    for each in sorted(surprises, key=lambda each: each["id"]):
        print(f"  {each['id']}\n      {' '.join(each['expected_failure'].split())[:200]}")
    print(f"{len(results)} of {len(selected)} selected tests ran.")
    print(f"{len(results) - len(relevant)} were skipped, or passed without using the simulator.")
    for npu in ("u55", "u85"):
        total = sum(each["npu"] == npu for each in should_pass)
        failed = sum(each["npu"] == npu for each in failures)
        print(f"{npu}: {total - failed} of {total} expected passes pass.")
    simulated = sum(each["simulated"] for each in should_fail)
    print(
        f"{len(surprises)} of {len(should_fail)} expected failures pass;"
        f" {simulated} of them all reached the simulator."
    )
    share = 1 - len(failures) / len(should_pass) if should_pass else 0
    print(f"Share of expected passes: {share:.2%}; required: {REQUIRED_SHARE:.0%}.")
    return len(results) == len(selected) and share >= REQUIRED_SHARE


def is_failure(record):
    return record["outcome"] in ("failed", "started")
