"""amdkern.transformers.load, on transformers' hooks for quantisers."""

from transformers.utils.versions import require_version

require_version("transformers>=5.17", "amdkern needs it for quantised models: pip install -U transformers")
