"""route, against its definition in float64."""

import random
import re

import numpy as np
import pytest
import torch
from amdkern import route
from support.tensors import random_strides


def best(values, count):
    return values.sort(descending=True, stable=True).indices[..., :count]


def reference(
    logits, top_k, scoring="softmax", bias=None, groups=1, top_groups=1, renormalize=False, scale=1.0
):
    scores = logits.cpu().double().softmax(-1) if scoring == "softmax" else logits.cpu().double().sigmoid()
    keys = (scores if bias is None else scores + bias.cpu()).unflatten(-1, (groups, -1))
    sums = keys.topk(min(2, keys.shape[-1])).values.sum(-1)
    is_kept = torch.zeros_like(sums, dtype=torch.bool).scatter(-1, best(sums, top_groups), True)
    ids = best(keys.where(is_kept[..., None], -torch.inf).flatten(-2), top_k)
    weights = scores.gather(-1, ids)
    return (weights / weights.sum(-1, keepdim=True) if renormalize else weights) * scale, ids.int()


def assert_routes(result, wanted):
    assert torch.equal(result[1].cpu(), wanted[1])
    torch.testing.assert_close(result[0].cpu(), wanted[0].float(), rtol=4e-6, atol=0)


@pytest.mark.parametrize("seed", range(36))
def test_any_options_types_and_strides(backend, seed):
    rng, dtype = random.Random(seed), (torch.bfloat16, torch.float16, torch.float32)[seed % 3]
    groups, size = rng.choice([(1, 1), (1, 8), (1, 65), (1, 1024), (8, 32), (32, 1), (3, 11), (32, 32)])
    shape, top_groups = (rng.choice([1, 5]), groups * size), rng.randint(1, groups)
    logits = backend.place((2 * torch.randn(shape)).to(dtype), random_strides(rng, shape, False))
    options = {
        "scoring": rng.choice(["softmax", "sigmoid"]),
        "bias": backend.place((torch.randn(shape[1]) / 4).to(rng.choice([dtype, torch.float32])), [2])
        if seed % 2
        else None,
        "groups": groups,
        "top_groups": top_groups,
        "renormalize": rng.random() < 0.5,
        "scale": rng.choice([1, 2.5]),
    }
    top_k = min(rng.choice([1, 2, 8, 32]), size * top_groups)
    assert_routes(route(logits, top_k, **options), reference(logits, top_k, **options))


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_ties_go_to_the_lower_id_and_group(backend, scoring):
    logits = torch.zeros(1, 128)
    logits[0, ::2], logits[0, [100, 70]] = -0.0, 1
    assert route(backend.place(logits), 5, scoring=scoring)[1].tolist() == [[70, 100, 0, 1, 2]]
    grouped = route(backend.place(logits), 9, scoring=scoring, groups=32, top_groups=3)
    assert grouped[1].tolist() == [[70, 100, 0, 1, 2, 3, 68, 69, 71]]


def test_scores_that_round_alike_keep_the_logits_order(backend):
    logits = backend.place(torch.tensor([[-300.0, 30, -200, 40]]))
    for scoring in ("softmax", "sigmoid"):
        assert route(logits, 4, scoring=scoring)[1].tolist() == [[3, 1, 2, 0]]


@pytest.mark.parametrize(
    "options", [{}, {"scoring": "sigmoid", "groups": 4, "top_groups": 2, "renormalize": True}]
)
def test_nans_and_infinities_give_distinct_ids_in_range_and_show(backend, options):
    logits = torch.randn(5, 72)
    logits[0], logits[1, 40], logits[2], logits[3, 3:] = torch.nan, -torch.nan, -torch.inf, -torch.inf
    weights, ids = (each.cpu() for each in route(backend.place(logits), 8, **options))
    assert all(len(set(row)) == 8 and set(row) <= set(range(72)) for row in ids.tolist())
    assert weights[:2].isnan().any(-1).all()
    assert_routes((weights[3:], ids[3:]), reference(logits[3:], 8, **options))


def test_numpy_and_no_tokens(backend):
    logits = torch.randn(3, 8)
    results = route(logits.numpy()[::-1], 2)
    assert all(isinstance(each, np.ndarray) for each in results)
    assert_routes([torch.from_numpy(each) for each in results], reference(logits.flip(0), 2))
    assert [each.shape for each in route(backend.normal(3, 8)[:0], 2)] == [(0, 2)] * 2


@pytest.mark.parametrize("by_operator", [False, True])
def test_the_weights_keep_their_bits_and_pass_gradients_on(backend, by_operator):
    import amdkern.torch_ops  # noqa: F401

    logits, options = backend.place(torch.randn(3, 8)).requires_grad_(), {"renormalize": True, "scale": 2.0}
    weights = (torch.ops.amdkern.route if by_operator else route)(logits, 3, **options)[0]
    assert torch.equal(weights, route(logits.detach(), 3, **options)[0])
    ours, wanted = (
        torch.autograd.grad(each.square().sum(), logits)
        for each in (weights, reference(logits, 3, **options)[0])
    )
    torch.testing.assert_close(ours, wanted)


@pytest.mark.parametrize(
    ("shape", "options", "error", "text"),
    [
        ((8,), {}, ValueError, "must be [T, E]"),
        ((1, 1025), {}, ValueError, "1 to 1024 experts"),
        ((1, 8), {"top_k": 0}, ValueError, "top_k is 0, but must be from 1 to 8"),
        ((1, 64), {"top_k": 33}, ValueError, "from 1 to 32"),
        ((1, 8), {"top_k": 3, "groups": 4}, ValueError, "top_k is 3, but must be from 1 to 2"),
        ((1, 8), {"top_k": 2.0}, TypeError, "top_k is 2.0"),
        ((1, 8), {"groups": 3}, ValueError, "must divide the 8 experts"),
        ((1, 64), {"groups": 64}, ValueError, "groups is 64"),
        ((1, 8), {"top_groups": 2}, ValueError, "top_groups is 2"),
        ((1, 8), {"scoring": "tanh"}, ValueError, "'softmax' or 'sigmoid'"),
        ((1, 8), {"bias": (1, 8)}, ValueError, "must be [8]"),
        ((1, 8), {"renormalize": "no"}, TypeError, "True or False"),
        ((1, 8), {"scale": None}, TypeError, "scale is None"),
    ],
)
def test_a_bad_call_is_refused(backend, shape, options, error, text):
    given = {name: backend.normal(*each) if name == "bias" else each for name, each in options.items()}
    with pytest.raises(error, match=re.escape(text)):
        route(backend.normal(*shape), **{"top_k": 2} | given)
