#include "cpu/factor.h"

#include "core/integers.h"
#include "cpu/elements.h"

void open_factor(FactorReader *reader, const Factor *factor, const CpuKernels *kernels) {
    reader->factor = *factor;
    reader->kernels = kernels;
    const uint32_t codes = is_narrow(factor->format) ? 1U << code_bits(factor->format) : 0;
    for (uint32_t code = 0; code < codes; code++) reader->values[code] = decode(factor->format, code);
}

float read_scale(Format format, const char *address) {
    return format == E8M0 ? scale_value((uint8_t)*address) : read_element(TYPE_OF(format), address);
}

static float scale_of(const Factor *factor, int64_t row, int64_t k) {
    if (factor->scaling == UNSCALED) return 1;
    return read_scale(factor->scaling == MX_SCALED ? E8M0 : factor->scale_format, scale_at(factor, row, k));
}

// Unscaled, from the start of a run. An fp4 `count` is even.
static void read_codes(const FactorReader *reader, int64_t row, int64_t k, int count, float *to) {
    const Factor *factor = &reader->factor;
    const int64_t stride = factor->codes.item_stride;
    const int run = PIECE_BYTES * 8 / FORMAT_BITS(factor->format);
    const int at_once = factor->codes.run_stride == stride * (1 << factor->codes.run_log2) ? count : run;
    for (int first = 0; first < count; first += at_once, to += at_once) {
        const uint8_t *from = (const uint8_t *)code_at(factor, row, k + first);
        const int64_t length = smaller(at_once, count - first);
        if (!is_narrow(factor->format)) {
            const ElementType type = TYPE_OF(factor->format);
            reader->kernels->widen(type, (const char *)from, stride / element_bytes(type), length, to);
        } else if (factor->format == E2M1) {
            for (int64_t i = 0; i < length / 2; i++) {
                to[2 * i] = reader->values[from[i * stride] & 15];
                to[2 * i + 1] = reader->values[from[i * stride] >> 4];
            }
        } else {
            for (int64_t i = 0; i < length; i++) to[i] = reader->values[from[i * stride]];
        }
    }
}

void read_factor(const FactorReader *reader, int64_t row, int64_t k, int count, float *to) {
    const Factor *factor = &reader->factor;
    read_codes(reader, row, k, count, to);
    if (factor->scaling == UNSCALED) return;
    const int block = factor->scaling == MX_SCALED ? MX_BLOCK : SCALE_BLOCK;
    for (int first = 0; first < count; first += block) {
        const float scale = scale_of(factor, row, k + first);
        const int end = (int)smaller(first + block, count);
        // Too large a scale gives infinities, which show by themselves.
        if (scale != 0 && fabsf(scale) < scale_value(LEAST_SAFE_SCALE))
            for (int i = first; i < end; i++) to[i] = to[i] == 0 ? 0 : NAN;
        for (int i = first; i < end; i++) to[i] *= scale;
    }
}

double exact_dot(const FactorReader *a, int64_t a_row, const FactorReader *b, int64_t b_row, int64_t k) {
    double sum = 0;
    for (int64_t first = 0; first < k && !isnan(sum); first += MX_BLOCK) {
        const int count = (int)smaller(MX_BLOCK, k - first);
        float of_a[MX_BLOCK] = {0}, of_b[MX_BLOCK] = {0};
        read_codes(a, a_row, first, count, of_a);
        read_codes(b, b_row, first, count, of_b);
        double part = 0;
        for (int i = 0; i < count; i++) part += (double)of_a[i] * of_b[i];
        sum += part * scale_of(&a->factor, a_row, first) * scale_of(&b->factor, b_row, first);
    }
    return sum;
}
