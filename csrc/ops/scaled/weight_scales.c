// What the scales of a weight stand for, where they are not MX's: the tensor or its parts, a row, or a block.
// Their shape says so, and where it allows two meanings the caller's Quantized does.
#include <inttypes.h>
#include <string.h>

#include "core/integers.h"
#include "ops/checks.h"
#include "ops/scaled/operand.h"

// Whether the axes after the leading ones are these, or the same with ones after them left out.
static bool has_shape(const GivenOperand *weight, const Tensor *scales, int leading, int64_t rows,
                      int64_t columns) {
    const int own = scales->rank - leading;
    if (own < 0 || own > 2 ||
        memcmp(scales->shape, weight->codes->shape, (size_t)leading * sizeof *scales->shape) != 0)
        return false;
    return (own > 0 ? scales->shape[leading] : 1) == rows &&
           (own > 1 ? scales->shape[leading + 1] : 1) == columns;
}

// One way to read the scales. A side of WHOLE spans the matrix or its part.
enum { WHOLE = WHOLE_PART_LOG2 };

typedef struct {
    int rows_log2, columns_log2;
    int part_count; // zero where blocks run through the whole matrix
    const int64_t *part_rows;
    int64_t down, across; // the shape of the scales
} Meaning;

typedef struct {
    Meaning of[16];
    int count;
    int64_t halves[2]; // the parts of gates and ups
} Meanings;

static int64_t blocks_in(int64_t length, int side_log2) {
    return side_log2 == WHOLE ? 1 : ceil_div(length, 1 << side_log2);
}

static void add_meaning(Meanings *all, const GivenOperand *weight, Meaning meaning) {
    meaning.down = meaning.part_count ? 0 : blocks_in(weight->rows, meaning.rows_log2);
    for (int i = 0; i < meaning.part_count; i++)
        meaning.down += blocks_in(meaning.part_rows[i], meaning.rows_log2);
    meaning.across = blocks_in(weight->k, meaning.columns_log2);
    all->of[all->count++] = meaning;
}

static bool allows_side(int64_t told, int side_log2, int64_t length) {
    return !told || (side_log2 == WHOLE ? told >= length : told == 1 << side_log2);
}

static void add_if_allowed(Meanings *all, const GivenOperand *weight, int rows_log2, int columns_log2,
                           bool has_parts) {
    const Description *told = &weight->description;
    const int count = has_parts ? told->part_count : 0;
    int64_t tallest = count ? 0 : weight->rows;
    for (int i = 0; i < count; i++) tallest = larger(tallest, told->part_rows[i]);
    if (allows_side(told->block[0], rows_log2, tallest) &&
        allows_side(told->block[1], columns_log2, weight->k))
        add_meaning(all, weight, (Meaning){rows_log2, columns_log2, count, told->part_rows, 0, 0});
}

// Those that the format and the description leave open, the cheapest to apply first. A bare tensor has only
// blocks of 128 x 128.
static void find_meanings(const GivenOperand *weight, Meanings *all) {
    const Description *told = &weight->description;
    const int kinds = codecs[codec_of(weight->format)].scales, least_log2 = told->format ? 5 : 7;
    all->count = 0;
    if (kinds & BY_SIXTEEN) add_if_allowed(all, weight, 0, 4, false);
    if (kinds & BY_TENSOR) add_if_allowed(all, weight, WHOLE, WHOLE, false);
    if (kinds & BY_ROW) add_if_allowed(all, weight, 0, WHOLE, false);
    if (kinds & BY_TENSOR && told->part_count > 1) add_if_allowed(all, weight, WHOLE, WHOLE, true);
    for (int columns_log2 = 7; columns_log2 >= least_log2; columns_log2--) {
        for (int rows_log2 = 7; rows_log2 >= least_log2 && kinds & BY_BLOCK; rows_log2--)
            add_if_allowed(all, weight, rows_log2, columns_log2, true);
        if (kinds & BY_GROUP && told->format) add_if_allowed(all, weight, 0, columns_log2, false);
    }
    all->halves[0] = all->halves[1] = weight->rows / 2;
    if (!told->format && weight->is_paired && weight->rows / 2 % SCALE_BLOCK)
        add_meaning(all, weight, (Meaning){7, 7, 2, all->halves, 0, 0});
}

static Text leading_text(const GivenOperand *weight, int leading) {
    Text text = {""};
    for (int axis = 0; axis < leading; axis++) append(&text, "%" PRId64 ", ", weight->codes->shape[axis]);
    return text;
}

static void append_meaning(Text *text, const char *each, const Meaning *meaning, bool is_bare) {
    const bool is_whole = meaning->rows_log2 == WHOLE && !meaning->part_count;
    append(text, "%s[%s%" PRId64, !*text->chars ? "" : is_whole ? ", or " : ", ", each, meaning->down);
    if (meaning->columns_log2 == WHOLE)
        append(text, "]%s", is_whole ? "" : meaning->part_count ? " for each part" : " for each row");
    else if (is_bare && meaning->part_count)
        append(text, ", %" PRId64 "] for blocks that restart at the ups", meaning->across);
    else
        append(text, ", %" PRId64 "] for blocks of %d x %d", meaning->across, 1 << meaning->rows_log2,
               1 << meaning->columns_log2);
}

// Of many blocks, only the square ones and the rows' groups.
static Text wanted_shapes(const GivenOperand *weight, const Meanings *all, int leading) {
    const Text each = leading_text(weight, leading);
    const Description *told = &weight->description;
    Text text = {""};
    for (const Meaning *meaning = all->of; meaning < all->of + all->count; meaning++)
        if (meaning->columns_log2 != WHOLE &&
            (told->block[0] || !meaning->rows_log2 || meaning->rows_log2 == meaning->columns_log2))
            append_meaning(&text, each.chars, meaning, !told->format);
    for (int i = all->count - 1; i >= 0; i--)
        if (all->of[i].columns_log2 == WHOLE) append_meaning(&text, each.chars, &all->of[i], false);
    if (leading && weight->k % MX_BLOCK == 0 && !told->block[0] && *codecs[codec_of(weight->format)].mx_name)
        append(&text, "; or for MX, E8M0 of shape [%s%" PRId64 ", %" PRId64 "]", each.chars, weight->rows,
               weight->k / MX_BLOCK);
    return text;
}

static bool refuse_block(const GivenOperand *weight, Error *error) {
    const Description *told = &weight->description;
    return FAIL(error, VALUE_ERROR, "%s has block=(%" PRId64 ", %" PRId64 "), but %s must have %s",
                weight->codes->name, told->block[0], told->block[1], told->format,
                blocks_text(&codecs[codec_of(weight->format)]).chars);
}

// `choice` is the rest of a call of Quantized.
static bool refuse_to_guess(const GivenOperand *weight, const char *meanings, const char *choice,
                            Error *error) {
    return FAIL(
        error, VALUE_ERROR,
        "%s has shape %s, which fits both %s. Say which: pass %s as Quantized(data, scale, \"%s\", %s",
        weight->scales_name, shape_text(weight->scales).chars, meanings, weight->codes->name,
        codecs[codec_of(weight->format)].name, choice);
}

static bool check_scale_type(GivenOperand *weight, const Meanings *all, int leading, Error *error) {
    const Tensor *scales = weight->scales;
    const int kinds = codecs[codec_of(weight->format)].scales;
    weight->scale_format = kinds & BY_SIXTEEN ? E4M3 : E8M0;
    if (scales && kinds & (BY_SIXTEEN | BY_BLOCK) &&
        (same_dtype(scales->dtype, BYTE_DTYPE) ||
         same_dtype(scales->dtype, dtype_of_format(weight->scale_format))))
        return true;
    if (scales && !(kinds & BY_SIXTEEN) && format_of(scales->dtype, &weight->scale_format) &&
        weight->scale_format <= AS_FP32)
        return true;
    return FAIL(error, TYPE_ERROR, "%s is %s, but must be %s, of shape %s", weight->scales_name,
                type_text(scales).chars,
                kinds & BY_SIXTEEN ? "float8_e4m3fn or its bytes"
                : kinds & BY_BLOCK ? "float32, bfloat16, float16 or E8M0"
                                   : "float32, bfloat16 or float16",
                wanted_shapes(weight, all, leading).chars);
}

// Leaves out the starts at which a block would start anyway.
static bool set_parts(GivenOperand *weight, const Meaning *meaning, Error *error) {
    Parts *parts = &weight->parts;
    int64_t start = 0;
    if (weight->rows > 1 << WHOLE && (meaning->part_count > 1 || weight->scaling == GROUP_SCALED))
        return FAIL(error, VALUE_ERROR,
                    "%s has %" PRId64 " rows, but with parts or groups may have 2^30 at most",
                    weight->codes->name, weight->rows);
    for (int i = 0; i + 1 < meaning->part_count; i++) {
        start += meaning->part_rows[i];
        if (meaning->part_rows[i] % (1 << meaning->rows_log2)) parts->starts[parts->count++] = (int32_t)start;
    }
    return true;
}

static bool take_meaning(GivenOperand *weight, const Meaning *meaning, Error *error) {
    if (meaning->columns_log2 == WHOLE && weight->format != INT4) {
        weight->row_scales = weight->scales;
        weight->row_scale_format = weight->scale_format;
        return set_parts(weight, meaning, error);
    }
    weight->scaling = weight->format == NV_E2M1 ? NV_SCALED : GROUP_SCALED;
    weight->rows_log2 = meaning->rows_log2;
    weight->group_log2 = (int)smaller(meaning->columns_log2, 7); // its one column then has no stride
    if (meaning->rows_log2 == 7 && meaning->columns_log2 == 7) weight->scaling = BLOCK_SCALED;
    if (!set_parts(weight, meaning, error)) return false;
    if (weight->scaling != BLOCK_SCALED) return true;
    // Those kernels know of one restart alone.
    weight->restarts_blocks =
        weight->is_paired && weight->parts.count == 1 && 2L * weight->parts.starts[0] == weight->rows;
    if (weight->restarts_blocks) weight->parts.count = 0;
    if (weight->parts.count) weight->scaling = GROUP_SCALED;
    return true;
}

// Two that fit differ only if one has the ups' blocks restart, since any others then have one block a side.
static bool choose_meaning(GivenOperand *weight, const Meanings *all, int leading, Error *error) {
    const Tensor *scales = weight->scales;
    const Meaning *fit = NULL, *by_row = NULL;
    for (const Meaning *each = all->of; each < all->of + all->count; each++) {
        const bool spans_k = each->columns_log2 == WHOLE;
        if (spans_k && weight->format != INT4 && has_shape(weight, scales, leading, 1, each->down))
            by_row = each;
        if (!has_shape(weight, scales, leading, each->down, each->across) &&
            !(spans_k && each->down == 1 && !leading && holds_one(scales)))
            continue;
        if (spans_k) return take_meaning(weight, each, error);
        if (scales->rank != leading + 2) continue;
        if (!fit) fit = each;
        if (fit == each || each->part_rows != all->halves) continue;
        Text choice = {""};
        append(&choice,
               "parts=(%" PRId64 ", %" PRId64
               ")) if gates and ups were quantised apart, or else with no parts",
               all->halves[0], all->halves[1]);
        return refuse_to_guess(weight, "blocks that restart at the ups and blocks that do not", choice.chars,
                               error);
    }
    if (fit && by_row && (weight->description.format || weight->expects_row_scales)) {
        Text choice = {""};
        append(&choice, "block=(1, K)), or with block=(%d, %d)", 1 << fit->rows_log2, 1 << fit->columns_log2);
        return refuse_to_guess(weight, "a scale for each row and one for each block", choice.chars, error);
    }
    if (fit || by_row) return take_meaning(weight, fit ? fit : by_row, error);
    return FAIL(error, VALUE_ERROR, "%s has shape %s, but must be %s", weight->scales_name,
                shape_text(scales).chars, wanted_shapes(weight, all, leading).chars);
}

static bool check_zeros(const GivenOperand *weight, Error *error) {
    const Tensor *zeros = weight->zeros;
    if (!same_dtype(zeros->dtype, BYTE_DTYPE))
        return FAIL(error, TYPE_ERROR, "%s is %s, but must be uint8, with one zero point in each byte",
                    zeros->name, dtype_text(zeros->dtype).chars);
    return same_shape(zeros, weight->scales) ||
           FAIL(error, VALUE_ERROR, "%s has shape %s, but must be %s like the scale", zeros->name,
                shape_text(zeros).chars, shape_text(weight->scales).chars);
}

static bool check_global_scale(GivenOperand *weight, int leading, Error *error) {
    const Tensor *scale = weight->global_scale;
    const Description *told = &weight->description;
    weight->row_scales = scale;
    if (!format_of(scale->dtype, &weight->row_scale_format) || weight->row_scale_format > AS_FP32)
        return FAIL(error, TYPE_ERROR, "%s is %s, but must be float32, bfloat16 or float16", scale->name,
                    dtype_text(scale->dtype).chars);
    if (holds_one(scale) || has_shape(weight, scale, leading, 1, 1) ||
        has_shape(weight, scale, leading, weight->rows, 1))
        return true;
    if (told->part_count && has_shape(weight, scale, leading, told->part_count, 1))
        return set_parts(weight, &(Meaning){WHOLE, WHOLE, told->part_count, told->part_rows, 0, 0}, error);
    const Text each = leading_text(weight, leading);
    return FAIL(error, VALUE_ERROR,
                "%s has shape %s, but must be [%s1], [%s%" PRId64
                "] for each row, or have one for each of the parts= that are given",
                scale->name, shape_text(scale).chars, each.chars, each.chars, weight->rows);
}

bool check_float_scales(GivenOperand *weight, int leading, Error *error) {
    Meanings all;
    find_meanings(weight, &all);
    if (!all.count) return refuse_block(weight, error);
    if (weight->format == NV_E2M1 && weight->k % NV_BLOCK)
        return FAIL(error, VALUE_ERROR,
                    "%s has %" PRId64 " elements in a row, but nvfp4 must have a multiple of 16",
                    weight->codes->name, weight->k);
    return check_scale_type(weight, &all, leading, error) && choose_meaning(weight, &all, leading, error) &&
           (!weight->zeros || check_zeros(weight, error)) &&
           (!weight->global_scale || check_global_scale(weight, leading, error));
}
