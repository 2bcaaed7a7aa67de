#include "cpu/operand.h"

#include <string.h>

#include "core/integers.h"
#include "cpu/elements.h"
#include "formats/dequantize.h"

void open_operand(OperandReader *reader, const Operand *operand, const CpuKernels *kernels) {
    reader->operand = *operand;
    reader->kernels = kernels;
    const uint32_t codes = is_quantized(operand->format) ? 1U << format_bits(operand->format) : 0;
    for (uint32_t code = 0; code < codes; code++) reader->values[code] = exact_value(operand->format, code);
}

float read_scale(Format format, const char *address) {
    return format == E8M0 ? scale_value((uint8_t)*address) : read_element(TYPE_OF(format), address);
}

static float scale_of(const Operand *operand, int64_t row, int64_t k) {
    if (operand->scaling == UNSCALED) return 1;
    return read_scale(operand->scaling == MX_SCALED ? E8M0 : operand->scale_format,
                      scale_at(operand, row, k));
}

static bool is_tiny(float scale) { return scale != 0 && fabsf(scale) < scale_value(LEAST_SAFE_SCALE); }

static bool has_plain_rows(const ItemView *view) {
    return view->run_stride == view->item_stride * (1 << view->run_log2);
}

// Unscaled, from the start of a run. A packed `count` is even.
static void read_codes(const OperandReader *reader, int64_t row, int64_t k, int count, float *to) {
    const Operand *operand = &reader->operand;
    const int64_t stride = operand->codes.item_stride;
    const int run = PIECE_BYTES * 8 / format_bits(operand->format);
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

// One for each MX_BLOCK. Returns whether any is so small that a float may not hold an element times it.
static bool read_scales(const Operand *operand, int64_t row, int64_t k, int blocks, float *to) {
    if (operand->scaling == MX_SCALED) return read_mx_scales(operand, row, k, blocks, to);
    bool has_tiny = false;
    for (int first = 0; first < blocks; first += SCALE_BLOCK / MX_BLOCK, k += SCALE_BLOCK) {
        const float scale = scale_of(operand, row, k);
        for (int i = 0; i < SCALE_BLOCK / MX_BLOCK; i++) to[first + i] = scale;
        has_tiny |= is_tiny(scale);
    }
    return has_tiny;
}

// Returns how many elements the instruction set took.
static int widen_blocks(const OperandReader *reader, int64_t row, int64_t k, int count, const float *scales,
                        float *to) {
    const Operand *operand = &reader->operand;
    const ItemView *view = &operand->codes;
    const int unit_stride = is_quantized(operand->format) ? 1 : format_bits(operand->format) / 8;
    if (view->item_stride != unit_stride) return 0;
    const bool is_plain = has_plain_rows(view);
    const Codes codes = {.format = operand->format,
                         .pieces = code_at(operand, row, k),
                         .piece_stride = is_plain ? PIECE_BYTES : view->run_stride,
                         .ahead =
                             is_plain ? (int64_t)((uint64_t)view->row_stride * DOT_ROWS) : view->group_stride,
                         .blocks = count / MX_BLOCK,
                         .scales = scales};
    return reader->kernels->widen_codes(&codes, to) ? codes.blocks * MX_BLOCK : 0;
}

void read_operand(const OperandReader *reader, int64_t row, int64_t k, int count, float *to) {
    const Operand *operand = &reader->operand;
    float scales[MAX_READ / MX_BLOCK];
    const int blocks = (int)ceil_div(count, MX_BLOCK);
    const bool has_tiny = read_scales(operand, row, k, blocks, scales);
    const int done = widen_blocks(reader, row, k, count, scales, to);
    if (done == count && !has_tiny) return;
    read_codes(reader, row, k + done, count - done, to + done);
    for (int block = 0; block < blocks && operand->scaling != UNSCALED; block++) {
        const float scale = scales[block];
        const int first = block * MX_BLOCK, end = (int)smaller(first + MX_BLOCK, count);
        // Too large a scale gives infinities, which show by themselves.
        if (is_tiny(scale)) {
            read_codes(reader, row, k + first, end - first, to + first);
            for (int i = first; i < end; i++) to[i] = to[i] == 0 ? 0 : NAN;
        } else if (first >= done) {
            for (int i = first; i < end; i++) to[i] *= scale;
        }
    }
}

double exact_dot(const OperandReader *a, int64_t a_row, const OperandReader *b, int64_t b_row, int64_t k) {
    double sum = 0;
    for (int64_t first = 0; first < k && !isnan(sum); first += MX_BLOCK) {
        const int count = (int)smaller(MX_BLOCK, k - first);
        float of_a[MX_BLOCK] = {0}, of_b[MX_BLOCK] = {0};
        read_codes(a, a_row, first, count, of_a);
        read_codes(b, b_row, first, count, of_b);
        double part = 0;
        for (int i = 0; i < count; i++) part += (double)of_a[i] * of_b[i];
        sum += part * scale_of(&a->operand, a_row, first) * scale_of(&b->operand, b_row, first);
    }
    return sum;
}
