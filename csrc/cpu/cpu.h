// The CPU back end. Its operations fail only for lack of memory, before they write anything.
// An output belongs to one thread, so the bits do not depend on how many there are.
#pragma once

#include "core/device.h"
#include "core/layouts.h"
#include "core/problems.h"
#include "core/products.h"
#include "core/text.h"
#include "cpu/kernels.h"
#include "quantize/args.h"
#include "scaled/args.h"
#include "scaled/expand_args.h"

typedef struct {
    const CpuKernels *kernels;
    int threads;
    bool is_batch_invariant; // so that any number of tokens takes the loops for a few
} CpuPlan;

// `variant` names an instruction set, or is null for the best that this CPU runs.
bool plan_cpu(double products, const Device *device, const char *variant, CpuPlan *plan, Error *error);
void describe_cpu(Text *text, CpuPlan plan);

// For a few tokens. Weights are read where they lie.
bool cpu_skinny_gemm(const Gemm *gemm, CpuPlan plan, Error *error);

// What that does with a weight that is stored as [K, N], if it has whole lines.
bool has_whole_lines(const Gemm *gemm);
void cpu_lines_gemm(const Gemm *gemm, CpuPlan plan);

// On the packed GEMM of cpu/packed.h.
bool cpu_dense_gemm(const Gemm *gemm, CpuPlan plan, Error *error);
bool cpu_scaled_gemm(const ScaledGemm *gemm, CpuPlan plan, Error *error);
bool cpu_grouped_gemm(const GroupedGemm *grouped, CpuPlan plan, Error *error);
bool cpu_expert_layer(const ExpertLayer *layer, CpuPlan plan, Error *error);
bool cpu_conv(const Conv *conv, CpuPlan plan, Error *error);

// Of any types and strides.
bool cpu_product(const GeneralProduct *product, CpuPlan plan, Error *error);

void cpu_finish(const FinishJob *job, CpuPlan plan);

bool cpu_patches(const Patches *job, CpuPlan plan, Error *error);
void cpu_permute(const Permutation *job, CpuPlan plan);

void cpu_quantize_mx(const QuantizeArgs *job, CpuPlan plan);
void cpu_dequantize_mx(const QuantizeArgs *job, CpuPlan plan);
void cpu_quantize_blocks(const QuantizeArgs *job, CpuPlan plan);
void cpu_quantize_tokens(const QuantizeArgs *job, CpuPlan plan);
void cpu_measure_weights(const QuantizeArgs *job, CpuPlan plan);
void cpu_encode_weights(const QuantizeArgs *job, CpuPlan plan);
void cpu_expand(const ExpandArgs *job, int64_t matrices, CpuPlan plan);
void cpu_shuffle(const ShuffleArgs *job, CpuPlan plan);
