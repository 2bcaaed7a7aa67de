"""The README's examples, with a tiny model in the place of the hub's."""

import re

import torch

from buildlib.tables import ROOT
from support.checkpoints import random_model
from support.processes import library, succeeds


def assert_examples_run(folder, **options):
    """`options` are run_python's."""
    tokenizers, words = library("tokenizers"), ["?", "Once", "upon", *(f"w{each}" for each in range(93))]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel(dict(zip(words, range(96), strict=True)), "?")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    library("transformers").PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(
        folder / "model"
    )
    torch.manual_seed(0)
    random_model("llama", eos_token_id=None).save_pretrained(folder / "model")
    examples = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S))
    script = (
        re.sub(r'name = ".*?"', f"name = {str(folder / 'model')!r}", examples)
        + "print(y.shape, amdkern.__file__)"
    )
    output = succeeds("-c", script, **options)
    assert re.search(r"Once upon \? \?( \S+){20}\namdkern served 100.0% of", output), output
    assert (
        f"Counter({{'amdkern': 1}})\ntorch.Size([1, 11008]) {options.get('package', ROOT / 'python')}/"
        in output
    )
