"""`amdkern tune MODEL`: tunes a model of transformers, or a pipeline of diffusers, on made-up inputs."""

import argparse
import importlib
import inspect
import shlex
import signal
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from amdkern import _C
from amdkern.nn import replace
from amdkern.profiler import tuner
from amdkern.profiler.case import DTYPES
from amdkern.profiler.command import SIGNALLED, open_device
from amdkern.profiler.saving import Saver
from amdkern.profiler.stopping import Stop

TOKENS = {"cuda": [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096], "cpu": [1, 4, 16, 64, 256]}
BATCHES = [1, 8]
MOST = 1 << 17
MOST_DECODED = 256  # more tokens are taken for a prompt, of which only the last needs logits
AUDIO_SAMPLES = 16000 * 10


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MOST):
        raise argparse.ArgumentTypeError(f"{text!r} is no count from 1 to {MOST}")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="amdkern tune",
        description="Time a model's layers on amdkern and on torch, and save the winners.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model on the Hugging Face hub, or a folder")
    add(
        "--save",
        default="amdkern-tuning.json",
        metavar="FILE",
        help="the file to add to; %(default)s by default",
    )
    add("--tokens", type=_count, nargs="+", help="for text: by default 1 to 4096, or to 256 on the CPU")
    add("--batch", type=_count, nargs="+", help="images or clips: by default 1 and 8, or 1 for a pipeline")
    add("--size", type=_count, help="the side of an image; by default the model's")
    add("--channels-last", action="store_true", help="lay images and filters out so")
    add("--dtype", choices=DTYPES, help="by default the checkpoint's")
    add("--quantize", choices=_C.weight_formats(), help="quantise a 16-bit model as it loads")
    add("--device", help="cpu, or a GPU's index; the first GPU by default")
    return parser


def _inputs(model: Any, arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    config, kind, options = model.config, model.main_input_name, inspect.signature(model.forward).parameters
    values = partial(torch.randn, device=model.device, dtype=model.dtype)
    if kind == "input_ids":
        text = config.get_text_config()
        longest = getattr(text, "max_position_embeddings", None) or MOST
        for tokens in arguments.tokens or TOKENS[model.device.type]:
            rows = next(
                rows
                for rows in range(1, tokens + 1)
                if tokens % rows == 0 and tokens // rows <= longest - 2 * (longest < tokens + 2)
            )
            ids = torch.randint(text.vocab_size, (rows, tokens // rows), device=model.device)
            yield {kind: ids} | (
                {"logits_to_keep": 1} if tokens > MOST_DECODED and "logits_to_keep" in options else {}
            )
        return
    for batch in arguments.batch or BATCHES:
        if kind == "pixel_values":
            side = arguments.size or getattr(config, "image_size", None) or 224
            images = values(
                batch,
                getattr(config, "num_channels", 3),
                *(side if isinstance(side, (list, tuple)) else (side, side)),
            )
            yield {
                kind: images.contiguous(memory_format=torch.channels_last)
                if arguments.channels_last
                else images
            }
        elif kind == "input_features" and hasattr(config, "max_source_positions"):
            yield {kind: values(batch, config.num_mel_bins, 2 * config.max_source_positions)}
        elif kind == "input_values":
            yield {kind: values(batch, AUDIO_SAMPLES)}
        else:
            raise ValueError(
                f"the model takes {kind}, which this cannot make up: call amdkern.tune on your own function"
            )


def _run_model(model: Any, arguments: argparse.Namespace) -> None:
    for inputs in _inputs(model, arguments):
        first = inputs[model.main_input_name]
        if (
            model.config.is_encoder_decoder
            and "decoder_input_ids" in inspect.signature(model.forward).parameters
        ):
            inputs["decoder_input_ids"] = (
                first
                if model.main_input_name == "input_ids"
                else first.new_zeros((len(first), 1), dtype=torch.int64)
            )
        model(**inputs)


def _run_pipeline(pipeline: Any, arguments: argparse.Namespace) -> None:
    options = inspect.signature(pipeline.__call__).parameters
    for batch in arguments.batch or BATCHES[:1]:
        wishes = {
            "prompt": ["a photograph"] * batch,
            "batch_size": batch,
            "num_inference_steps": 2,
            "height": arguments.size,
            "width": arguments.size,
        }
        pipeline(**{name: value for name, value in wishes.items() if name in options and value})


def _load(arguments: argparse.Namespace, device: torch.device) -> Any:
    """Returns the function to tune."""
    from transformers.utils.hub import cached_file

    from amdkern.transformers import load

    dtype, layout = DTYPES.get(arguments.dtype), torch.channels_last if arguments.channels_last else None
    if cached_file(arguments.model, "model_index.json", _raise_exceptions_for_missing_entries=False):
        loaded = importlib.import_module("diffusers").DiffusionPipeline.from_pretrained(
            arguments.model, torch_dtype=dtype
        )
        models = [each for each in loaded.components.values() if isinstance(each, torch.nn.Module)]
        for model in models:
            replace(model, quantize=arguments.quantize)
        run = partial(_run_pipeline, loaded.to(device), arguments)
    else:
        models = [load(arguments.model, quantize=arguments.quantize, dtype=dtype, device_map=str(device))]
        run = partial(_run_model, models[0], arguments)
    for parameter in (each for model in models for each in model.parameters() if layout and each.dim() == 4):
        parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    return run


def _say(message: str) -> None:
    print(f"amdkern tune: {message}", file=sys.stderr)


def _tune(arguments: argparse.Namespace) -> int:
    Saver(arguments.save, "", has_times=True)  # before a large model is fetched
    run = _load(arguments, open_device(arguments.device)[0])
    with Stop() as stop:
        summary = tuner.tune(partial(stop.interruptibly, run), arguments.save)
    print(summary)
    _say(f"layers and plans follow the file with AMDKERN_TUNING={shlex.quote(arguments.save)}")
    return SIGNALLED + stop.signal if stop.signal else int(not summary.is_sound)


def main(words: list[str]) -> int:
    """Returns 1 if a call failed or its result differed from torch's, and 2 if the model cannot be run."""
    arguments = make_parser().parse_args(words)
    try:
        return _tune(arguments)
    except (ValueError, TypeError, OSError, ImportError, RuntimeError) as failure:
        _say(f"error: {failure}")
        return 2
    except KeyboardInterrupt:
        return SIGNALLED + signal.SIGINT
