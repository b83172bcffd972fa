"""Reads ExecuTorch's files without torch or ExecuTorch: a .pte, a .bpte and a .ptd.

`pte.read_program` is the entry point for bytes, and `files.load_program` for a user's files. Both
give the `Program` that `program` defines. Field numbers follow ExecuTorch's .fbs schemas, which
only ever append to a table.
"""
