"""Generates text with a small language model, on torch, on amdkern, and on amdkern in int4."""

import argparse
import time
from typing import Any

import amdkern.transformers
import torch
import transformers

CHAT_MODEL, SPARE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
PROMPT = "What is the capital of France, and what is it known for?"


def load(name: str, device: str) -> tuple[Any, Any]:
    two_stacks = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if two_stacks else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.bfloat16).to(device).eval()
    return model, transformers.AutoTokenizer.from_pretrained(name)


def encode(tokenizer: Any, prompt: str) -> Any:
    if not tokenizer.chat_template:
        return tokenizer(prompt, return_tensors="pt")
    chat = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )


def generate(model: Any, inputs: Any, count: int, **options: Any) -> tuple[torch.Tensor, torch.Tensor, float]:
    """The greedy tokens, the logits that each was chosen from, and the milliseconds per token."""
    start = time.perf_counter()
    result = model.generate(
        **inputs,
        max_new_tokens=count,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    logits = torch.cat(result.logits).float().cpu()
    return (
        result.sequences[0, -len(logits) :].cpu(),
        logits,
        (time.perf_counter() - start) * 1e3 / len(logits),
    )


def follow(model: Any, inputs: Any, tokens: list[int]) -> tuple[torch.Tensor, float]:
    """Decodes with the choices forced, so that both sides do the same work. The time is the best of three."""
    runs = []
    for _ in range(3):
        forced = iter(tokens)
        runs.append(
            generate(
                model, inputs, len(tokens), prefix_allowed_tokens_fn=lambda *_, left=forced: [next(left)]
            )
        )
    return runs[0][1], min(milliseconds for *_, milliseconds in runs)


def megabytes(model: Any) -> float:
    return sum(each.nbytes for each in (*model.parameters(), *model.buffers())) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", help=f"a name on the Hugging Face hub, or a folder; {CHAT_MODEL} by default"
    )
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=48)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device, name = "cuda" if torch.cuda.is_available() else "cpu", arguments.model or CHAT_MODEL
    try:
        model, tokenizer = load(name, device)
    except OSError as failure:
        if arguments.model:
            raise SystemExit(f"{name} does not load: {failure}") from None
        print(f"{name} does not load, so this uses {SPARE_MODEL}.")
        model, tokenizer = load(name := SPARE_MODEL, device)
    inputs = encode(tokenizer, arguments.prompt).to(device)
    if device == "cpu" and (gpu := amdkern.device_info()).platform != "cpu":
        print(f"This build of torch does not see {gpu.name}: the README says how to get one that does.")
    print(f"{name} in bf16 on {amdkern.device_info() if device == 'cuda' else 'the CPU'}")
    print(f"\n> {arguments.prompt}\n", flush=True)

    torch_tokens = generate(model, inputs, arguments.tokens)[0].tolist()
    torch_logits, torch_time = follow(model, inputs, torch_tokens)
    rows = [f"| torch, bf16 | {megabytes(model):.0f} | {torch_time:.1f} | | |"]

    in_int4 = amdkern.transformers.load(name, quantize="int4", dtype=torch.bfloat16, device_map=device)
    for kind, ours in (("bf16", amdkern.nn.replace(model)), ("int4", in_int4)):
        text = tokenizer.decode(generate(ours, inputs, arguments.tokens)[0], skip_special_tokens=True)
        print(f"{kind}: {text}\n  {amdkern.nn.report(ours).summary}\n", flush=True)
        logits, milliseconds = follow(ours, inputs, torch_tokens)
        same = int((logits.argmax(1) == torch_logits.argmax(1)).sum())
        cosine = torch.cosine_similarity(logits.double(), torch_logits.double()).min()
        rows.append(
            f"| amdkern, {kind} | {megabytes(ours):.0f} | {milliseconds:.1f} | {same} of {len(logits)} | "
            f"{cosine:.5f} |"
        )

    print("On torch's text, with the prompt's time included. The embedding stays in bf16.\n")
    print("| Model | MB | ms a token | torch's top token | Lowest cosine with its logits |")
    print("|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
