"""What a test calls: `check`, the Tester, and the cases of a suite.

Each is a thin front on `CaseRun`, which joins lowering to running.
"""
