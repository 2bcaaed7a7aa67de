// The part of the CUDA 12 driver's binary interface that amdkern uses, declared here so that building needs
// no toolkit. tests/test_declarations.py holds it against the real header.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int CudaStatus;
enum { CUDA_UNIT_COUNT = 16, CUDA_CAPABILITY_MAJOR = 75, CUDA_CAPABILITY_MINOR = 76 };
enum { CUDA_CLUSTER_DIMENSIONS = 4, CUDA_OVERLAP_PREVIOUS_KERNEL = 6, CUDA_MAX_DYNAMIC_LDS = 8 };
enum { CUDA_ARGS_END = 0, CUDA_ARGS_POINTER = 1, CUDA_ARGS_SIZE = 2 };
enum { CUDA_MAP_OF_BYTES = 0, CUDA_NOT_INTERLEAVED = 0, CUDA_FILLS_ZEROS = 0, CUDA_FETCHES_256_BYTES = 3 };
enum { CUDA_SWIZZLE_32 = 1, CUDA_SWIZZLE_64 = 2, CUDA_SWIZZLE_128 = 3 };

typedef struct {
    int id;
    _Alignas(8) int value[16];
} CudaLaunchAttribute;

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void *hStream;
    CudaLaunchAttribute *attrs;
    unsigned numAttrs;
} CudaLaunchConfig;

// Rows of F(result, name, parameters). A CUdeviceptr travels as a pointer does.
#define CUDA_FUNCTIONS(F)                                                                                    \
    F(CudaStatus, cuInit, (unsigned))                                                                        \
    F(CudaStatus, cuDriverGetVersion, (int *))                                                               \
    F(CudaStatus, cuGetErrorString, (CudaStatus, const char **))                                             \
    F(CudaStatus, cuDeviceGetCount, (int *))                                                                 \
    F(CudaStatus, cuDeviceGet, (int *, int))                                                                 \
    F(CudaStatus, cuDeviceGetName, (char *, int, int))                                                       \
    F(CudaStatus, cuDeviceGetAttribute, (int *, int, int))                                                   \
    F(CudaStatus, cuDevicePrimaryCtxRetain, (void **, int))                                                  \
    F(CudaStatus, cuCtxGetCurrent, (void **))                                                                \
    F(CudaStatus, cuCtxPushCurrent_v2, (void *))                                                             \
    F(CudaStatus, cuCtxPopCurrent_v2, (void **))                                                             \
    F(CudaStatus, cuModuleLoadData, (void **, const void *))                                                 \
    F(CudaStatus, cuModuleUnload, (void *))                                                                  \
    F(CudaStatus, cuModuleGetFunction, (void **, void *, const char *))                                      \
    F(CudaStatus, cuFuncSetAttribute, (void *, int, int))                                                    \
    F(CudaStatus, cuLaunchKernelEx, (const CudaLaunchConfig *, void *, void **, void **))                    \
    F(CudaStatus, cuTensorMapEncodeTiled,                                                                    \
      (void *, int, unsigned, void *, const uint64_t *, const uint64_t *, const unsigned *,                  \
       const unsigned *, int, int, int, int))                                                                \
    F(CudaStatus, cuTensorMapEncodeIm2col,                                                                   \
      (void *, int, unsigned, void *, const uint64_t *, const uint64_t *, const int *, const int *,          \
       unsigned, unsigned, const unsigned *, int, int, int, int))                                            \
    F(CudaStatus, cuStreamSynchronize, (void *))                                                             \
    F(CudaStatus, cuMemAlloc_v2, (void **, size_t))                                                          \
    F(CudaStatus, cuMemFree_v2, (void *))                                                                    \
    F(CudaStatus, cuMemcpy, (void *, const void *, size_t))
