"""The back ends, which quantize, partition and compile. They import torch.

The lowering cache digests what these modules hold, so that must be equal in every process.
"""
