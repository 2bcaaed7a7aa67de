from typing import Any

def wvsplitk_gemm(
    x: Any,
    weight: Any,
    bias: Any,
    out_dtype: str | None,
    out: Any,
    workspace: Any,
    stream: int | None,
    variant: str | None,
    /,
) -> Any: ...
def wvsplitk_explain(
    x: Any,
    weight: Any,
    bias: Any,
    out_dtype: str | None,
    out: Any,
    workspace: Any,
    stream: int | None,
    variant: str | None,
    target: str | None,
    /,
) -> tuple[str, int, str]:
    """The plan in words, the bytes of workspace that it needs, and its key in a tuning file."""

def scaled_gemm(
    operation: int,
    a: Any,
    a_scale: Any,
    b: Any,
    b_scale: Any,
    layout: Any,
    bias: Any,
    split_k: int | None,
    out_dtype: str | None,
    out: Any,
    workspace: Any,
    stream: int | None,
    variant: str | None,
    /,
) -> Any: ...
def scaled_explain(
    operation: int,
    a: Any,
    a_scale: Any,
    b: Any,
    b_scale: Any,
    layout: Any,
    bias: Any,
    split_k: int | None,
    out_dtype: str | None,
    out: Any,
    workspace: Any,
    stream: int | None,
    variant: str | None,
    target: str | None,
    /,
) -> tuple[str, int, str]: ...
def preshuffle(
    weight: Any, scale: Any, layout: Any, stream: int | None, /
) -> tuple[Any, Any, tuple[int, int]]:
    """The data, the scales, and the last two sizes of the weight."""

def moe_gemm(*arguments: Any) -> Any:
    """These four take what _moe.py lists, and the two that explain take a target after that."""

def moe_explain(*arguments: Any) -> tuple[str, int, str]: ...
def grouped_gemm(*arguments: Any) -> Any: ...
def grouped_explain(*arguments: Any) -> tuple[str, int, str]: ...
def conv(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    activation: str | None,
    residual: Any,
    input_scale: Any,
    weight_scale: Any,
    out_dtype: str | None,
    channels_last: bool | None,
    out: Any,
    workspace: Any,
    stream: int | None,
    variant: str | None,
    /,
) -> Any: ...
def conv_explain(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    activation: str | None,
    residual: Any,
    input_scale: Any,
    weight_scale: Any,
    out_dtype: str | None,
    channels_last: bool | None,
    out: Any,
    workspace: Any,
    stream: int | None,
    variant: str | None,
    target: str | None,
    /,
) -> tuple[str, int, str]: ...
def quantize_mx(x: Any, format: str, rounding: str, stream: int | None, /) -> tuple[Any, Any]: ...
def dequantize_mx(data: Any, scale: Any, out_dtype: str | None, stream: int | None, /) -> Any: ...
def quantize_block(x: Any, block: Any, stream: int | None, /) -> tuple[Any, Any]: ...
def wvsplitk_variants() -> tuple[str, ...]: ...
def check_target(target: str | None, /) -> None: ...
def built_targets() -> dict[str, str]:
    """From target to the compiler that built it."""

def set_pip_hip_library(path: bytes, /) -> None: ...
def runtime(platform: str, /) -> tuple[str, str, int]:
    """Path, version and device count, or a RuntimeError that says why there is none."""

def gpu(platform: str, index: int, /) -> tuple[str, str, int, str | None, str | None]:
    """Product name, chip, compute units, and either its target or the reason why it has none."""

def cpu() -> tuple[str, int]:
    """The CPU's best variant, and its threads."""

def host_platform() -> str:
    """Where CPU tensors run."""

def launch_counts(platform: str, index: int, /) -> dict[str, int]:
    """Every kernel of a GPU's target, and how often this process has launched it there."""

def selftest(platform: str, index: int, kernel: str, stress_runs: int = 0, /) -> tuple[int, int, str]:
    """Elements checked, elements wrong, and the first wrong one in words."""

def set_tuning(tuning: object, /) -> None: ...
def limit_reach(bytes: int | None, /) -> None: ...
def log_enabled() -> bool: ...
def log_once(line: str, /) -> None: ...
