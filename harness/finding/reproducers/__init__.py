"""Writes what it takes to report a failure: a script, a suite's case and a bug report."""
