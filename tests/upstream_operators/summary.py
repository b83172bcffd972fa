"""Sums up a run of one back end's tests."""

from collections import Counter

from tests.arm_operators import records

REQUIRED_SHARE = 0.95
# docs/upstream.md says whose fault each is.
KNOWN_FAILURES = {
    "test_conv1d.py::TestConv1d::test_qs8_conv1d_even_kernel_same_padding",
    "test_conv2d.py::TestConv2d::test_qs8_conv_transpose_2d_quantize_per_channel_multi_axis",
    "test_linear.py::TestLinear::test_linear_qd8_f16_per_channel_int4",
    "test_linear.py::TestLinear::test_linear_qd8_f32_per_channel_int4",
}
SKIPPED = "are skipped by their own authors"
NO_VERDICT = "end without a verdict"


def ending(record):
    """Say how a test ended, as the end of a sentence about several."""
    results = record["results"]
    verdicts = [result["verdict"] for result in results]
    if record["outcome"] == "skipped" and not results:
        return SKIPPED
    if not (record.get("is_verdict") and results) or "infra_error" in verdicts:
        return NO_VERDICT
    if record["outcome"] == "failed":
        return "fail with a verdict"
    if "is_cut" in record:
        return "are cut short, with no failure so far"
    if "pass" in verdicts:
        return "pass"
    if record["outcome"] == "skipped" and any(result["program_sha256"] for result in results):
        return "are compiled, and have no device to run on"
    return "ask for no run, and meet their checks of graphs"


def summarize(backend, out):
    """Print the figures. True if all tests ran, enough got a verdict, and no failure is new."""
    latest, unchanged = records.latest(out), records.latest(out / "unchanged")
    selected = records.selected(out)
    done = [latest[test] for test in sorted(selected) if test in latest]
    for record in filter(records.is_failure, done):
        upstream = unchanged.get(record["id"], {}).get("outcome", "not tried")
        print(f"{record['id']} (on ExecuTorch's own tester: {upstream})")
        print(f"    {' '.join(record['error'].split())[:300]}")
    endings = Counter(map(ending, done))
    print(f"{backend}: {len(done)} of {len(selected)} selected tests ran.")
    for words, count in endings.most_common():
        print(f"  {count} {words}")
    verdicts = Counter(result["verdict"] for record in done for result in record["results"])
    print(f"  Results: {', '.join(f'{n} {verdict}' for verdict, n in verdicts.most_common())}")
    tried = len(done) - endings[SKIPPED]
    share = 1 - endings[NO_VERDICT] / tried if tried else 0
    print(f"  Share with a verdict: {share:.1%}; required: {REQUIRED_SHARE:.0%}.")
    new = [
        record["id"]
        for record in filter(records.is_failure, done)
        if record["id"] not in KNOWN_FAILURES and record.get("expected_failure") is None
    ]
    print(f"  New failures: {', '.join(new) or 'none'}")
    return not new and len(done) == len(selected) and share >= REQUIRED_SHARE
