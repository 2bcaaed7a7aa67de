// The instructions, written from AMD's register layouts and not from kernels/arch/.
#include <string.h>

#include "cpu/elements.h"
#include "waves.h"

enum { ROW = 16 };

typedef struct {
    uint32_t value, result;
    int source; // the lane to read, or -1 to keep `result`
} Move;

static void move(void *const operands[MODEL_WAVE_SIZE]) {
    for (int lane = 0; lane < MODEL_WAVE_SIZE; lane++) {
        Move *own = operands[lane];
        if (own->source >= 0) own->result = ((const Move *)operands[own->source])->value;
    }
}

static uint32_t move_from(int source, uint32_t value, uint32_t otherwise, int line) {
    if (source >= MODEL_WAVE_SIZE) fault("line %d reads lane %d", line, source);
    Move own = {value, otherwise, source};
    across_wave(move, &own, line);
    return own.result;
}

static int own_lane(void) { return (int)(model_thread_id() % MODEL_WAVE_SIZE); }

uint32_t model_read_lane(uint32_t value, int lane, int line) { return move_from(lane, value, 0, line); }

static void gather_bits(void *const operands[MODEL_WAVE_SIZE]) {
    uint64_t bits = 0;
    for (int lane = 0; lane < MODEL_WAVE_SIZE; lane++) bits |= *(const uint64_t *)operands[lane] << lane;
    for (int lane = 0; lane < MODEL_WAVE_SIZE; lane++) *(uint64_t *)operands[lane] = bits;
}

uint64_t model_ballot(bool value, int line) {
    uint64_t bits = value;
    across_wave(gather_bits, &bits, line);
    return bits;
}

static int dpp_source(int lane, int control) {
    const int amount = control & 0xF;
    if (control < 0x100) return lane / 4 * 4 + (control >> 2 * (lane % 4) & 3);      // quad_perm
    if (control >> 4 == 0x10) return lane % ROW + amount < ROW ? lane + amount : -1; // row_shl
    if (control >> 4 == 0x11) return lane % ROW >= amount ? lane - amount : -1;      // row_shr
    if (MODEL_WAVE_SIZE == 64 && control == 0x142) return lane / ROW * ROW - 1;      // row_bcast:15
    if (MODEL_WAVE_SIZE == 64 && control == 0x143) return lane >= 32 ? 31 : -1;      // row_bcast:31
    if (MODEL_WAVE_SIZE == 32 && control >> 4 == 0x16) return lane ^ amount;         // row_xmask
    fault("DPP control %#x is not on this chip, or not modelled", (unsigned)control);
}

uint32_t model_dpp(uint32_t old, uint32_t value, int control, int row_mask, int bank_mask, bool zero_unbound,
                   int line) {
    const int lane = own_lane();
    const bool enabled = (row_mask >> (lane / ROW) & 1) && (bank_mask >> (lane % ROW / 4) & 1);
    return move_from(enabled ? dpp_source(lane, control) : -1, value, enabled && zero_unbound ? 0 : old,
                     line);
}

uint32_t model_permlanex16(uint32_t value, uint32_t low_selects, uint32_t high_selects, int line) {
    const int lane = own_lane();
    const uint32_t selects = lane % ROW < 8 ? low_selects : high_selects;
    return move_from((lane / ROW ^ 1) * ROW + (int)(selects >> (4 * (lane % 8)) & 0xF), value, 0, line);
}

// The first register's upper run of lanes changes places with the second's lower one.
uint32_t model_permlane_swap(uint32_t first, uint32_t second, int distance, bool gives_second, int line) {
    const bool is_upper = own_lane() & distance;
    const int source = is_upper == gives_second ? -1 : own_lane() ^ distance;
    return gives_second ? move_from(source, first, second, line) : move_from(source, second, first, line);
}

uint32_t model_round_to_zero(float value) {
    const uint16_t nearest = fp16_of_float(value);
    return nearest - (fabsf(float_of_fp16(nearest)) > fabsf(value));
}

// A sign, an exponent and a mantissa, as the OCP's specification and AMD's manuals give them.
static float narrow_float(ModelFormat format, unsigned code) {
    const bool is_fnuz = format != MODEL_FP4 && MODEL_FP8_IS_FNUZ;
    const int bits = format == MODEL_FP4 ? 4 : 8, fraction_bits = format == MODEL_FP4   ? 1
                                                                  : format == MODEL_FP8 ? 3
                                                                                        : 2;
    const int bias = format == MODEL_FP4 ? 1 : (format == MODEL_BF8 ? 15 : 7) + is_fnuz;
    const unsigned magnitude = code % (1U << (bits - 1)), fraction = code % (1U << fraction_bits);
    const int exponent = (int)(magnitude >> fraction_bits);
    float value = exponent
                      ? ldexpf((float)((1U << fraction_bits) + fraction), exponent - bias - fraction_bits)
                      : ldexpf((float)fraction, 1 - bias - fraction_bits);
    if (format == MODEL_BF8 && !is_fnuz && exponent == 31) value = fraction ? NAN : INFINITY;
    if (is_fnuz ? code == 0x80 : format == MODEL_FP8 && magnitude == 0x7F) value = NAN;
    return code == magnitude ? value : -value;
}

static float narrow_floats[MODEL_FP4 + 1][UINT8_MAX + 1];

__attribute__((constructor)) static void tabulate_narrow_floats(void) {
    for (int format = MODEL_FP8; format <= MODEL_FP4; format++)
        for (unsigned code = 0; code < (format == MODEL_FP4 ? 16U : 256U); code++)
            narrow_floats[format][code] = narrow_float((ModelFormat)format, code);
}

float model_element(ModelFormat format, const void *vector, int index) {
    const uint8_t *bytes = vector;
    if (format == MODEL_I8) return (int8_t)bytes[index];
    if (format == MODEL_FP4) return narrow_floats[format][bytes[index / 2] >> index % 2 * 4 & 15];
    if (format == MODEL_FP8 || format == MODEL_BF8) return narrow_floats[format][bytes[index]];
    return read_element(format == MODEL_F16 ? FP16 : BF16, (const uint16_t *)vector + index);
}

// Only the scale's exponent counts.
uint32_t model_widen_pair(ModelFormat format, uint32_t word, float scale, int pair) {
    uint16_t halves[2];
    for (int i = 0; i < 2; i++)
        write_element(BF16, &halves[i],
                      ldexpf(model_element(format, &word, 2 * pair + i),
                             (int)(bits_of_float(scale) >> 23 & 0xFF) - 127));
    return halves[0] | (uint32_t)halves[1] << 16;
}

uint32_t model_permute_bytes(uint32_t high, uint32_t low, uint32_t selectors) {
    enum { ZERO = 12 };
    uint32_t result = 0;
    for (int i = 0; i < 4; i++) {
        const uint32_t selector = selectors >> 8 * i & 0xFF;
        if (selector > 7 && selector != ZERO) fault("v_perm_b32's selector %u is not modelled", selector);
        if (selector != ZERO)
            result |= (uint32_t)(((uint64_t)high << 32 | low) >> 8 * selector & 0xFF) << 8 * i;
    }
    return result;
}

// What the host's compiler calls to narrow to __bf16, and older libgccs lack. The result travels in the low
// bits of a float's register: returning a __bf16 would make this function call itself.
float __truncsfbf2(float value) { // NOLINT(bugprone-reserved-identifier)
    uint16_t narrowed = 0;
    write_element(BF16, &narrowed, value);
    return float_of_bits(narrowed);
}

float model_dot2(ModelFormat format, uint32_t a, uint32_t b, float sum) {
    return sum + model_element(format, &a, 0) * model_element(format, &b, 0) +
           model_element(format, &a, 1) * model_element(format, &b, 1);
}

ModelBuffer model_buffer(const void *base, int stride, uint64_t bytes, uint32_t flags) {
#if defined(__GFX9__)
    const bool checks_range = flags == 0x00020000 || flags == 0x00027000;
#elif defined(__gfx1250__)
    const bool checks_range = flags == 0;
#else
    const bool checks_range = flags == 0x31004000 || flags == 0x31027000;
#endif
    if (stride || !checks_range)
        fault("flags %#x and stride %d do not make a range-checked raw buffer here", flags, stride);
    return (ModelBuffer){base, bytes};
}

ModelBuffer model_gfx9_buffer(const void *descriptor) {
    struct {
        uint64_t base : 48, stride : 16;
        uint32_t bytes, flags;
    } fields;
    memcpy(&fields, descriptor, sizeof fields);
    return model_buffer((const void *)(uintptr_t)fields.base, fields.stride, fields.bytes, fields.flags);
}

// Sources disagree on a scalar offset and on an access across the end, so kernels may use neither.
void model_buffer_load(ModelBuffer buffer, uint32_t offset, int scalar_offset, void *to, size_t bytes) {
    if (scalar_offset) fault("a buffer load has a scalar offset");
    memset(to, 0, bytes);
    if (offset >= buffer.bytes) return;
    if (offset + bytes > buffer.bytes) fault("a buffer load straddles the end of its range");
    if ((uintptr_t)(buffer.base + offset) % bytes) fault("a buffer load of %zu bytes is misaligned", bytes);
    memcpy(to, buffer.base + offset, bytes);
}
