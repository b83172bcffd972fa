"""Reads an ExecuTorch program, a .pte file, without torch or ExecuTorch."""
