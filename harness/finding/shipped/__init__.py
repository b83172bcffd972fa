"""Judges a program that someone else lowered: `etconform check` on a .pte or a .bpte.

`check` is the entry point. Only `module_references`, which serves `--model`, imports torch.
"""
