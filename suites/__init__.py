"""The conformance cases, one file for each family, and the expectations."""
