"""From encoded weight streams to weight tensors."""
