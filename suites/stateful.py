"""Small modules that keep state between calls, as streaming and generative models do."""

import torch
from torch import Tensor, nn

CHANNELS, WIDTH, SLOTS = 4, 8, 12


class StreamingConv(nn.Module):
    """A causal convolution that keeps the end of each chunk for the next."""

    history: Tensor

    def __init__(self, kernel: int = 3) -> None:
        super().__init__()
        self.conv = nn.Conv1d(CHANNELS, 6, kernel)
        self.register_buffer("history", torch.zeros(1, CHANNELS, kernel - 1))

    def forward(self, chunk: Tensor) -> Tensor:
        """Convolve `chunk`, with the samples that came before it."""
        window = torch.cat([self.history, chunk], 2)
        self.history.copy_(window[:, :, -self.history.shape[2] :])
        output: Tensor = self.conv(window)
        return output


class RingBuffer(nn.Module):
    """Keeps the latest three frames, each written over the oldest, and projects all of them."""

    frames: Tensor
    position: Tensor

    def __init__(self, index_dtype: torch.dtype = torch.int32) -> None:
        super().__init__()
        self.linear = nn.Linear(WIDTH, 5)
        # Not zeros, so that a lost initial value shows even in cleared memory.
        self.register_buffer("frames", torch.rand(3, WIDTH))
        self.register_buffer("position", torch.ones(1, dtype=index_dtype))

    def forward(self, frame: Tensor) -> Tensor:
        """Store `frame`, move on to the next slot, and project every slot."""
        self.frames[self.position] = frame
        self.position.copy_((self.position + 1) % 3)
        output: Tensor = self.linear(self.frames)
        return output


class LstmStep(nn.Module):
    """One step of an LSTM, whose hidden and cell states are buffers."""

    hidden: Tensor
    cell: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.Linear(2 * WIDTH, 4 * WIDTH)
        self.register_buffer("hidden", torch.zeros(2, WIDTH))
        self.register_buffer("cell", torch.zeros(2, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        """Take one step, and return the new hidden state."""
        keep, take, new, show = self.gates(torch.cat([x, self.hidden], 1)).chunk(4, 1)
        cell = keep.sigmoid() * self.cell + take.sigmoid() * new.tanh()
        hidden: Tensor = show.sigmoid() * cell.tanh()
        self.cell.copy_(cell)
        self.hidden.copy_(hidden)
        return hidden


class CachedAttention(nn.Module):
    """Attention over a cache of keys and values. `forward` fills it, and `decode` adds a token."""

    keys: Tensor
    values: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.register_buffer("keys", torch.zeros(1, SLOTS, WIDTH))
        self.register_buffer("values", torch.zeros(1, SLOTS, WIDTH))

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Store the keys and values of `tokens` at `positions`, and attend to the whole cache."""
        self.keys.index_copy_(1, positions, self.key(tokens))
        self.values.index_copy_(1, positions, self.value(tokens))
        scores = torch.bmm(self.query(tokens), self.keys.transpose(1, 2))
        return torch.bmm(scores.softmax(-1), self.values)

    def decode(self, token: Tensor, position: Tensor) -> Tensor:
        """Do the same for a single token."""
        return self.forward(token, position)


class Accumulator(nn.Module):
    """A sum that one method adds to, and that others decay, read and reset."""

    total: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("total", torch.rand(4, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        """Add the projection of `x` to the sum, and return the sum."""
        total: Tensor = self.total + self.linear(x)
        self.total.copy_(total)
        return total

    def decay(self, factor: Tensor) -> Tensor:
        """Multiply the sum by `factor`, and return it."""
        total = self.total * factor
        self.total.copy_(total)
        return total

    def peek(self, x: Tensor) -> Tensor:
        """Return the sum plus `x`, and change nothing."""
        return self.total + x

    def reset(self) -> None:
        """Set the sum to zero."""
        self.total.zero_()


class Autoencoder(nn.Module):
    """Two methods without state that share a layer's weights."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.Linear(WIDTH, 5), nn.Linear(5, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        """Encode `x`, and decode it again."""
        output: Tensor = self.decoder(self.encode(x))
        return output

    def encode(self, x: Tensor) -> Tensor:
        """Return the code for `x`."""
        code: Tensor = self.encoder(x)
        return code
