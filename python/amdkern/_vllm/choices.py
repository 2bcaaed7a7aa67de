"""The settings by which a user of vLLM chooses or tunes a kernel. The plugin leaves such layers alone."""

from vllm import envs
from vllm.config import get_current_vllm_config_or_none


def _first(choices: dict[str, object]) -> str | None:
    return next((f"the user set {setting}" for setting, is_made in choices.items() if is_made), None)


def for_quantized_linear() -> str | None:
    """Only a kernel's name keeps an emulation, since the other settings do not choose one."""
    config = get_current_vllm_config_or_none()
    kernels = config and config.kernel_config
    return _first(
        {
            "--linear-backend": kernels
            and (kernels.linear_backend != "auto" or kernels.linear_backend_per_quant)
        }
    )


def for_linear() -> str | None:
    """Ask while the layer is built: vLLM has no current configuration when it runs."""
    config = get_current_vllm_config_or_none()
    return _first(
        {
            "--linear-backend": config is not None and config.kernel_config.linear_backend != "auto",
            # Even with AITER's GEMMs off: its fusion passes look for vLLM's own operator in the graph.
            "VLLM_ROCM_USE_AITER=1": envs.VLLM_ROCM_USE_AITER,
            "VLLM_ROCM_USE_SKINNY_GEMM=0": not envs.VLLM_ROCM_USE_SKINNY_GEMM,
            "VLLM_SKINNY_GEMM_MAX_WEIGHT_BYTES": envs.VLLM_SKINNY_GEMM_MAX_WEIGHT_BYTES > 0,
        }
    )


def for_experts(moe_backend: str) -> str | None:
    return _first(
        {
            "--moe-backend": moe_backend != "auto",
            "VLLM_ROCM_USE_AITER=1": envs.VLLM_ROCM_USE_AITER and envs.VLLM_ROCM_USE_AITER_MOE,
            "VLLM_TUNED_CONFIG_FOLDER": envs.VLLM_TUNED_CONFIG_FOLDER,
            "VLLM_TRITON_USE_TD": envs.VLLM_TRITON_USE_TD is not None,
        }
    )
