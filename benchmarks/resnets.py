"""ResNet-18 and ResNet-50 with timm's trained weights, and made-up pictures to run them on."""

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

# The blocks in each of the four stages, and the kernel of each convolution in a block.
_SHAPES = {18: ((2, 2, 2, 2), (3, 3)), 50: ((3, 4, 6, 3), (1, 3, 1))}


class ResidualBlock(nn.Module):
    """Two or three convolutions beside a shortcut. The first 3x3 one takes the stride."""

    def __init__(self, inputs: int, width: int, kernels: tuple[int, ...], stride: int) -> None:
        super().__init__()
        self.depth = len(kernels)
        self.outputs = width * (4 if self.depth == 3 else 1)
        channels = [inputs, *[width] * (self.depth - 1), self.outputs]
        for number, kernel in enumerate(kernels):
            step = stride if number == kernels.index(3) else 1
            before, after = channels[number : number + 2]
            convolution = nn.Conv2d(before, after, kernel, step, kernel // 2, bias=False)
            self.add_module(f"conv{number + 1}", convolution)
            self.add_module(f"bn{number + 1}", nn.BatchNorm2d(after))
        self.downsample = nn.Sequential()
        if inputs != self.outputs:
            self.downsample.append(nn.Conv2d(inputs, self.outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(self.outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the block's output."""
        y = x
        for number in range(1, self.depth + 1):
            y = self.get_submodule(f"bn{number}")(self.get_submodule(f"conv{number}")(y))
            y = y.relu() if number < self.depth else y + self.downsample(x)
        return y.relu()


class ResNet(nn.Module):
    """A ResNet of 18 or 50 layers, whose modules have the names that timm's weights use."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        repeats, kernels = _SHAPES[depth]
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        channels = 64
        for stage, count in enumerate(repeats):
            blocks = nn.Sequential()
            for number in range(count):
                stride = 2 if stage and not number else 1
                blocks.append(block := ResidualBlock(channels, 64 << stage, kernels, stride))
                channels = block.outputs
            self.add_module(f"layer{stage + 1}", blocks)
        self.global_pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(channels, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the scores of ImageNet's classes."""
        x = self.maxpool(self.bn1(self.conv1(x)).relu())
        for stage in range(1, 5):
            x = self.get_submodule(f"layer{stage}")(x)
        scores: torch.Tensor = self.fc(self.global_pool(x).flatten(1))
        return scores


def trained_resnet(depth: int) -> nn.Module:
    """Return the ResNet of this `depth`, with weights that are downloaded from Hugging Face."""
    network = ResNet(depth)
    weights = load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))
    network.load_state_dict(weights)
    return network.eval()


def picture(seed: int, size: int = 64) -> torch.Tensor:
    """Return random noise whose power falls with its frequency, as a photograph's does."""
    noise = torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(seed))
    cycles = torch.fft.fftfreq(size, 1 / size)
    frequency = torch.hypot(cycles[:, None], cycles[None, :]).clamp(min=1)
    image: torch.Tensor = torch.fft.ifft2(torch.fft.fft2(noise) / frequency**1.2).real
    return (image / image.std()).contiguous()
