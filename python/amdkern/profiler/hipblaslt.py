"""Cases from the command lines of hipblaslt-bench, as HIPBLASLT_LOG_MASK=32 logs them."""

import math
import re
from collections.abc import Sequence
from typing import Any

from amdkern.profiler.case import Case
from amdkern.profiler.products import FP8_TYPES, Gemm

PROGRAM = "hipblaslt-bench"

_TYPES = {
    "f16_r": "fp16",
    "bf16_r": "bf16",
    "f32_r": "fp32",
    "f64_r": "fp64",
    "i8_r": "int8",
    "i32_r": "int32",
    "f8_r": "e4m3",
    "bf8_r": "e5m2",
    "f8_fnuz_r": "e4m3fnuz",
    "bf8_fnuz_r": "e5m2fnuz",
}
_ACTIVATIONS = {"none": "", "relu": "relu", "gelu": "gelu_tanh", "swish": "silu"}
_ALIASES = {
    "m": "sizem",
    "n": "sizen",
    "k": "sizek",
    "r": "precision",
    "i": "iters",
    "j": "cold_iters",
    "v": "verify",
    "f": "function",
}

# These say how that tool finds, checks or times a kernel, or what only matters beside another flag.
_ITS_OWN = {
    *(
        "api_method",
        "algo_method",
        "solution_index",
        "requested_solution",
        "function",
        "workspace",
        "any_stride",
    ),
    *(
        "iters",
        "cold_iters",
        "rotating",
        "flush",
        "use_gpu_timer",
        "verify",
        "initialization",
        "print_kernel_info",
    ),
    *("scale_type", "bias_type", "aux_type", "c_type", "ldc", "stride_c", "lde", "stride_e", "c_equal_d"),
}


class _Flags:
    """Each is taken once it is read, so that what is left can be named."""

    def __init__(self, words: Sequence[str]) -> None:
        self.values: dict[str, str] = {}
        name = ""
        for word in words:
            if flag := re.fullmatch(r"--?([A-Za-z]\w*)(?:=(.*))?", word):
                name = _ALIASES.get(flag[1], flag[1])
                self.values[name] = flag[2] or ""
            elif name and not self.values[name]:
                self.values[name] = word
            else:
                raise ValueError(f"{word[:40]!r} stands where a flag should")

    def whole(self, name: str, default: int | None = None) -> int:
        text = self.values.pop(name, None)
        if text is None and default is not None:
            return default
        if not (
            text and text.isascii() and text.isdecimal() and len(text) <= 12 and (int(text) or default == 0)
        ):
            raise ValueError(f"--{name} is {text and text[:40]!r}, but must be a whole number above 0")
        return int(text)

    def real(self, name: str, default: float) -> float:
        text = self.values.pop(name, str(default))
        if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text, re.ASCII) or not math.isfinite(
            float(text)
        ):
            raise ValueError(f"--{name} is {text[:40]!r}, but must be a number")
        return float(text)

    def choice(self, name: str, choices: dict[str, str], default: str) -> str:
        if (text := self.values.pop(name, default)) not in choices:
            raise ValueError(f"--{name} is {text[:40]!r}, but amdkern has {', '.join(choices)}")
        return choices[text]

    def is_set(self, name: str) -> bool:
        return self.values.pop(name, "0") not in ("0", "false")


def _types(flags: _Flags, notes: list[str]) -> dict[str, Any]:
    """Its B is our a."""
    usual = flags.values.pop("precision", "f16_r")
    b, a, result = (flags.choice(f"{name}_type", _TYPES, usual) for name in "abd")
    plain = {each for each in (a, b) if each not in FP8_TYPES}
    if len(plain) > 1 or "int32" in plain:
        raise ValueError(f"amdkern does not multiply {b} by {a}")
    dtype = next(iter(plain), result if result in ("fp16", "bf16") else "bf16")
    usual_result = "int32" if dtype == "int8" else dtype
    has_result = result in ("bf16", "fp16", "fp32") and dtype != "fp64" and result != usual_result
    if not has_result and result != usual_result:
        notes.append(f"the result is {usual_result}, and not {result}")
    if (computed := flags.values.pop("compute_type", "f32_r")) not in (
        "f32_r",
        "c_f32_r",
        "f64_r",
        "i32_r",
        "s",
    ):
        notes.append(f"--compute_type {computed[:40]} is ignored: operands are multiplied as they are")
    fp8 = {name: each for name, each in (("a_type", a), ("b_type", b)) if each in FP8_TYPES}
    return {"dtype": dtype, "out_dtype": result if has_result else "", **fp8}


def interpret(words: Sequence[str]) -> tuple[Case, list[str]]:
    """As ck.interpret(). Its matrices are column-major, so the case is the transposed product."""
    flags, notes = _Flags(words), list[str]()
    for name in ("grouped_gemm", "gradient"):
        if flags.is_set(name):
            raise ValueError(f"amdkern's profiler has nothing like --{name}")
    fields: dict[str, Any] = _types(flags, notes) | {
        "m": flags.whole("sizen"),
        "n": flags.whole("sizem"),
        "k": flags.whole("sizek"),
    }
    layouts = {"N": "n", "n": "n", "T": "t", "t": "t"}
    fields["layout"] = "".join(flags.choice(name, layouts, "N") for name in ("transB", "transA"))
    fields["batch"] = flags.whole("batch_count", 1)
    for name, prefix in (("strides", "ld"), ("batch_strides", "stride_")):
        strides = tuple(flags.whole(prefix + each, 0) for each in "bad")
        fields[name] = strides if any(strides) and (prefix == "ld" or fields["batch"] > 1) else ()
    fields |= {
        "alpha": flags.real("alpha", 1),
        "beta": flags.real("beta", 0),
        "split_k": min(flags.whole("splitk", 0), 32),
    }
    fields |= {
        "bias": flags.is_set("bias_vector"),
        "activation": flags.choice("activation_type", _ACTIVATIONS, "none"),
    }
    if (source := flags.values.pop("bias_source", "d")).lower() != "d" and fields["bias"]:
        notes.append(f"--bias_source {source[:40]} is ignored")
    notes += [
        f"--{name} is ignored" for name in list(flags.values) if name not in _ITS_OWN and flags.is_set(name)
    ]
    return Gemm(**fields), notes
