"""Writes this folder's files. It runs on commit 6aec3a6 alone: see README.md."""

import json
import pickle
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import amdkern
import torch
from amdkern import _explain, _tuning
from amdkern.nn import QuantLinear
from problems import PROBLEMS, TUNED

from buildlib import tables

HERE = Path(__file__).parent
PASSES = "tile_", "moe_", "quantize_", "scaled_shuffle"


def plan_of(problem: str, target: str, variant: str | None) -> str | None:
    op, arguments, options = PROBLEMS[problem]
    try:
        return amdkern.explain(op, *arguments, **options, variant=variant, target=target)
    except ValueError:
        if variant is None:
            raise
        return None


def variants_of(target: tables.Target) -> dict[str, list[str]]:
    """Every kernel but a pass has a name, and some problem must take it."""
    kernels = [each.name for each in tables.kernels(target) if not each.name.startswith(PASSES)]
    names = {re.sub(r"^[a-z]+_|_(bf16|fp16)$", "", kernel) for kernel in kernels} - {"widen"}
    taken = {
        problem: [name for name in sorted(names) if plan_of(problem, target.name, name)]
        for problem in PROBLEMS
    }
    assert names == set().union(*taken.values()), (target.name, names - set().union(*taken.values()))
    return taken


def save_variants(accepted: dict[str, dict[str, list[str]]]) -> None:
    stored = {}
    for problem in PROBLEMS:
        targets = defaultdict(list)
        for target, taken in accepted.items():
            words = (name + "+" * bool(plan_of(problem, target, f"{name}_split2")) for name in taken[problem])
            targets[" ".join(words)].append(target)
        stored[problem] = {" ".join(alike): names for names, alike in targets.items()}
    (HERE / "variants.json").write_text(json.dumps(stored, indent=0) + "\n")


def save_tuning(accepted: dict[str, dict[str, list[str]]]) -> None:
    """Never the plan's own choice, or a file that was not followed would look the same."""
    (HERE / "tuning.json").unlink(missing_ok=True)
    for turn, (target, taken) in enumerate(accepted.items()):
        best = {}
        for problem in TUNED:
            names = [name + suffix for name in taken[problem] for suffix in ("", "_split2")]
            others = [
                name
                for name in names
                if plan_of(problem, target, name) not in (None, plan_of(problem, target, None))
            ]
            op, arguments, options = PROBLEMS[problem]
            best[_explain._ask(op, arguments, options, target)[2]] = others[turn % len(others)]
        assert len(best) == len(TUNED)
        _tuning.save(str(HERE / "tuning.json"), target, best)


def integers(*shape: int, most: int = 7) -> torch.Tensor:
    """Their sums are exact in float32, so no output depends on the order of the additions."""
    return torch.randint(-most, most + 1, shape).bfloat16()


def with_integers(module: torch.nn.Module) -> torch.nn.Module:
    for parameter in module.bfloat16().parameters():
        parameter.copy_(integers(*parameter.shape, most=1))
    return module


def save_model() -> None:
    nn = torch.nn
    layers = (
        *(
            nn.Conv3d(2, 4, 2),
            nn.Flatten(2, 3),
            nn.Conv2d(4, 4, 3, padding=1, groups=4, padding_mode="reflect"),
        ),
        *(nn.Flatten(2), nn.Conv1d(4, 8, 2, stride=2), nn.Flatten(), nn.Linear(48, 32)),
    )
    head = QuantLinear.from_linear(with_integers(nn.Linear(32, 4)), "mxfp4")
    model, x = (
        amdkern.nn.replace(nn.Sequential(*map(with_integers, layers), head)),
        integers(2, 2, 3, 3, 4, most=1),
    )
    torch.save(
        {"model": model, "x": x, "y": model(x), "calls": dict(amdkern.nn.calls(model))}, HERE / "model.pt"
    )


def with_scales_that_differ(rows: int, k: int) -> torch.Tensor:
    """Each block's largest magnitude is 7 times a power of two, which makes its scale a power of two."""
    values = integers(rows, k)
    values[:, ::32] = 7
    values[128:] *= 2
    values[:, 128:] *= 4
    return values


def quant_linears() -> dict[str, QuantLinear]:
    layers = {}
    for format, rows in (("mxfp8", 4), ("mxfp8_e5m2", 4), ("mxfp4", 4), ("fp8_block", 129)):
        linear = with_integers(torch.nn.Linear(160, rows))
        linear.weight.copy_(with_scales_that_differ(rows, 160))
        layers[format] = QuantLinear.from_linear(linear, format)
    fp4, fp4_scale = layers["mxfp4"].weight, layers["mxfp4"].weight_scale
    codes, by_row, by_block = integers(4, 160), torch.tensor([0.5, 1, 2, 4]), torch.tensor([[0.5, 2]])
    e4m3, e8m0 = codes.to(torch.float8_e4m3fn), torch.float8_e8m0fnu
    return layers | {
        "typed fp4": QuantLinear(fp4.view(torch.float4_e2m1fn_x2), fp4_scale.view(e8m0)),
        "fp4 in blocks": QuantLinear(fp4.view(4, 5, 16), fp4_scale),
        "by tensor": QuantLinear(e4m3, torch.tensor(0.25)),
        "by row": QuantLinear(e4m3, by_row),
        "e5m2 by row in bfloat16": QuantLinear(codes.to(torch.float8_e5m2), by_row[:, None].bfloat16()),
        "fnuz by block in float16": QuantLinear(codes.to(torch.float8_e4m3fnuz), by_block.half()),
        "by block in e8m0": QuantLinear(e4m3, by_block.to(e8m0)),
    }


def save_state_dicts() -> None:
    x, stored = with_scales_that_differ(3, 160), dict[str, Any]()
    for name, layer in quant_linears().items():
        outputs = {}
        for layer.quantize_activations in (False, True):
            outputs[layer.quantize_activations] = layer(x)
        assert layer.calls == {amdkern.nn.SERVED: 2}
        stored[name] = {"state_dict": layer.state_dict(), "x": x, "y": outputs}
    torch.save(stored, HERE / "quant_linear.pt")


def save_activations() -> None:
    """Each is pickled before and after its first call, which leaves a cached property in it."""
    activations = (
        amdkern.Activation("silu", interleaved=True, alpha=1.702, beta=1.0, limit=1.5),
        amdkern.Activation("gelu"),
        amdkern.Activation("gelu_tanh", limit=0.5),
        amdkern.Activation("relu2", gated=False),
    )
    stored = []
    for each in activations:
        routes = torch.rand(3, 1), torch.tensor([[0], [1], [0]])
        operands = torch.randn(3, 8), torch.randn(2, 8 * (1 + each.gated), 8), torch.randn(2, 8, 8), *routes
        unused, y = pickle.dumps(each), amdkern.moe_gemm(*operands, activation=each)
        stored.append(
            {
                "pickles": [unused, pickle.dumps(each)],
                "fields": vars(pickle.loads(unused)),
                "x": operands,
                "y": y,
            }
        )
    torch.save(stored, HERE / "activations.pt")


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    accepted = {target.name: variants_of(target) for target in tables.targets()}
    accepted["cpu"] = {problem: ["portable"] for problem in PROBLEMS}
    save_variants(accepted)
    save_tuning(accepted)
    save_model()
    save_state_dicts()
    save_activations()
    device = amdkern.DeviceInfo("hip", 0, "AMD Instinct MI300X", "gfx942", 304, "gfx942", None)
    (HERE / "device_info.pickle").write_bytes(pickle.dumps(device))


if __name__ == "__main__":
    main()
