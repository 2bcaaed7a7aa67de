"""vLLM's compiled CPU operators, in torch, under their own names. Its wheel on PyPI has only CUDA's.

They cover greedy decoding with no drafts, causal attention with sinks but no window, and SwiGLU experts with
no bias.
"""

import torch
import torch.nn.functional as F


def _spans(slots, starts):
    """For each request: its place in the batch, its slot in the engine's tables, and its tokens' range."""
    starts = starts.tolist()
    return [(place, slot, starts[place], starts[place + 1]) for place, slot in enumerate(slots.tolist())]


def gather_block_table_cpu(table, output, slots, num_blocks, padded):
    output[: len(slots)] = table[slots]
    output[len(slots) : padded] = 0


def compute_slot_mapping_cpu(table, mapping, slots, starts, positions, block_size, enabled, padding):
    mapping.fill_(padding)
    for _, slot, start, end in _spans(slots, starts):
        if enabled and slot >= 0:
            own = positions[start:end]
            mapping[start:end] = table[slot, own // block_size].long() * block_size + own % block_size


def prepare_prefill_inputs_cpu(ids, following, slots, starts, tokens, prompt_lengths, computed):
    for _, slot, start, end in _spans(slots, starts):
        first = int(computed[slot])
        if first < prompt_lengths[slot]:
            after = first + end - start
            ids[start:end] = tokens[slot, first:after]
            for ahead, row in enumerate(following):
                row[slot] = tokens[slot, after + ahead] if after + ahead < prompt_lengths[slot] else 0


def prepare_pos_seq_lens_cpu(slots, starts, computed, positions, lengths):
    lengths[len(slots) :] = 0
    for place, slot, start, end in _spans(slots, starts):
        lengths[place] = computed[slot] + end - start
        positions[start:end] = torch.arange(end - start) + computed[slot]


def combine_sampled_and_draft_tokens_cpu(ids, slots, last, starts, lengths, prompt_lengths, *drafts):
    for place, slot, _, end in _spans(slots, starts):
        if lengths[place] > prompt_lengths[slot]:
            ids[end - 1] = last[slot].item()
    return starts[1 : len(slots) + 1].long() - 1


def post_update_cpu(slots, computed, last, counts, sampled, num_sampled, rejected, starts, tokens, totals):
    for place, slot in enumerate(slots.tolist()):
        if slot < 0:
            continue
        if num_sampled[place]:
            last[slot] = tokens[slot, totals[slot]] = sampled[place, 0]
            totals[slot] += 1
        computed[slot] += (0 if starts is None else starts[place + 1] - starts[place]) - rejected[place]


def gumbel_sample_cpu(logits, *unused):
    return logits.argmax(-1)


def cpu_attn_get_scheduler_metadata(**unused):
    return None


def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, mapping, isa, **unused):
    (tokens,) = (mapping[: len(key)] >= 0).nonzero(as_tuple=True)
    places, block_size = mapping[tokens], key_cache.shape[2]
    for new, cache in ((key, key_cache), (value, value_cache)):
        cache[places // block_size, :, places % block_size] = new[tokens]


def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, s_aux, **unused
):
    for place, length, start, end in _spans(seq_lens[: len(query_start_loc) - 1], query_start_loc):
        blocks = block_table[place, : -(-length // key_cache.shape[2])].long()
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache)
        )
        visible = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        queries = query[start:end].transpose(0, 1).float()
        keys, values = (
            each.float().repeat_interleave(len(queries) // len(each), 0) for each in (keys, values)
        )
        scores = (scale * queries @ keys.mT).masked_fill(~visible, -torch.inf)
        if s_aux is not None:
            scores = torch.cat((scores, s_aux.float()[:, None, None].expand(-1, end - start, 1)), -1)
        output[start:end] = (scores.softmax(-1)[..., :length] @ values).transpose(0, 1)


def topk_softmax(weights, ids, rows, logits, renormalize=False, *unused, **more):
    best = logits.float().softmax(-1).topk(ids.shape[-1])
    weights.copy_(best.values / best.values.sum(-1, keepdim=True) if renormalize else best.values)
    ids.copy_(best.indices)


def cpu_prepack_moe_weight(weight, isa):
    return weight


def cpu_fused_moe(out, x, w1, w2, w1_bias, w2_bias, weights, ids, *unused):
    gate, up = torch.einsum("th,trih->tri", x, w1[ids]).chunk(2, -1)
    out.copy_(torch.einsum("tr,tri,trhi->th", weights, F.silu(gate) * up, w2[ids]))


def create_onednn_mm(transposed_weight, cache_size):
    return transposed_weight.t().clone()


def onednn_mm(packed, x, bias):
    return F.linear(x, packed, bias)
