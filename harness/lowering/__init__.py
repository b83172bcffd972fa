"""Turn a module into a program, by ExecuTorch's public calls.

`stages` holds the calls as typed values. A `Session` runs them in a child process, or answers them
from the lowering cache.
"""
