// quantize(), for the formats that are not MX: one pass finds each block's scale, and a second writes the
// codes.
#include <inttypes.h>

#include "core/integers.h"
#include "ops/checks.h"
#include "ops/quantize/quantize.h"
#include "ops/scaled/codecs.h"

static bool is_block_side(int64_t side) { return side == 32 || side == 64 || side == SCALE_BLOCK; }

static bool check_block(const Tensor *weight, const CodecInfo *codec, int64_t block[2], Error *error) {
    const int64_t rows = weight->shape[weight->rank - 2], k = weight->shape[weight->rank - 1];
    const int kinds = codec->scales;
    if (!block[0]) block[0] = 1, block[1] = k;
    if (block[0] == 1 ? (kinds & BY_SIXTEEN && block[1] == NV_BLOCK) ||
                            (kinds & BY_GROUP && is_block_side(block[1])) || (kinds & BY_ROW && block[1] >= k)
                      : (kinds & BY_BLOCK && is_block_side(block[0]) && is_block_side(block[1])) ||
                            (kinds & BY_TENSOR && block[0] >= rows && block[1] >= k))
        return true;
    return FAIL(error, VALUE_ERROR, "block is (%" PRId64 ", %" PRId64 "), but %s must have %s", block[0],
                block[1], codec->name, blocks_text(codec).chars);
}

static bool describe_scales(Tensor *scales, const Tensor *weight, DLDataType dtype, int64_t rows,
                            int64_t columns, Error *error) {
    if (!describe_like(scales, weight, dtype, columns, error)) return false;
    scales->shape[weight->rank - 2] = rows;
    return make_contiguous(scales, error);
}

static bool describe_results(const Tensor *weight, QuantizeCall *call, Error *error) {
    Tensor *results = call->results;
    const int64_t down = ceil_div(weight->shape[weight->rank - 2], call->block_rows),
                  across = ceil_div(call->k, call->block_columns);
    if (!is_packed(call->format))
        return describe_like(&results[0], weight, dtype_of_format(call->format), call->k, error) &&
               describe_scales(&results[1], weight, dtype_of(FP32), down, across, error);
    if (!describe_like(&results[0], weight, BYTE_DTYPE, call->k / 2, error)) return false;
    if (call->format == INT4)
        return describe_scales(&results[1], weight, weight->dtype, down, across, error) &&
               describe_scales(&results[2], weight, BYTE_DTYPE, down, across, error);
    if (!describe_like(&results[1], weight, dtype_of_format(E4M3), call->k / NV_BLOCK, error) ||
        !describe_scales(&results[2], weight, dtype_of(FP32), 1, 1, error))
        return false;
    results[2].rank--;
    return true;
}

bool check_quantize_weight(const Tensor *weight, const char *format, int64_t block[2], Platform platform,
                           QuantizeCall *call, Error *error) {
    static const Format formats[] = {[FP8] = E4M3, [INTEGER8] = INT8, [INTEGER4] = INT4, [NVFP4] = NV_E2M1};
    const CodecInfo *codec = format ? codec_named(format) : NULL;
    if (!codec || !codec->scales)
        return FAIL(error, VALUE_ERROR, "format is '%.64s', which has no float scales",
                    format ? format : "None");
    if (!check_unquantized(weight, platform, call, error)) return false;
    call->conversion = TO_CODES;
    call->format = formats[codec->codec];
    call->rounding = FLOOR;
    const int unit = call->format == NV_E2M1 ? NV_BLOCK : call->format == INT4 ? 2 : 1;
    if (weight->rank < 2 || weight->rank > 3 || is_empty(weight))
        return FAIL(error, VALUE_ERROR, "weight has shape %s, but must be [N, K] or [E, N, K], and not empty",
                    shape_text(weight).chars);
    if (call->k % unit)
        return FAIL(error, VALUE_ERROR, "weight has shape %s, but for %s K must be a multiple of %d",
                    shape_text(weight).chars, format, unit);
    if (!check_block(weight, codec, block, error)) return false;
    const int64_t rows = weight->shape[weight->rank - 2];
    call->block_rows =
        call->format == NV_E2M1 ? rows : smaller(block[0], rows); // what its first pass measures
    call->block_columns = call->format == NV_E2M1 ? call->k : smaller(block[1], call->k);
    return check_size(call, RUN, error) && describe_results(weight, call, error);
}

// One workgroup would take long over a whole matrix. So the rows' peaks are found first, and wait where the
// codes will go.
static bool measure_by_rows(QuantizeCall call, char *const results[3], const Queue *queue, Error *error) {
    const Format format = call.format;
    Tensor peaks;
    if (!describe_scales(&peaks, call.values, dtype_of(FP32), 1, call.block_rows, error)) return false;
    peaks.data = results[0];
    call.format = AS_FP32;
    call.block_rows = 1;
    if (!run_conversion(&call, (char *const[]){NULL, peaks.data, NULL}, queue, error)) return false;
    call.values = &peaks;
    call.type = FP32;
    call.format = format;
    call.k = call.block_columns = peaks.shape[peaks.rank - 1];
    return run_conversion(&call, results, queue, error);
}

bool run_weight_passes(const QuantizeCall *call, char *const results[3], const Queue *queue, Error *error) {
    const bool is_nv = call->format == NV_E2M1; // whose first pass finds the global scale
    char *const places[] = {results[0], results[1 + is_nv], results[2 - is_nv]};
    QuantizeCall first = *call;
    first.conversion = TO_SCALES;
    const bool spans_matrix = call->block_rows > SCALE_BLOCK && call->k >= PIECE_ELEMENTS;
    return (spans_matrix ? measure_by_rows(first, places, queue, error)
                         : run_conversion(&first, places, queue, error)) &&
           run_conversion(call, places, queue, error);
}
