"""Tunes Qwen3-4B and ResNet-50, and then times each of their layers afresh against torch's, in graphs."""

import copy
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import amdkern
import torch
import transformers
from amdkern._api import tuning
from amdkern.profiler.timing import Timer, medians
from test_models import QWEN3_4B

TOKENS = 1, 4, 16, 64, 512, 4096
ROTATED_BYTES, MAX_TURNS = 512 << 20, 32
DEVICE = torch.device("cuda")

Run = Callable[[Any], object]


def calls_of(model: Any, run: Run) -> dict[tuple[str, tuple[int, ...]], tuple[str, torch.Tensor]]:
    """The name and the input of each different layer."""
    seen: dict[Any, Any] = {}

    def note(name: str, layer: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        seen.setdefault((repr(layer), tuple(inputs[0].shape)), (name, inputs[0]))

    layers = [
        each for each in model.named_modules() if isinstance(each[1], (torch.nn.Linear, torch.nn.Conv2d))
    ]
    hooks = [layer.register_forward_pre_hook(partial(note, name)) for name, layer in layers]
    run(model)
    for hook in hooks:
        hook.remove()
    return seen


def speedups(model: Any, run: Run, format: str | None) -> Iterator[tuple[float, str]]:
    replaced = amdkern.nn.replace(copy.deepcopy(model.eval()), quantize=format)
    with tempfile.TemporaryDirectory() as folder:
        assert amdkern.tune(partial(run, replaced), f"{folder}/tuned.json").is_sound
        tuning.follow(f"{folder}/tuned.json")
    for (_, shape), (name, x) in calls_of(model, run).items():
        turns = min(max(ROTATED_BYTES // (x.nbytes + model.get_submodule(name).weight.nbytes), 1), MAX_TURNS)
        timers = [
            Timer(
                [partial(copy.deepcopy(each.get_submodule(name)), x.clone()) for _ in range(turns)],
                "graph",
                DEVICE,
            )
            for each in (replaced, model)
        ]
        ours, theirs = medians(timers, 2, 9)
        yield theirs / ours, f"{name} on {list(shape)}"


def cases() -> Iterator[tuple[str, Any, Run, str | None]]:
    config = transformers.Qwen3Config(**QWEN3_4B | {"num_hidden_layers": 1})
    qwen = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).to(DEVICE)

    def prompts(model: Any, counts: tuple[int, ...]) -> None:
        for tokens in counts:
            model(torch.randint(config.vocab_size, (1, tokens), device=DEVICE))

    yield "Qwen3-4B in bf16", qwen, partial(prompts, counts=TOKENS), None
    yield "Qwen3-4B in int4, one token", qwen, partial(prompts, counts=TOKENS[:1]), "int4"
    yield "Qwen3-4B in int4, more", qwen, partial(prompts, counts=TOKENS[1:]), "int4"
    for dtype, layout in (
        (torch.bfloat16, torch.contiguous_format),
        (torch.bfloat16, torch.channels_last),
        (torch.float32, torch.contiguous_format),
    ):
        resnet = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
        images = torch.randn(32, 3, 224, 224).to(DEVICE, dtype, memory_format=layout)
        yield (
            f"ResNet-50, {dtype}, {layout}",
            resnet.to(DEVICE, dtype, memory_format=layout),
            lambda model, x=images: model(x),
            None,
        )


@torch.no_grad()
def main() -> None:
    torch.backends.cudnn.benchmark = True
    print(f"{amdkern.device_info()}\n\n| Model | Calls | Mean | Worst | Which |\n|---|---|---|---|---|")
    for title, *case in cases():
        found = sorted(speedups(*case))
        mean = statistics.geometric_mean(speedup for speedup, _ in found)
        print(f"| {title} | {len(found)} | {mean:.2f}x | {found[0][0]:.2f}x | {found[0][1]} |", flush=True)


if __name__ == "__main__":
    main()
