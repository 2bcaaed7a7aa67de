// The lane model: what a kernel, compiled for the host, calls in place of the hardware.
// Each lane is a fibre. An instruction that spans lanes returns once the whole wave has reached it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __GFX9__
enum { MODEL_WAVE_SIZE = 64 };
#else
enum { MODEL_WAVE_SIZE = 32 };
#endif

typedef struct {
    void (*enter)(const void *args);
    size_t args_bytes;
    int least_threads, threads;
} ModelKernel;

unsigned model_thread_id(void);
unsigned model_group_id(int axis);
void model_barrier(int line);
void model_assembly(const char *text, int line);
uint32_t model_lds_address(const void *pointer);
void model_fence(int order, const char *scope, int line);

uint32_t model_read_lane(uint32_t value, int lane, int line);
uint64_t model_ballot(bool value, int line);
uint32_t model_dpp(uint32_t old, uint32_t value, int control, int row_mask, int bank_mask, bool zero_unbound,
                   int line);
uint32_t model_permlanex16(uint32_t value, uint32_t low_selects, uint32_t high_selects, int line);
uint32_t model_permlane_swap(uint32_t first, uint32_t second, int distance, bool gives_second, int line);
uint32_t model_round_to_zero(float value);
uint32_t model_permute_bytes(uint32_t high, uint32_t low, uint32_t selectors);

// In AMD's names, fp8 is the chip's e4m3 and bf8 its e5m2.
typedef enum { MODEL_F16, MODEL_BF16, MODEL_FP8, MODEL_BF8, MODEL_FP4, MODEL_I8 } ModelFormat;
#ifdef __gfx942__
enum { MODEL_FP8_IS_FNUZ = true };
#else
enum { MODEL_FP8_IS_FNUZ = false };
#endif

float model_element(ModelFormat format, const void *vector, int index);
uint32_t model_widen_pair(ModelFormat format, uint32_t word, float scale, int pair);
float model_dot2(ModelFormat format, uint32_t a, uint32_t b, float sum);

typedef enum {
    MFMA_K16,
    MFMA_K32,
    MFMA_K64,
    MFMA_K128,
    WMMA_GFX11,
    WMMA_GFX12,
    WMMA_K32,
    WMMA_K64,
    WMMA_K128
} ModelMatrix;

typedef struct {
    const void *data;
    ModelFormat format;
    bool is_scaled;
    uint32_t scale;
    int selector;
} ModelOperand;

void model_wide_matrix(double a, double b, void *sums, bool is_fp64, int line);
void model_matrix(ModelMatrix instruction, ModelOperand a, ModelOperand b, void *sums, int line);

typedef struct {
    const char *base;
    uint64_t bytes;
} ModelBuffer;

ModelBuffer model_buffer(const void *base, int stride, uint64_t bytes, uint32_t flags);
ModelBuffer model_gfx9_buffer(const void *descriptor);
void model_buffer_load(ModelBuffer buffer, uint32_t offset, int scalar_offset, void *to, size_t bytes);

// Copies straight to LDS, which land only at the wait that covers them.
void model_buffer_copy(ModelBuffer buffer, void *lds, int bytes, uint32_t offset, int other_offsets,
                       int line);
void model_async_copy(const void *from, void *lds, int offset, int line);
void model_await_copies(int left, int line);
void model_waitcnt(int fields, int line);

// The tensor data mover's, given by the 4 and the 8 words of a descriptor.
void model_tensor_copy(const void *ends, const void *shape, int line);
void model_await_tensors(int left, int line);
