// Included ahead of a kernel, so that it and the arch headers compile unchanged for the host.
// LDS needs no builtin: the compiler reports each load and store to lds.c.
#pragma once

#include "model.h"

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define MODEL_KERNEL(name, least_threads, threads, Args)                                                     \
    static void body(Args args);                                                                             \
    static void enter(const void *args) { body(*(const Args *)args); }                                       \
    const ModelKernel name = {enter, sizeof(Args), least_threads, threads};                                  \
    static void body(const Args args)
#define KERNEL(name, threads, Args) MODEL_KERNEL(name, threads, threads, Args)
#define KERNEL_UP_TO(name, threads, Args) MODEL_KERNEL(name, MODEL_WAVE_SIZE, threads, Args)
#define INLINE static inline __attribute__((always_inline))
#define SHARED static __attribute__((section("model_lds"), aligned(256), used))
#define ASSEMBLY(text) model_assembly(text, __LINE__)
#define HOLD(value) ((void)0)
#define FORGET(value) ((void)0)
#define HOLD_IN_AGPRS(sums) ((void)0)
#define HOLD_SCALAR(value) ((void)0)
#define LEAVE_MARK(constant) ((void)0)
#define READ_AFRESH(args) (&(args))
#define AWAIT_LDS() model_fence(__ATOMIC_RELEASE, "workgroup", __LINE__)
#define LDS_ADDRESS model_lds_address
#define IN_LDS
#define IN_MEMORY

#define __builtin_amdgcn_workitem_id_x() model_thread_id()
#define __builtin_amdgcn_workgroup_id_x() model_group_id(0)
#define __builtin_amdgcn_workgroup_id_y() model_group_id(1)
#define __builtin_amdgcn_s_barrier() model_barrier(__LINE__)
#define __builtin_amdgcn_fence(order, scope, space) model_fence(order, scope, __LINE__)
#define __builtin_amdgcn_sched_barrier(mask) ((void)0)
#define __builtin_amdgcn_s_setprio(level) ((void)0)
#define __builtin_amdgcn_s_waitcnt(fields) model_waitcnt(fields, __LINE__)
#define __builtin_amdgcn_s_wait_asynccnt(left) model_await_copies(left, __LINE__)

#define __builtin_amdgcn_readfirstlane(value) (int)model_read_lane(value, 0, __LINE__)
#define __builtin_amdgcn_readlane(value, lane) model_read_lane(value, lane, __LINE__)
#define __builtin_amdgcn_ds_bpermute(address, value)                                                         \
    (int)model_read_lane(value, (int)((uint32_t)(address) / 4), __LINE__)
#define __builtin_amdgcn_ballot_w32(value) model_ballot(value, __LINE__)
#define __builtin_amdgcn_ballot_w64 __builtin_amdgcn_ballot_w32
#define __builtin_amdgcn_update_dpp(...) model_dpp(__VA_ARGS__, __LINE__)
#define __builtin_amdgcn_permlanex16(old, value, low, high, fetch_inactive, bound)                           \
    model_permlanex16(value, low, high, __LINE__)

#define MODEL_SWAP(a, b, distance)                                                                           \
    ((HalfPiece){model_permlane_swap(a, b, distance, false, __LINE__),                                       \
                 model_permlane_swap(a, b, distance, true, __LINE__)})
#define __builtin_amdgcn_permlane16_swap(a, b, ...) MODEL_SWAP(a, b, 16)
#define __builtin_amdgcn_permlane32_swap(a, b, ...) MODEL_SWAP(a, b, 32)

#define MODEL_DOT2(format, a, b, sum)                                                                        \
    model_dot2(format, __builtin_bit_cast(uint32_t, a), __builtin_bit_cast(uint32_t, b), sum)
#define __builtin_amdgcn_fdot2(a, b, sum, clamp) MODEL_DOT2(MODEL_F16, a, b, sum)
#define __builtin_amdgcn_fdot2_f32_bf16(a, b, sum, clamp) MODEL_DOT2(MODEL_BF16, a, b, sum)

#define __builtin_amdgcn_exp2f __builtin_exp2f
#define __builtin_amdgcn_rcpf(value) (1 / (value))
#define __builtin_amdgcn_sbfe(bits, first, count)                                                            \
    (uint32_t)((int)((bits) << (32 - (first) % 32 - (count))) >> (32 - (count)))
#define __builtin_amdgcn_cvt_pkrtz(low, high) (model_round_to_zero(low) | model_round_to_zero(high) << 16)
#define __builtin_amdgcn_perm model_permute_bytes
#define __builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(...) model_widen_pair(MODEL_FP8, __VA_ARGS__)
#define __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(...) model_widen_pair(MODEL_FP4, __VA_ARGS__)
#define __builtin_amdgcn_cvt_scalef32_pk_bf16_bf8(...) model_widen_pair(MODEL_BF8, __VA_ARGS__)
#define MODEL_FLOATS(format, word, high)                                                                     \
    ({                                                                                                       \
        const int codes = word;                                                                              \
        (Float2){model_element(format, &codes, 2 * (high)), model_element(format, &codes, 2 * (high) + 1)};  \
    })
#define __builtin_amdgcn_cvt_pk_f32_fp8(...) MODEL_FLOATS(MODEL_FP8, __VA_ARGS__)
#define __builtin_amdgcn_cvt_pk_f32_bf8(...) MODEL_FLOATS(MODEL_BF8, __VA_ARGS__)
#define __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(word, power_of_two, pair)                                   \
    (MODEL_FLOATS(MODEL_FP4, (int)(word), pair) * (power_of_two))
#define __builtin_amdgcn_cvt_scalef32_pk_f16_fp4(...)                                                        \
    __builtin_convertvector(__builtin_amdgcn_cvt_scalef32_pk_f32_fp4(__VA_ARGS__), Half2)

// `of_a` and `of_b` are the rest of a ModelOperand, in brackets.
#define MODEL_LIST(...) __VA_ARGS__
#define MODEL_MIXED(instruction, a, of_a, b, of_b, c)                                                        \
    ({                                                                                                       \
        const __auto_type a_value = a;                                                                       \
        const __auto_type b_value = b;                                                                       \
        __auto_type c_value = c;                                                                             \
        model_matrix(instruction, (ModelOperand){&a_value, MODEL_LIST of_a},                                 \
                     (ModelOperand){&b_value, MODEL_LIST of_b}, &c_value, __LINE__);                         \
        c_value;                                                                                             \
    })
#define MODEL_MATRIX(instruction, format, a, b, c)                                                           \
    MODEL_MIXED(instruction, a, (format, false, 0, 0), b, (format, false, 0, 0), c)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) MODEL_MATRIX(MFMA_K16, MODEL_F16, a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) MODEL_MATRIX(MFMA_K16, MODEL_BF16, a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x32_f16(a, b, c, ...) MODEL_MATRIX(MFMA_K32, MODEL_F16, a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x32_bf16(a, b, c, ...) MODEL_MATRIX(MFMA_K32, MODEL_BF16, a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) MODEL_MATRIX(WMMA_GFX11, MODEL_F16, a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, c) MODEL_MATRIX(WMMA_GFX11, MODEL_BF16, a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c) MODEL_MATRIX(WMMA_GFX12, MODEL_F16, a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(a, b, c)                                           \
    MODEL_MATRIX(WMMA_GFX12, MODEL_BF16, a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x32_f16(neg_a, a, neg_b, b, mod, c, ...)                              \
    MODEL_MATRIX(WMMA_K32, MODEL_F16, a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x32_bf16(neg_a, a, neg_b, b, mod, c, ...)                             \
    MODEL_MATRIX(WMMA_K32, MODEL_BF16, a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(a, b, c, ...) MODEL_MATRIX(MFMA_K32, MODEL_FP8, a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(a, b, c)                                        \
    MODEL_MATRIX(WMMA_GFX12, MODEL_FP8, a, b, c)

#define __builtin_amdgcn_mfma_i32_16x16x16i8(a, b, c, ...) MODEL_MATRIX(MFMA_K16, MODEL_I8, a, b, c)
#define __builtin_amdgcn_mfma_i32_16x16x32_i8(a, b, c, ...) MODEL_MATRIX(MFMA_K32, MODEL_I8, a, b, c)
#define __builtin_amdgcn_mfma_i32_16x16x64_i8(a, b, c, ...) MODEL_MATRIX(MFMA_K64, MODEL_I8, a, b, c)
#define MODEL_SIGNED(instruction, a_is_signed, a, b_is_signed, b, c, ...)                                    \
    ({                                                                                                       \
        _Static_assert((a_is_signed) && (b_is_signed), "unsigned bytes are not modelled");                   \
        MODEL_MATRIX(instruction, MODEL_I8, a, b, c);                                                        \
    })
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(...) MODEL_SIGNED(WMMA_GFX11, __VA_ARGS__)
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(...) MODEL_SIGNED(WMMA_GFX12, __VA_ARGS__)
#define __builtin_amdgcn_wmma_i32_16x16x64_iu8(...) MODEL_SIGNED(WMMA_K64, __VA_ARGS__)

#define MODEL_WIDE(a, b, c)                                                                                  \
    ({                                                                                                       \
        __auto_type c_value = c;                                                                             \
        model_wide_matrix(a, b, &c_value, sizeof(a) == sizeof(double), __LINE__);                            \
        c_value;                                                                                             \
    })
#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, ...) MODEL_WIDE(a, b, c)
#define __builtin_amdgcn_mfma_f64_16x16x4f64(a, b, c, ...) MODEL_WIDE(a, b, c)

#define MODEL_MX_FORMAT(number) ((number) == 0 ? MODEL_FP8 : (number) == 1 ? MODEL_BF8 : MODEL_FP4)
// For two scales that it knows to be zero, the compiler emits the instruction that has none.
#define MODEL_HAS_SCALES(a, b) !(__builtin_constant_p((a) | (b)) && !((a) | (b)))
#define __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(a, b, c, a_format, b_format, a_byte, a_scale,       \
                                                         b_byte, b_scale)                                    \
    MODEL_MIXED(MFMA_K128, a,                                                                                \
                (MODEL_MX_FORMAT(a_format), MODEL_HAS_SCALES(a_scale, b_scale), a_scale, a_byte), b,         \
                (MODEL_MX_FORMAT(b_format), true, b_scale, b_byte), c)
#define __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(                                                    \
    a_format, a, b_format, b, mod, c, a_half, a_scale_format, a_scale, b_half, b_scale_format, b_scale, ...) \
    MODEL_MIXED(WMMA_K128, a, (MODEL_MX_FORMAT(a_format), true, a_scale, a_half), b,                         \
                (MODEL_MX_FORMAT(b_format), true, b_scale, b_half), c)

typedef uint32_t ModelWords2 __attribute__((ext_vector_type(2)));
typedef uint32_t ModelWords4 __attribute__((ext_vector_type(4)));
#define __amdgpu_buffer_rsrc_t ModelBuffer
#define __builtin_amdgcn_make_buffer_rsrc model_buffer
#define MODEL_LOAD(Type, buffer, offset, scalar_offset, cache)                                               \
    ({                                                                                                       \
        Type loaded;                                                                                         \
        model_buffer_load(buffer, offset, scalar_offset, &loaded, sizeof loaded);                            \
        loaded;                                                                                              \
    })
#define __builtin_amdgcn_raw_buffer_load_b8(...) MODEL_LOAD(uint8_t, __VA_ARGS__)
#define __builtin_amdgcn_raw_buffer_load_b16(...) MODEL_LOAD(uint16_t, __VA_ARGS__)
#define __builtin_amdgcn_raw_buffer_load_b32(...) MODEL_LOAD(uint32_t, __VA_ARGS__)
#define __builtin_amdgcn_raw_buffer_load_b64(...) MODEL_LOAD(ModelWords2, __VA_ARGS__)
#define __builtin_amdgcn_raw_buffer_load_b128(...) MODEL_LOAD(ModelWords4, __VA_ARGS__)
#define buffer_load_lds(words, lds, bytes, offset, scalar_offset, immediate, cache)                          \
    model_buffer_copy(model_gfx9_buffer(&(words)), lds, bytes, offset, (scalar_offset) | (immediate),        \
                      __LINE__)
#define __builtin_amdgcn_global_load_async_to_lds_b128(from, lds, immediate, cache)                          \
    model_async_copy(from, lds, immediate, __LINE__)
#define __builtin_amdgcn_tensor_load_to_lds_d2(ends, shape, cache)                                           \
    model_tensor_copy(&(ends), &(shape), __LINE__)
#define __builtin_amdgcn_s_wait_tensorcnt(left) model_await_tensors(left, __LINE__)
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
