"""Whole models with random weights, in bf16, after `replace` and before."""

import copy
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import amdkern
import pytest
import torch
from amdkern.profiler.timing import Timer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

QWEN3_4B = {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
}
CONTEXT = 128  # tokens in the cache

Step = Callable[[torch.nn.Module], Callable[[], torch.Tensor]]


def compare(race: Callable, model: torch.nn.Module, step: Step, mode: str, device: torch.device) -> None:
    shared = {id(each): each for each in itertools.chain(model.parameters(), model.buffers())}
    replaced = amdkern.nn.replace(copy.deepcopy(model.eval(), shared))
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        ours, theirs = (Timer([step(each)], mode, device) for each in (replaced, model))
        race(ours, theirs)
    assert_alike(replaced, ours, theirs)


def assert_alike(replaced: torch.nn.Module, *timers: Timer) -> None:
    assert amdkern.nn.calls(replaced)[amdkern.nn.SERVED]
    assert torch.cosine_similarity(*(timer.results[0].double().flatten() for timer in timers), dim=0) > 0.99


@pytest.fixture(scope="module")
def language_model(device: torch.device) -> Any:
    transformers = pytest.importorskip("transformers")
    with device:
        return transformers.AutoModelForCausalLM.from_config(
            transformers.Qwen3Config(**QWEN3_4B), dtype=torch.bfloat16
        )


class FixedCache:
    """Each step sees the same context, so that it can be replayed."""

    def __init__(self, config: Any, device: torch.device) -> None:
        shape = config.num_hidden_layers, 2, 1, config.num_key_value_heads, CONTEXT, config.head_dim
        random = torch.randn(
            shape, device=device, generator=torch.Generator(device).manual_seed(0)
        ).bfloat16()
        self._layers = [(keys, values, keys[:, :, -1:], values[:, :, -1:]) for keys, values in random]

    def get_seq_length(self, *unused: Any) -> int:
        return CONTEXT - 1

    def update(
        self, key: torch.Tensor, value: torch.Tensor, layer: int, *unused: Any, **options: Any
    ) -> tuple[torch.Tensor, ...]:
        keys, values, last_key, last_value = self._layers[layer]
        last_key.copy_(key)
        last_value.copy_(value)
        return keys, values


def decoding_step(model: Any) -> Callable[[], torch.Tensor]:
    token = torch.full((1, 1), CONTEXT - 1, device=model.device)
    state = {"position_ids": token, "attention_mask": {"full_attention": None}}
    call = partial(model, token, past_key_values=FixedCache(model.config, model.device), **state)
    return lambda: call().logits


@pytest.mark.parametrize("mode", ["graph", "eager"])
def test_qwen3_4b_decodes_a_token(
    race: Callable, device: torch.device, language_model: Any, mode: str
) -> None:
    compare(race, language_model, decoding_step, mode, device)


@pytest.mark.parametrize("mode", ["graph", "eager"])
def test_qwen3_4b_decodes_in_int4(
    race: Callable, device: torch.device, language_model: Any, mode: str
) -> None:
    """torch runs the same values in bf16."""
    quantized, plain = (
        amdkern.nn.replace(copy.deepcopy(language_model.eval()), quantize="int4"),
        copy.deepcopy(language_model),
    )
    for name, layer in plain.named_modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.copy_(quantized.get_submodule(name).weight)
    ours, theirs = (Timer([decoding_step(each)], mode, device) for each in (quantized, plain))
    race(ours, theirs)
    assert_alike(quantized, ours, theirs)


@pytest.mark.parametrize("mode", ["graph", "eager"])
def test_resnet50_at_batch_32(race: Callable, device: torch.device, mode: str) -> None:
    transformers = pytest.importorskip("transformers")
    with device:
        model = transformers.ResNetForImageClassification(
            transformers.ResNetConfig(num_labels=1000)
        ).bfloat16()
        images = torch.randn(32, 3, 224, 224, dtype=torch.bfloat16)
    compare(race, model, lambda each: lambda: each(images).logits, mode, device)


@pytest.mark.parametrize("mode", ["graph", "eager"])
def test_vae_decodes_512x512(race: Callable, device: torch.device, mode: str) -> None:
    diffusers = pytest.importorskip("diffusers")
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    with device:
        model = diffusers.AutoencoderKL(
            **blocks, block_out_channels=(128, 256, 512, 512), layers_per_block=2
        ).bfloat16()
        latents = torch.randn(1, 4, 64, 64, dtype=torch.bfloat16)
    compare(race, model, lambda each: lambda: each.decode(latents).sample, mode, device)
