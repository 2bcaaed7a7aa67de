"""After `replace`, a network's convolutions run on amdkern both ways."""

import copy

import amdkern
import torch
import torch.nn.functional as F
from amdkern.nn import SERVED, replace
from torch import nn


def losses_of(model, images, labels):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), []
    for _ in range(50):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images).float(), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def test_a_small_network_follows_torchs_loss(backend):
    dtype = torch.float16 if backend.is_gpu else torch.float32
    theirs = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.SiLU(), nn.Conv2d(16, 16, 3, 2, 1, groups=16), nn.SiLU()),
        *(nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.SiLU(), nn.Conv2d(8, 4, 8), nn.Flatten()),
    ).to(backend.device, dtype)
    images = torch.randn(16, 3, 8, 8, device=backend.device, dtype=dtype)
    labels, ours = torch.randint(4, (16,), device=backend.device), replace(copy.deepcopy(theirs))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
        losses = losses_of(ours, images, labels)
    assert not [each.name for each in trace.events() if "aten::conv" in each.name]
    assert [layer.calls for layer in ours if isinstance(layer, amdkern.nn.Layer)] == [{SERVED: 50}] * 4
    assert losses[-1] < losses[0] / 2
    torch.testing.assert_close(
        losses, losses_of(theirs, images, labels), rtol=0, atol=0.05 if backend.is_gpu else 1e-4
    )
