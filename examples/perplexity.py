"""Quantises a small language model's linear layers, and compares its perplexity with bf16's."""

import argparse
import copy
from pathlib import Path
from typing import Any

import amdkern
import torch
import transformers
from generate import CHAT_MODEL, load

TEXT = Path(__file__).with_name("perplexity.txt")  # written by a language model for this purpose
ALLOWED_RISE = 0.02  # for MXFP8


def perplexity(model: Any, tokens: torch.Tensor) -> float:
    with torch.no_grad():
        return float(model(tokens, labels=tokens).loss.exp())


def quantized(model: Any, format: str, quantize_activations: bool) -> Any:
    """The output layer shares the embedding's weight, and stays as it is."""
    model = copy.deepcopy(model)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, torch.nn.Linear) and layer is not model.get_output_embeddings():
            model.set_submodule(
                name,
                amdkern.nn.QuantLinear.from_linear(layer, format, quantize_activations=quantize_activations),
            )
    return model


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
    plain, rises = perplexity(model, tokens), {}
    print(
        f"{name} on {tokens.numel()} tokens\n\n"
        "| Weights | Activations | Perplexity | Over bf16 |\n|---|---|---|---|"
    )
    print(f"| bf16 | bf16 | {plain:.2f} | |")
    for format, quantize_activations in (
        ("mxfp8", False),
        ("mxfp8", True),
        ("fp8_block", False),
        ("mxfp4", False),
    ):
        changed = quantized(model, format, quantize_activations)
        value = perplexity(changed, tokens)
        if set(amdkern.nn.calls(changed)) != {amdkern.nn.SERVED}:
            raise SystemExit(f"amdkern did not serve every call: {amdkern.nn.calls(changed)}")
        rises[format, quantize_activations] = rise = value / plain - 1
        print(
            f"| {format} | {format if quantize_activations else 'bf16'} | {value:.2f} | {rise:+.1%} |",
            flush=True,
        )
    if rises["mxfp8", False] > ALLOWED_RISE:
        raise SystemExit(f"MXFP8 weights raise the perplexity by more than {ALLOWED_RISE:.0%}")


if __name__ == "__main__":
    main()
