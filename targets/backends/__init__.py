"""Back ends quantize, partition and compile. They import torch."""
