#include "cpu/operand.h"

#include <string.h>

#include "core/integers.h"
#include "cpu/elements.h"
#include "formats/dequantize.h"

void open_operand(OperandReader *reader, const Operand *operand, const ScaleMap *map,
                  const CpuKernels *kernels) {
    reader->operand = *operand;
    reader->map = map;
    reader->kernels = kernels;
    const uint32_t codes = is_quantized(operand->format) ? 1U << format_bits(operand->format) : 0;
    for (uint32_t code = 0; code < codes; code++) reader->values[code] = exact_value(operand->format, code);
    for (uint32_t code = 0; code <= UINT8_MAX && operand->scaling == NV_SCALED; code++)
        reader->nv_scales[code] = decode(E4M3, code);
}

static float read_scale(Format format, const char *address) {
    return format == E8M0 ? scale_value((uint8_t)*address) : read_element(TYPE_OF(format), address);
}

float read_row_scale(MatrixView scales, Format format, const Parts *parts, int64_t row) {
    if (!scales.data) return 1;
    const int64_t index = parts->count ? row_scale_index(parts, (int)row) : row;
    return read_scale(format,
                      (const char *)scales.data + index * scales.column_stride * format_bytes(format));
}

static float scale_of(const OperandReader *reader, int64_t row, int64_t k) {
    const Operand *operand = &reader->operand;
    switch (operand->scaling) {
    case UNSCALED: return 1;
    case MX_SCALED: return read_scale(E8M0, scale_at(operand, row, k));
    case NV_SCALED: return reader->nv_scales[(uint8_t)*scale_at(operand, row, k)];
    case GROUP_SCALED:
        return read_scale(operand->scale_format, group_scale_at(operand, reader->map, (int)row, k));
    default: return read_scale(operand->scale_format, scale_at(operand, row, k));
    }
}

void read_groups(const OperandReader *reader, int64_t row, int64_t k, int count, float *scales,
                 float *zeros) {
    const Operand *operand = &reader->operand;
    const ScaleMap *map = reader->map;
    const char *first = group_scale_at(operand, map, (int)row, k);
    const Format format = operand->scale_format;
    const int64_t stride = operand->scales.item_stride, zero_stride = map->zeros.item_stride;
    if (format != E8M0)
        reader->kernels->widen(TYPE_OF(format), first, stride / format_bytes(format), count, scales);
    for (int i = 0; i < count && format == E8M0; i++) scales[i] = read_scale(E8M0, first + i * stride);
    if (!zeros) return;
    const uint8_t *bytes =
        map->zeros.data ? (const uint8_t *)item_at(&map->zeros, row, k >> map->group_log2) : NULL;
    if (!bytes)
        for (int i = 0; i < count; i++) zeros[i] = UNSTORED_ZERO;
    else if (zero_stride == 1) // which the compiler vectorises
        for (int i = 0; i < count; i++) zeros[i] = bytes[i];
    else
        for (int i = 0; i < count; i++) zeros[i] = bytes[i * zero_stride];
}

static bool is_tiny(float scale) { return scale != 0 && fabsf(scale) < scale_value(LEAST_SAFE_SCALE); }

static bool has_plain_rows(const ItemView *view) {
    return view->run_stride == view->item_stride * (1 << view->run_log2);
}

// Before any scale or zero point, from the start of a run. A packed `count` is even.
static void read_codes(const OperandReader *reader, int64_t row, int64_t k, int count, float *to) {
    const Operand *operand = &reader->operand;
    const int64_t stride = operand->codes.item_stride;
    const int run = 1 << operand->codes.run_log2 << is_packed(operand->format);
    const int at_once = has_plain_rows(&operand->codes) ? count : run;
    for (int first = 0; first < count; first += at_once, to += at_once) {
        const uint8_t *from = (const uint8_t *)code_at(operand, row, k + first);
        const int64_t length = smaller(at_once, count - first);
        if (!is_quantized(operand->format)) {
            const ElementType type = TYPE_OF(operand->format);
            reader->kernels->widen(type, (const char *)from, stride / element_bytes(type), length, to);
        } else if (is_packed(operand->format)) {
            for (int64_t i = 0; i < length / 2; i++) {
                to[2 * i] = reader->values[from[i * stride] & 15];
                to[2 * i + 1] = reader->values[from[i * stride] >> 4];
            }
        } else {
            // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): it cannot see that a run is positive
            for (int64_t i = 0; i < length; i++) to[i] = reader->values[from[i * stride]];
        }
    }
}

static bool read_mx_scales(const Operand *operand, int64_t row, int64_t k, int blocks, float *to) {
    const ItemView *view = &operand->scales;
    const uint8_t *first = (const uint8_t *)scale_at(operand, row, k);
    uint8_t bytes[MAX_READ / MX_BLOCK];
    int done = 0;
    for (; view->item_stride == 1 && done + SCALE_RUN <= blocks; done += SCALE_RUN)
        memcpy(bytes + done, first + done / SCALE_RUN * view->run_stride, SCALE_RUN);
    for (; done < blocks; done++)
        bytes[done] = first[done / SCALE_RUN * view->run_stride + done % SCALE_RUN * view->item_stride];
    uint8_t least = UINT8_MAX;
    for (int i = 0; i < blocks; i++) {
        to[i] = scale_value(bytes[i]);
        least = bytes[i] < least ? bytes[i] : least;
    }
    return least < LEAST_SAFE_SCALE;
}

// What each MX_BLOCK of a read has. With NVFP4 it has two scales.
typedef struct {
    float scales[MAX_READ / NV_BLOCK], zeros[MAX_READ / MX_BLOCK];
} Factors;

static void read_group_factors(const OperandReader *reader, int64_t row, int64_t k, int blocks, Factors *to) {
    const int blocks_log2 = reader->map->group_log2 - 5;
    const bool has_zeros = reader->operand.format == INT4;
    read_groups(reader, row, k, (int)ceil_div(blocks, 1 << blocks_log2), to->scales,
                has_zeros ? to->zeros : NULL);
    for (int i = blocks - 1; i > 0 && blocks_log2; i--) {
        to->scales[i] = to->scales[i >> blocks_log2];
        if (has_zeros) to->zeros[i] = to->zeros[i >> blocks_log2];
    }
}

// Returns whether any scale is so small that a float may not hold an element times it.
static bool read_factors(const OperandReader *reader, int64_t row, int64_t k, int count, Factors *to) {
    const Operand *operand = &reader->operand;
    const int blocks = (int)ceil_div(count, MX_BLOCK);
    if (operand->scaling == MX_SCALED) return read_mx_scales(operand, row, k, blocks, to->scales);
    if (operand->scaling == NV_SCALED) {
        const uint8_t *first = (const uint8_t *)scale_at(operand, row, k);
        for (int i = 0; i < count / NV_BLOCK; i++)
            to->scales[i] = reader->nv_scales[first[i * operand->scales.item_stride]];
        return false;
    }
    if (operand->scaling == GROUP_SCALED) read_group_factors(reader, row, k, blocks, to);
    for (int first = 0; first < blocks && operand->scaling != GROUP_SCALED; first += SCALE_BLOCK / MX_BLOCK) {
        const float scale = scale_of(reader, row, k + (int64_t)first * MX_BLOCK);
        for (int i = 0; i < SCALE_BLOCK / MX_BLOCK; i++) to->scales[first + i] = scale;
    }
    bool has_tiny = false;
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): either branch has set them all
    for (int i = 0; i < blocks; i++) has_tiny |= is_tiny(to->scales[i]);
    return has_tiny;
}

// Returns how many elements the instruction set took.
static int widen_blocks(const OperandReader *reader, int64_t row, int64_t k, int count,
                        const Factors *factors, float *to) {
    const Operand *operand = &reader->operand;
    const ItemView *view = &operand->codes;
    const int unit_stride = is_quantized(operand->format) ? 1 : format_bits(operand->format) / 8;
    const bool is_plain = has_plain_rows(view);
    if (view->item_stride != unit_stride || (!is_plain && unit_stride << view->run_log2 != PIECE_BYTES))
        return 0;
    const Codes codes = {.format = operand->format,
                         .pieces = code_at(operand, row, k),
                         .piece_stride = is_plain ? PIECE_BYTES : view->run_stride,
                         .ahead =
                             is_plain ? (int64_t)((uint64_t)view->row_stride * DOT_ROWS) : view->group_stride,
                         .blocks = count / MX_BLOCK,
                         .scales = factors->scales,
                         .zeros = factors->zeros};
    return reader->kernels->widen_codes(&codes, to) ? codes.blocks * MX_BLOCK : 0;
}

void read_block(const OperandReader *reader, int64_t row, int64_t k, int count, float *codes,
                float scales[2]) {
    read_codes(reader, row, k, count, codes);
    const float zero = reader->operand.format == INT4 ? zero_point(reader->map, 0, row, k) : 0;
    for (int i = 0; i < count && reader->operand.format == INT4; i++) codes[i] -= zero;
    scales[0] = scale_of(reader, row, k);
    scales[1] = reader->operand.scaling == NV_SCALED && count > NV_BLOCK ? scale_of(reader, row, k + NV_BLOCK)
                                                                         : scales[0];
}

void read_operand(const OperandReader *reader, int64_t row, int64_t k, int count, float *to) {
    const Operand *operand = &reader->operand;
    Factors factors;
    const bool has_tiny = read_factors(reader, row, k, count, &factors);
    // Too large a scale gives infinities, which show by themselves.
    const int done = has_tiny ? 0 : widen_blocks(reader, row, k, count, &factors, to);
    if (done == count) return;
    read_codes(reader, row, k + done, count - done, to + done);
    const int run = operand->scaling == NV_SCALED ? NV_BLOCK : MX_BLOCK;
    for (int first = done; first < count && operand->scaling != UNSCALED; first += run) {
        // NOLINTBEGIN(clang-analyzer-core.uninitialized.Assign): read_factors() covers the whole count
        const float scale = factors.scales[first / run],
                    zero = operand->format == INT4 ? factors.zeros[first / run] : 0;
        // NOLINTEND(clang-analyzer-core.uninitialized.Assign)
        const int end = (int)smaller(first + run, count);
        if (is_tiny(scale))
            for (int i = first; i < end; i++) to[i] = to[i] == zero ? 0 : NAN;
        else
            for (int i = first; i < end; i++) to[i] = (to[i] - zero) * scale;
    }
}

double exact_dot(const OperandReader *a, int64_t a_row, const OperandReader *b, int64_t b_row, int64_t k) {
    double sum = 0;
    for (int64_t first = 0; first < k && !isnan(sum); first += MX_BLOCK) {
        const int count = (int)smaller(MX_BLOCK, k - first);
        float of_a[MX_BLOCK] = {0}, of_b[MX_BLOCK] = {0}, a_scales[2], b_scales[2];
        read_block(a, a_row, first, count, of_a, a_scales);
        read_block(b, b_row, first, count, of_b, b_scales);
        double parts[2] = {0};
        const int second = b->operand.scaling == NV_SCALED ? NV_BLOCK : MX_BLOCK;
        for (int i = 0; i < count; i++) parts[i >= second] += (double)of_a[i] * of_b[i];
        sum += parts[0] * a_scales[0] * b_scales[0];
        if (count > second) sum += parts[1] * a_scales[1] * b_scales[1];
    }
    return sum;
}
