"""Generates small random models for `etconform explore`. `generator` is the entry point."""
