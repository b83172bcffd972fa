"""The trained float networks of `networks.py`, and the faults planted in their linear layers."""

import functools
import random
from collections.abc import Callable
from typing import Any

import torch
import transformers
from network_subjects import Plant, Subject
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.passes.infra.pass_base import PassResult

from harness.graphs.fx import family
from harness.graphs.layers import module_path

_ENCODER, _LANGUAGE_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"
_TOKENS = 12
_SENTENCES = (
    "The board woke up, read its sensor, and went back to sleep.",
    "A cold wind came down from the hills before dawn.",
    "Please send me the figures for March by Friday, if you can.",
    "Nobody expected the bridge to open so soon.",
    "She folded the map and asked the driver to turn left.",
    "Is it 3.14, or 22/7?",
    "Prices rose by four percent in the second half of the year.",
    "Hello!",
)
FAULTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "a 0.5% gain": lambda weight: weight * 1.005,
    "weights in half precision": lambda weight: weight.half().to(weight.dtype),
}


class SentenceEncoder(nn.Module):
    """all-MiniLM-L6-v2 as it is used: the mean over a sentence's tokens, at unit length."""

    def __init__(self) -> None:
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(_ENCODER, add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.bert(input_ids=tokens, attention_mask=mask).last_hidden_state
        return nn.functional.normalize((states * mask[..., None]).sum(1), dim=1)


class LanguageModel(nn.Module):
    """distilgpt2, without a cache: the next token's logits at every position."""

    def __init__(self) -> None:
        super().__init__()
        self.gpt = transformers.AutoModelForCausalLM.from_pretrained(_LANGUAGE_MODEL)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> Any:
        return self.gpt(input_ids=tokens, attention_mask=mask, use_cache=False).logits


def _sentence(repository: str, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    # The seeds 0 and 100 to 106, which `networks.py` uses, give one sentence each.
    text = _SENTENCES[seed % 99 % len(_SENTENCES)]
    encoded = tokenizer([text], padding="max_length", truncation=True, max_length=_TOKENS)
    return torch.tensor(encoded["input_ids"]), torch.tensor(encoded["attention_mask"])


def plant(network: nn.Module, _arguments: Any, seed: int) -> Plant:
    """Draw a linear layer. The kinds of fault take turns, and hit a quantized layer's scales."""
    fault = list(FAULTS)[seed % len(FAULTS)]
    # distilgpt2's last layer is left out, since it shares its weights with the embedding.
    layers = [
        path
        for path, module in network.named_modules()
        if type(module).__name__ in ("Linear", "Conv1D") and not path.endswith("lm_head")
    ]
    path = random.Random(seed).choice(layers)

    class PlantedFault:
        def __init__(self, exported_program: ExportedProgram) -> None:
            name = _weight_name(exported_program, path)
            stored = exported_program.state_dict
            wrong = FAULTS[fault](stored[name].detach())
            stored[name] = nn.Parameter(wrong) if isinstance(stored[name], nn.Parameter) else wrong

        def __call__(self, graph: GraphModule) -> PassResult:
            return PassResult(graph, True)

    return Plant(path, fault, [PlantedFault])


def _weight_name(program: ExportedProgram, path: str) -> str:
    """Return the name under which the layer `path` stores its weights, or else their scales."""
    (layer,) = (
        node
        for node in program.graph.nodes
        if family(node) in ("linear", "addmm") and module_path(node) == path
    )
    weight = layer.all_input_nodes[2 if family(layer) == "addmm" else 1]
    if family(weight).startswith("dequantize_"):
        weight = weight.all_input_nodes[1]
    specs = program.graph_signature.input_specs
    return next(str(spec.target) for spec in specs if spec.arg.name == weight.name)


def _subject(name: str, target: str, plant_seeds: range) -> Subject:
    make, repository = (
        (SentenceEncoder, _ENCODER) if name == "minilm" else (LanguageModel, _LANGUAGE_MODEL)
    )
    inputs = functools.partial(_sentence, repository)
    return Subject(name, target, make, inputs, plant, plant_seeds, [0], {"on_cpu": "any"})


SUBJECTS = [
    _subject("minilm", "xnnpack", range(6)),
    _subject("minilm", "xnnpack_dynamic", range(6, 10)),
    _subject("distilgpt2", "xnnpack", range(10, 12)),
    _subject("distilgpt2", "xnnpack_dynamic", range(0)),
]
