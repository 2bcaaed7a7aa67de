"""replace(quantize=...), for a model that may be, or hold, one of transformers'."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from amdkern._torch import exporting, quantizing


def _keep_saveable(model: torch.nn.Module, attach: Callable[[Any], bool]) -> None:
    if not exporting.holders_in(model) or attach(model):
        return
    exporting.save_dequantized(model)
    for child in model.children():
        _keep_saveable(child, attach)


def quantize_model(model: torch.nn.Module, format: str) -> None:
    quantizing.check_format(format)
    if exporting.holders_in(model) or any(getattr(each, "hf_quantizer", None) for each in model.modules()):
        raise ValueError("quantize was given, but the model is quantised already")
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    if not any(isinstance(each, base) for each in model.modules()):
        quantizing.quantize_layers(quantizing.choose(model, format))
        _keep_saveable(model, lambda _: False)
        return
    from amdkern._transformers import quantizer

    quantizing.quantize_layers(quantizer.choose(model, format))
    _keep_saveable(model, quantizer.attach)
