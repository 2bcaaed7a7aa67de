"""Quantises a small language model's linear layers, and compares its perplexity with bf16's."""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import amdkern
import torch
import transformers
from amdkern.nn import QuantLinear
from generate import CHAT_MODEL, load

TEXT = Path(__file__).with_name("perplexity.txt")  # written by a language model for this purpose
ALLOWED_RISE = 0.02  # for MXFP8
ALLOWED_GAP = 0.005  # from torch on the dequantised weights

# The weights' format and block, and whether the activations are quantised too.
FORMATS = (
    ("mxfp8", None, False),
    ("mxfp8", None, True),
    ("fp8", (128, 128), False),
    ("fp8", (32, 32), False),
    ("int8", None, False),
    ("int8", None, True),
    ("int8", (1, 64), False),
    ("mxfp4", None, False),
    ("nvfp4", None, False),
    ("int4", (1, 32), False),
    ("int4", (1, 128), False),
)


def perplexity(model: Any, tokens: torch.Tensor) -> float:
    with torch.no_grad():
        return float(model(tokens, labels=tokens).loss.exp())


def with_layers(model: Any, make: Callable[[torch.nn.Linear], torch.nn.Module]) -> Any:
    """The output layer shares the embedding's weight, and stays as it is."""
    model = copy.deepcopy(model)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, torch.nn.Linear) and layer is not model.get_output_embeddings():
            model.set_submodule(name, make(layer))
    return model


def dequantized(layer: torch.nn.Linear, format: str, block: tuple[int, int] | None) -> torch.nn.Linear:
    weight = amdkern.quantize(layer.weight, format, block=block)
    layer.weight.data = amdkern.dequantize(weight, out_dtype=layer.weight.dtype)
    return layer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default=CHAT_MODEL, help="a causal model on the Hugging Face hub, or a folder"
    )
    name, device = parser.parse_args().model, "cuda" if torch.cuda.is_available() else "cpu"
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, tokenizer = load(name, device)
    except OSError as failure:
        raise SystemExit(f"{name} does not load: {failure}") from None
    tokens = tokenizer(TEXT.read_text(), return_tensors="pt").input_ids.to(device)
    plain = perplexity(model, tokens)
    print(f"{name} on {tokens.numel()} tokens has a perplexity of {plain:.2f} in bf16.\n")
    print(
        "| Weights | Activations | Perplexity | Over bf16 | Over torch on the same weights "
        "|\n|---|---|---|---|---|"
    )
    for format, block, quantizes in FORMATS:
        changed = with_layers(
            model,
            partial(QuantLinear.from_linear, format=format, block=block, quantize_activations=quantizes),
        )
        value = perplexity(changed, tokens)
        if set(amdkern.nn.calls(changed)) != {amdkern.nn.SERVED}:
            raise SystemExit(f"amdkern did not serve every call: {amdkern.nn.calls(changed)}")
        gap = (
            value / perplexity(with_layers(model, partial(dequantized, format=format, block=block)), tokens)
            - 1
        )
        weights = f"{format}, {block[0]} x {block[1]}" if block else format
        print(
            f"| {weights} | {format if quantizes else 'bf16'} | {value:.2f} | {value / plain - 1:+.1%} | "
            f"{gap:+.2%} |",
            flush=True,
        )
        if not quantizes and abs(gap) > ALLOWED_GAP:
            raise SystemExit(f"{weights} is more than {ALLOWED_GAP:.1%} from torch on the same weights")
        if (format, quantizes) == ("mxfp8", False) and value / plain - 1 > ALLOWED_RISE:
            raise SystemExit(f"MXFP8 weights raise the perplexity by more than {ALLOWED_RISE:.0%}")


if __name__ == "__main__":
    main()
