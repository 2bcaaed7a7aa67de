"""Whole models, with random weights, before and after `replace`."""

import copy

import amdkern
import pytest
import torch
from support.processes import library


def vae_decoder():
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    model = library("diffusers").AutoencoderKL(**blocks, block_out_channels=(32, 64, 128))
    return torch.nn.Sequential(model.post_quant_conv, model.decoder), torch.randn(2, 4, 8, 12), lambda y: y


def mobilenet():
    transformers = library("transformers")
    model = transformers.MobileNetV2Model(transformers.MobileNetV2Config(tf_padding=False))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    x = torch.randn(4, 3, 96, 96)
    model.train()(x)  # gives the norms statistics, without which the signal dies away
    return model, x, lambda y: y.last_hidden_state


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["nchw", "nhwc"])
@pytest.mark.parametrize("make", [vae_decoder, mobilenet])
@torch.no_grad()
def test_a_replaced_model_is_as_near_to_float64_as_torchs(backend, make, layout):
    model, x, pick = make()
    dtype = torch.float16 if backend.is_gpu else torch.float32
    theirs, x = model.eval().to(backend.device, dtype, memory_format=layout), x.to(backend.device, dtype)
    ours = amdkern.nn.replace(copy.deepcopy(theirs))
    wanted = pick(copy.deepcopy(theirs).cpu().double()(x.cpu().double()))
    our_error, their_error = (
        (pick(each(x)).cpu() - wanted).norm() / wanted.norm() for each in (ours, theirs)
    )
    assert our_error <= 2 * their_error < 0.2
    convolutions = [module for module in ours.modules() if isinstance(module, torch.nn.Conv2d)]
    assert len(convolutions) > 20
    assert all(module.calls == {amdkern.nn.SERVED: 1} for module in convolutions)
