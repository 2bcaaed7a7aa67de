"""route, against transformers' own routers."""

import importlib

import pytest
import torch
from amdkern import route

DEEPSEEK = {"scoring": "sigmoid", "groups": 8, "top_groups": 4, "renormalize": True, "scale": 2.5}


@torch.no_grad()
@pytest.mark.parametrize(
    ("family", "name", "settings", "options"),
    [
        ("qwen3_moe", "Qwen3MoeTopKRouter", {"norm_topk_prob": False}, {}),
        ("qwen3_moe", "Qwen3MoeTopKRouter", {"norm_topk_prob": True}, {"renormalize": True}),
        ("mixtral", "MixtralTopKRouter", {}, {"renormalize": True}),
        ("gpt_oss", "GptOssTopKRouter", {}, {"renormalize": True}),
        ("deepseek_v3", "DeepseekV3TopkRouter", {}, DEEPSEEK),
    ],
)
def test_it_picks_what_they_pick(backend, family, name, settings, options):
    config = pytest.importorskip("transformers").AutoConfig.for_model(family, **settings)
    config.hidden_size = 64
    router = getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name)(config)
    for tensor in router.state_dict().values():
        tensor.normal_(std=0.2)
    router.to(backend.device)
    logits, *theirs = router(torch.randn(200, 64, device=backend.device))
    ours = route(logits, router.top_k, bias=getattr(router, "e_score_correction_bias", None), **options)
    spread = [torch.zeros_like(logits).scatter(-1, ids.long(), weights) for weights, ids in (ours, theirs)]
    torch.testing.assert_close(*spread, rtol=1e-5, atol=0)
