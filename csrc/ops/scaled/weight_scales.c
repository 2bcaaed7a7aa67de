// What the scales of a weight stand for, where they are not MX's: the tensor, a row or a block. Their shape
// says so, and where it allows two meanings the caller's Quantized does.
#include <inttypes.h>
#include <string.h>

#include "core/integers.h"
#include "ops/checks.h"
#include "ops/scaled/operand.h"

// Whether the axes after the leading ones are these, or the same with ones after them left out.
static bool has_shape(const GivenOperand *weight, int leading, int64_t rows, int64_t columns) {
    const Tensor *scales = weight->scales;
    const int own = scales->rank - leading;
    if (own < 0 || own > 2 ||
        memcmp(scales->shape, weight->codes->shape, (size_t)leading * sizeof *scales->shape) != 0)
        return false;
    return (own > 0 ? scales->shape[leading] : 1) == rows &&
           (own > 1 ? scales->shape[leading + 1] : 1) == columns;
}

static int64_t blocks_down(const GivenOperand *weight, bool restarts) {
    return restarts ? 2 * ceil_div(weight->rows / 2, SCALE_BLOCK) : ceil_div(weight->rows, SCALE_BLOCK);
}

static bool has_block_scales(const GivenOperand *weight, int leading, bool restarts) {
    return weight->scales->rank == leading + 2 &&
           has_shape(weight, leading, blocks_down(weight, restarts), ceil_div(weight->k, SCALE_BLOCK));
}

// The meanings that are open to a weight's scales.
typedef struct {
    bool by_tensor, by_row;
    bool by_block, by_restarted_block; // down the whole matrix; or afresh from the first up row
} Meanings;

static Meanings open_meanings(const GivenOperand *weight) {
    const Description *told = &weight->description;
    const bool any = !told->block[0], spans_k = told->block[1] >= weight->k;
    const int kinds = codecs[codec_of(weight->format)].float_scales;
    const bool by_block =
        kinds & BY_BLOCK && (any || (told->block[0] == SCALE_BLOCK && told->block[1] == SCALE_BLOCK));
    const bool halves_differ = weight->is_paired && weight->rows / 2 % SCALE_BLOCK;
    const bool told_so = told->restarts == 1 && 2 * told->restart_row == weight->rows;
    return (Meanings){.by_tensor = kinds & BY_TENSOR && (any || (told->block[0] >= weight->rows && spans_k)),
                      .by_row = kinds & BY_ROW && (any || (told->block[0] == 1 && spans_k)),
                      .by_block = by_block && !told->restarts,
                      .by_restarted_block = by_block && halves_differ && (!told->format || told_so)};
}

static Text wanted_shapes(const GivenOperand *weight, int leading) {
    const Meanings open = open_meanings(weight);
    const int64_t across = ceil_div(weight->k, SCALE_BLOCK);
    Text each = {""}, text = {""};
    for (int axis = 0; axis < leading; axis++) append(&each, "%" PRId64 ", ", weight->codes->shape[axis]);
    if (open.by_block)
        append(&text, "[%s%" PRId64 ", %" PRId64 "] for blocks of 128 x 128", each.chars,
               blocks_down(weight, false), across);
    if (open.by_restarted_block)
        append(&text, "%s[%s%" PRId64 ", %" PRId64 "] for blocks that restart at the ups",
               *text.chars ? ", " : "", each.chars, blocks_down(weight, true), across);
    if (open.by_row)
        append(&text, "%s[%s%" PRId64 "] for each row", *text.chars ? ", " : "", each.chars, weight->rows);
    if (open.by_tensor) append(&text, "%s[%s1]", *text.chars ? ", or " : "", each.chars);
    if (leading && weight->k % MX_BLOCK == 0 && !weight->description.block[0] &&
        *codecs[codec_of(weight->format)].mx_name)
        append(&text, "; or for MX, E8M0 of shape [%s%" PRId64 ", %" PRId64 "]", each.chars, weight->rows,
               weight->k / MX_BLOCK);
    return text;
}

static bool refuse_shape(const GivenOperand *weight, int leading, Error *error) {
    const Description *told = &weight->description;
    const Meanings open = open_meanings(weight);
    const CodecInfo *codec = &codecs[codec_of(weight->format)];
    if (codec->float_scales & BY_BLOCK && told->restarts && !open.by_restarted_block &&
        weight->scales->rank == leading + 2)
        return FAIL(error, VALUE_ERROR,
                    "%s has a part that ends within a block, at row %" PRId64
                    ", but only the gates of moe_gemm's w1 may",
                    weight->codes->name, told->restart_row);
    const Text wanted = wanted_shapes(weight, leading);
    if (!*wanted.chars)
        return FAIL(error, VALUE_ERROR,
                    "%s has block=(%" PRId64 ", %" PRId64 ")%s, but must have %sa row or the whole matrix%s",
                    weight->codes->name, told->block[0], told->block[1],
                    told->restarts ? " and parts that end within blocks" : "",
                    codec->float_scales & BY_BLOCK ? "(128, 128), " : "",
                    *codec->mx_name ? "; or (1, 32) with E8M0 scales" : "");
    return FAIL(error, VALUE_ERROR, "%s has shape %s, but must be %s", weight->scales_name,
                shape_text(weight->scales).chars, wanted.chars);
}

static bool refuse_to_guess(const GivenOperand *weight, const char *meanings, const char *choice,
                            Error *error) {
    return FAIL(
        error, VALUE_ERROR,
        "%s has shape %s, which fits both %s. Say which: pass %s as Quantized(data, scale, \"fp8\", %s",
        weight->scales_name, shape_text(weight->scales).chars, meanings, weight->codes->name, choice);
}

bool check_float_scales(GivenOperand *weight, int leading, Error *error) {
    const Tensor *scales = weight->scales;
    if (scales && is_e8m0(scales->dtype))
        weight->scale_format = E8M0;
    else if (!scales || !format_of(scales->dtype, &weight->scale_format) || weight->scale_format > AS_FP32)
        return FAIL(error, TYPE_ERROR,
                    "%s is %s, but must be float32, bfloat16, float16 or E8M0, of shape %s",
                    weight->scales_name, type_text(scales).chars, wanted_shapes(weight, leading).chars);

    const Meanings open = open_meanings(weight);
    weight->has_row_scales =
        (open.by_row && has_shape(weight, leading, weight->rows, 1)) ||
        (open.by_tensor && (has_shape(weight, leading, 1, 1) || (!leading && holds_one(scales))));
    if (weight->has_row_scales) return true;

    const bool by_row = open.by_row && has_shape(weight, leading, 1, weight->rows),
               by_block = open.by_block && has_block_scales(weight, leading, false);
    weight->restarts_blocks = open.by_restarted_block && has_block_scales(weight, leading, true);
    if (by_block && weight->restarts_blocks) {
        Text choice = {""};
        append(&choice,
               "parts=(%" PRId64 ", %" PRId64
               ")) if gates and ups were quantised apart, or else with no parts",
               weight->rows / 2, weight->rows / 2);
        return refuse_to_guess(weight, "blocks that restart at the ups and blocks that do not", choice.chars,
                               error);
    }
    if (by_block && by_row && (weight->description.format || weight->expects_row_scales))
        return refuse_to_guess(weight, "a scale for each row and one for each block",
                               "block=(1, K)), or with block=(128, 128)", error);
    if (by_block || weight->restarts_blocks)
        weight->scaling = BLOCK_SCALED;
    else
        weight->has_row_scales = by_row;
    return weight->scaling == BLOCK_SCALED || by_row || refuse_shape(weight, leading, error);
}
