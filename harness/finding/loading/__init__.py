"""Loads what the commands work on: a user's model, its data files, or a suite's case.

`models` is the entry point for a model, and `suite_cases` for a case.
"""
