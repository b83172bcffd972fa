"""What every other package builds on.

Errors and verdicts, tensors as bytes, settings, stored records and their limits, the disk cache,
and child processes. Nothing here imports torch.
"""
