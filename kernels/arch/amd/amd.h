// What all AMD families share.
#pragma once

#include "arch/basics.h"

// The last word of a buffer's descriptor, and the cache policy for data that is used once.
#if defined(__GFX9__)
enum { WAVE_SIZE = 64, BUFFER_FLAGS = 0x00020000, CACHE_NON_TEMPORAL = 2 };
#elif defined(__gfx1250__)
enum { WAVE_SIZE = 32, BUFFER_FLAGS = 0, CACHE_NON_TEMPORAL = 1 };
#elif defined(__GFX12__)
enum { WAVE_SIZE = 32, BUFFER_FLAGS = 0x31004000, CACHE_NON_TEMPORAL = 1 };
#else
enum { WAVE_SIZE = 32, BUFFER_FLAGS = 0x31004000, CACHE_NON_TEMPORAL = 2 };
#endif

#ifdef __HIP__ // the lane model, which compiles kernels for the host, brings its own
#define KERNEL(name, threads, Args)                                                                          \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads))) void name(             \
        const Args args)
#define KERNEL_UP_TO(name, threads, Args)                                                                    \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(WAVE_SIZE, threads))) void name(           \
        const Args args)
#define ASSEMBLY(text) asm volatile(text : : : "memory")
#define HOLD(value) asm volatile("" : "+v"(value))
#define FORGET(value) asm("" : "+v"(value)) // a HOLD that may move, so that a loop need not repeat it
#define HOLD_IN_AGPRS(acc) asm volatile("" : "+a"(acc)) // in CDNA's second file of registers
#define HOLD_SCALAR(value) asm volatile("" : "+s"(value))
#define LEAVE_MARK(constant)                                                                                 \
    do {                                                                                                     \
        uint32_t mark;                                                                                       \
        asm volatile("s_mov_b32 %0, %1" : "=s"(mark) : "i"(constant));                                       \
    } while (0)
#define LDS_ADDRESS(pointer) (uint32_t)(uintptr_t)(IN_LDS const void *)(pointer)
#define INLINE static inline __attribute__((device, always_inline))
#define SHARED __attribute__((shared))
#define IN_LDS __attribute__((address_space(3)))
#define IN_MEMORY __attribute__((address_space(1)))

INLINE const void *fresh_arguments(void) {
    __auto_type address = __builtin_amdgcn_kernarg_segment_ptr();
    HOLD_SCALAR(address);
    return (const void *)address;
}
#define READ_AFRESH(args) ((const __typeof__(args) *)fresh_arguments())

// Waits for the wave's LDS accesses. All ones in a field of s_waitcnt wait for nothing.
#if defined(__GFX9__)
#define AWAIT_LDS() __builtin_amdgcn_s_waitcnt(0xC07F)
#elif defined(__GFX11__)
#define AWAIT_LDS() __builtin_amdgcn_s_waitcnt(0xFC07)
#else // clang has no builtin for it
__attribute__((device)) void wait_dscnt(uint16_t left) __asm("llvm.amdgcn.s.wait.dscnt");
#define AWAIT_LDS() wait_dscnt(0)
#endif
#endif

#define KERNEL_SHARING_CU(name, threads, workgroups, Args)                                                   \
    KERNEL(name, threads, Args) // registers allow it anyway

#define VECTOR(length) __attribute__((ext_vector_type(length)))
#define BIT_CAST(Type, value) __builtin_bit_cast(Type, value)

typedef uint32_t Piece VECTOR(4);
typedef uint32_t HalfPiece VECTOR(2);
typedef uint32_t PiecePair VECTOR(8);
typedef float Float2 VECTOR(2);
typedef short Short2 VECTOR(2);
typedef _Float16 Half2 VECTOR(2);
typedef _Float16 Half8 VECTOR(8);

enum { FRAGMENT_PIECES = MATRIX_SIDE * MATRIX_STEP_PIECES / WAVE_SIZE };
enum { ACC_VALUES = MATRIX_SIDE * MATRIX_SIDE / WAVE_SIZE };

typedef struct {
    Piece piece[FRAGMENT_PIECES];
} Fragment;

typedef float AccVector VECTOR(ACC_VALUES);
typedef int IntAccVector VECTOR(ACC_VALUES);
typedef struct {
    AccVector value;
} Accumulator;

// As whole vectors, or the compiler pairs values up across them for packed arithmetic, and moves them about.
INLINE void add_elementwise_product(Accumulator *acc, Accumulator a, Accumulator b) {
    acc->value += a.value * b.value;
}

INLINE PiecePair join_pieces(Piece low, Piece high) {
    return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
}

INLINE int fragment_row(int lane, int i) { return lane % 16; }
INLINE int fragment_column(int lane, int i) { return lane / 16 + 2 * i; }

// A swizzle and no padding, which would cost a CU with 64 KB its second workgroup of 32 KB.
enum { FRAGMENT_ROW_PAD = 0 };
INLINE int fragment_swizzle(int row, int piece) { return piece ^ (row & 15); }

enum { ACC_COLUMNS = 1 };
INLINE int acc_column(int lane, int i) { return lane % 16; }

INLINE int thread_id(void) { return (int)__builtin_amdgcn_workitem_id_x(); }
INLINE int lane_id(void) { return thread_id() % WAVE_SIZE; }
INLINE int group_x(void) { return (int)__builtin_amdgcn_workgroup_id_x(); }
INLINE int group_y(void) { return (int)__builtin_amdgcn_workgroup_id_y(); }

// In a scalar register, and so is all that is computed from it.
INLINE int wave_id(void) { return __builtin_amdgcn_readfirstlane(thread_id() / WAVE_SIZE); }

// For what the compiler would keep in a vector register, and move to a scalar one at every use.
INLINE int same_in_wave(int value) {
    HOLD(value);
    return __builtin_amdgcn_readfirstlane(value);
}

// To reach registers past the first 256, a gfx1250 wave switches banks. After a barrier that it can see,
// clang 22 switches one instruction too early, and the kernel silently uses the wrong register.
INLINE void bare_barrier(void) {
#ifdef __gfx1250__
    ASSEMBLY("s_barrier_signal -1");
    ASSEMBLY("s_barrier_wait -1");
#else
    __builtin_amdgcn_s_barrier();
#endif
}

// Without "local", the fence would also wait for every global load. clang 22 can drop the fence's own wait
// when the accesses come from a loop's last trip, but keeps one that is written out.
INLINE void release_lds(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    AWAIT_LDS();
}

INLINE void lds_barrier(void) {
    release_lds();
    bare_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

INLINE void keep_order(void) { __builtin_amdgcn_sched_barrier(0); }

enum { LOADS_RETURN_IN_ORDER = true, SHUFFLES_SECOND_OPERAND = false };

// It costs a scalar instruction. Its arguments are constants.
INLINE void mark_path(Path path, uint32_t formats) {
    LEAVE_MARK(0x7A7E0000U | (uint32_t)path << 16 | formats);
}

// A buffer's base and its offsets are apart as they are.
INLINE uint32_t opaque_offset(uint32_t offset) { return offset; }
INLINE const char *opaque_address(const char *address) { return address; }

// gfx950's packed arithmetic can read zero for an operand that it broadcasts from the high register of a
// pair. A value that is held on its own is broadcast from the low one.
INLINE float for_broadcast(float value) {
#ifdef __gfx950__
    HOLD(value);
#endif
    return value;
}

// Two such. A broadcast names a pair of registers, and waits for any load that is filling the other one. So
// where the chip allows it, they make a pair of their own.
INLINE void pair_for_broadcast(float *first, float *second) {
#if defined(__gfx90a__) || defined(__gfx942__)
    Float2 both = {*first, *second};
    FORGET(both);
    *first = both.x, *second = both.y;
#else
    *first = for_broadcast(*first), *second = for_broadcast(*second);
#endif
}

INLINE Piece read_slice_piece(const char *place) { return *(const Piece *)place; }
INLINE Piece as_slice_piece(Piece piece) { return piece; }
#ifndef __GFX11__
INLINE Piece slice_piece_of(Fragment fragment, int i) { return fragment.piece[i]; }
#endif

INLINE void raise_priority(void) { __builtin_amdgcn_s_setprio(1); }
INLINE void lower_priority(void) { __builtin_amdgcn_s_setprio(0); }

// The range check does the masking. With no branch round a load, the compiler can count its waits.
typedef __amdgpu_buffer_rsrc_t Buffer;

enum { CACHE_DEFAULT = 0 };

INLINE Buffer buffer_if(bool exists, const void *base) {
    return __builtin_amdgcn_make_buffer_rsrc((void *)base, 0, exists ? BUFFER_REACH - PIECE_BYTES : 0,
                                             BUFFER_FLAGS);
}

INLINE Buffer buffer_at(const void *base) { return buffer_if(true, base); }

INLINE void buffer_load(Piece *piece, Buffer buffer, uint32_t offset, bool valid) {
    *piece =
        __builtin_amdgcn_raw_buffer_load_b128(buffer, (int)(valid ? offset : BUFFER_REACH), 0, CACHE_DEFAULT);
}

INLINE void buffer_stream(Piece *piece, Buffer buffer, uint32_t offset, bool valid) {
    *piece = __builtin_amdgcn_raw_buffer_load_b128(buffer, (int)(valid ? offset : BUFFER_REACH), 0,
                                                   CACHE_NON_TEMPORAL);
}

INLINE void buffer_share(Piece *piece, Buffer buffer, uint32_t offset, bool valid) {
    buffer_load(piece, buffer, offset, valid);
}

INLINE void buffer_load_masked(Piece *piece, Buffer buffer, uint32_t offset) {
    buffer_load(piece, buffer, offset, true);
}

// In a wider type, the compiler may extend it in a later block than its load's, and wait for the load there.
typedef uint8_t LoadedByte;

// After gfx9, 16-bit arithmetic on it could borrow the other half of a register that a load is filling.
INLINE uint32_t extend_byte(LoadedByte byte) {
    uint32_t word = byte;
#ifndef __GFX9__
    FORGET(word);
#endif
    return word;
}

typedef uint16_t LoadedPair;

INLINE uint32_t extend_pair(LoadedPair pair) {
    uint32_t word = pair;
#ifdef __GFX11__
    uint32_t zero = 0;
    HOLD_SCALAR(zero); // or the register's other half is cleared early, which waits for the load
    const LoadedPair halves __attribute__((vector_size(4))) = {pair, (LoadedPair)zero};
    word = BIT_CAST(uint32_t, halves);
#endif
#ifndef __GFX9__
    FORGET(word);
#endif
    return word;
}

INLINE void load_byte(LoadedByte *byte, Buffer buffer, uint32_t offset, bool valid) {
    *byte =
        __builtin_amdgcn_raw_buffer_load_b8(buffer, (int)(valid ? offset : BUFFER_REACH), 0, CACHE_DEFAULT);
}

INLINE Piece piece_or_zeros(const void *base, uint32_t offset) {
    return __builtin_amdgcn_raw_buffer_load_b128(buffer_at(base), (int)offset, 0, CACHE_DEFAULT);
}

INLINE HalfPiece half_or_zeros(const void *base, uint32_t offset) {
    return __builtin_amdgcn_raw_buffer_load_b64(buffer_at(base), (int)offset, 0, CACHE_DEFAULT);
}

// An empty buffer masks every lane, and takes no vector instruction.
INLINE uint32_t item_if(bool is_wanted, const void *base, uint32_t offset, int bytes) {
    const Buffer buffer = buffer_if(is_wanted, base);
    if (bytes == 1) return __builtin_amdgcn_raw_buffer_load_b8(buffer, (int)offset, 0, CACHE_DEFAULT);
    if (bytes == 2) return __builtin_amdgcn_raw_buffer_load_b16(buffer, (int)offset, 0, CACHE_DEFAULT);
    return __builtin_amdgcn_raw_buffer_load_b32(buffer, (int)offset, 0, CACHE_DEFAULT);
}

INLINE uint32_t item_or_zero(const void *base, uint32_t offset, int bytes) {
    return item_if(true, base, offset, bytes);
}

// HIP starts a kernel only when the one before it in the stream has ended.
INLINE void prefetch_pieces(const void *first, int count) {}
INLINE void await_previous_kernel(void) {}
INLINE void admit_next_kernel(void) {}

INLINE float quick_exp2(float value) { return __builtin_amdgcn_exp2f(value); }
INLINE float quick_reciprocal(float value) { return __builtin_amdgcn_rcpf(value); }

INLINE float float_from_bits(uint32_t bits) { return BIT_CAST(float, bits); }
INLINE uint32_t bits_from_float(float value) { return BIT_CAST(uint32_t, value); }
INLINE float float_from_fp16(uint16_t bits) { return (float)BIT_CAST(_Float16, bits); }
INLINE uint16_t fp16_from_float(float value) { return BIT_CAST(uint16_t, (_Float16)value); }

INLINE double double_from_bits(uint64_t bits) { return BIT_CAST(double, bits); }

INLINE uint32_t and_or(uint32_t word, uint32_t mask, uint32_t bits) {
    FORGET(bits); // or it and the mask are two constants, which no one instruction takes
    return (word & mask) | bits;
}

INLINE uint32_t exact_fp16_pair(float low, float high) {
    return BIT_CAST(uint32_t, __builtin_amdgcn_cvt_pkrtz(low, high));
}

typedef Float2 FloatPair;

INLINE FloatPair bytes_less(uint32_t first, uint32_t second, int byte, float subtrahend) {
    const FloatPair values = {(float)(uint8_t)(first >> 8 * byte), (float)(uint8_t)(second >> 8 * byte)};
    return values - subtrahend;
}

#if defined(__gfx950__) || defined(__gfx1250__)
#define HAS_BF16_PAIR
INLINE uint32_t bf16_pair(float low, float high) {
    typedef __bf16 Bfloat2 VECTOR(2);
    const Float2 pair = {low, high};
    return BIT_CAST(uint32_t, __builtin_convertvector(pair, Bfloat2));
}
#endif

INLINE uint32_t pick_bytes(uint32_t high, uint32_t low, uint32_t selectors) {
    return __builtin_amdgcn_perm(high, low, selectors);
}

INLINE uint32_t pair_of_halves(uint32_t first, uint32_t second, bool are_high) {
    return pick_bytes(second, first, are_high ? 0x07060302 : 0x05040100);
}

#if defined(__gfx942__) || defined(__gfx950__) || defined(__GFX12__)
#define HAS_FP8
#ifdef __gfx942__
#define NATIVE_E4M3 E4M3_FNUZ
#else
#define NATIVE_E4M3 E4M3
#endif

// Elsewhere the VALU has cycles to spare for any but E4M3, and so its code stays short.
#ifdef __GFX9__
enum { CONVERTS_EVERY_FP8 = true };
#else
enum { CONVERTS_EVERY_FP8 = false };
#endif

INLINE void floats_of_fp8(bool is_e5m2, uint32_t word, float factor, float *values) {
    Float2 factors = {factor, factor};
#ifdef __gfx1250__
    FORGET(factors); // a broadcast names a second register, and would wait for any load that is filling it
#endif
    const Float2 low = factors * (is_e5m2 ? __builtin_amdgcn_cvt_pk_f32_bf8((int)word, false)
                                          : __builtin_amdgcn_cvt_pk_f32_fp8((int)word, false));
    const Float2 high = factors * (is_e5m2 ? __builtin_amdgcn_cvt_pk_f32_bf8((int)word, true)
                                           : __builtin_amdgcn_cvt_pk_f32_fp8((int)word, true));
    values[0] = low.x, values[1] = low.y, values[2] = high.x, values[3] = high.y;
}

// How the scaled matrix instructions number the formats.
#define MX_FORMAT(format) ((format) == E4M3 ? 0 : (format) == E5M2 ? 1 : 4)
#endif

#if defined(__gfx1250__)
INLINE bool has_dot2(ElementType type) { return false; }
INLINE float dot2(ElementType type, uint32_t a, uint32_t b, float sum) { __builtin_unreachable(); }
#elif defined(__gfx90a__) || defined(__gfx942__)
INLINE bool has_dot2(ElementType type) { return type == FP16; }
INLINE float dot2(ElementType type, uint32_t a, uint32_t b, float sum) {
    return __builtin_amdgcn_fdot2(BIT_CAST(Half2, a), BIT_CAST(Half2, b), sum, false);
}
#else
INLINE bool has_dot2(ElementType type) { return true; }
INLINE float dot2(ElementType type, uint32_t a, uint32_t b, float sum) {
    if (type == FP16) return __builtin_amdgcn_fdot2(BIT_CAST(Half2, a), BIT_CAST(Half2, b), sum, false);
    return __builtin_amdgcn_fdot2_f32_bf16(BIT_CAST(Short2, a), BIT_CAST(Short2, b), sum, false);
}
#endif

// RDNA's WMMA runs on the VALU. An MFMA takes from it only the cycles that issue it.
#if defined(__GFX9__) || defined(__gfx1250__)
enum { DOT2_IS_CHEAPER = false };
#else
enum { DOT2_IS_CHEAPER = true };
#endif

// Another lane's value, or zero in a lane that has no source or whose row of 16 is not in `rows`.
#define DPP(value, control, rows)                                                                            \
    BIT_CAST(float, __builtin_amdgcn_update_dpp(0, BIT_CAST(int, value), control, rows, 0xF, true))
enum { ALL_ROWS = 0xF };

// This takes the LDS unit, and none of its memory.
INLINE uint64_t wave_ballot(bool value) {
#ifdef __GFX9__
    return __builtin_amdgcn_ballot_w64(value);
#else
    return __builtin_amdgcn_ballot_w32(value);
#endif
}

INLINE int count_bits(uint64_t bits) { return __builtin_popcountll(bits); }

INLINE uint32_t from_lane(uint32_t value, uint32_t lane) {
    return (uint32_t)__builtin_amdgcn_ds_bpermute((int)(lane * sizeof value), (int)value);
}

// Lane l gets the value of lane l ^ distance, which is 1 or 2.
INLINE uint32_t from_lane_in_quad(uint32_t value, int distance) {
    enum { SWAP_NEIGHBOURS = 0xB1, SWAP_PAIRS = 0x4E };
    return bits_from_float(distance == 1 ? DPP(value, SWAP_NEIGHBOURS, ALL_ROWS)
                                         : DPP(value, SWAP_PAIRS, ALL_ROWS));
}

enum { WAVE_COLUMNS = WAVE_SIZE / MATRIX_SIDE }; // of a fragment, that one piece of each lane covers

INLINE uint32_t from_column(const uint32_t *words, int i, int column) {
    return from_lane(words[column / WAVE_COLUMNS % FRAGMENT_PIECES],
                     (uint32_t)(lane_id() % MATRIX_SIDE + column % WAVE_COLUMNS * MATRIX_SIDE));
}

INLINE void trade_across_lanes(uint32_t *low, uint32_t *high, int distance) {
#ifdef __gfx950__
    const HalfPiece both = distance == MATRIX_SIDE
                               ? __builtin_amdgcn_permlane16_swap(*low, *high, false, false)
                               : __builtin_amdgcn_permlane32_swap(*low, *high, false, false);
    *low = both.x, *high = both.y;
#else
    const bool is_second = lane_id() & distance;
    const uint32_t received = from_lane(is_second ? *low : *high, (uint32_t)(lane_id() ^ distance));
    *low = is_second ? received : *low;
    *high = is_second ? *high : received;
#endif
}

INLINE void trade_across_columns(uint32_t *low, uint32_t *high, int distance) {
    if (distance >= WAVE_COLUMNS) { // the lane has both
        const uint32_t first = high[0];
        high[0] = low[FRAGMENT_PIECES - 1];
        low[FRAGMENT_PIECES - 1] = first;
        return;
    }
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) trade_across_lanes(low + i, high + i, distance * MATRIX_SIDE);
}
