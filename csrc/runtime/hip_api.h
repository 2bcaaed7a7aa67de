// The part of HIP 6's binary interface that amdkern uses, declared here so that building needs no ROCm.
// tests/test_declarations.py holds it against the real headers.
#pragma once

#include <stddef.h>

typedef int HipStatus;
enum { HIP_OK = 0, HIP_OUT_OF_MEMORY = 2, HIP_NO_DEVICE = 100, HIP_NOT_SUPPORTED = 801 };
enum { HIP_COPY_TO_DEVICE = 1, HIP_COPY_TO_HOST = 2 };
enum { HIP_CAPTURE_RELAXED = 2 };
enum { HIP_ARGS_POINTER = 1, HIP_ARGS_SIZE = 2, HIP_ARGS_END = 3 };
enum { HIP_MAJOR_UNIT = 10000000, HIP_MINOR_UNIT = 100000 };

// hipDeviceProp_tR0600, whose layout is frozen by its name.
typedef struct {
    _Alignas(8) char name[256];
    char before_grid[80];
    int maxGridSize[3];
    char before_count[40];
    int multiProcessorCount;
    char before_arch[768];
    char gcnArchName[256];
    char before_revision[52];
    int asicRevision;
} HipProperties;

// hipLaunchAttribute and HIP_LAUNCH_CONFIG, of HIP 7. Its first releases have no clusters, and refuse the id.
enum { HIP_CLUSTER_DIMENSIONS = 4 };

typedef struct {
    int id;
    _Alignas(8) unsigned value[16];
} HipLaunchAttribute;

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void *hStream;
    HipLaunchAttribute *attrs;
    unsigned numAttrs;
} HipLaunchConfig;

// Rows of F(result, name, parameters).
#define HIP_FUNCTIONS(F)                                                                                     \
    F(HipStatus, hipGetDevicePropertiesR0600, (HipProperties *, int))                                        \
    F(HipStatus, hipRuntimeGetVersion, (int *))                                                              \
    F(const char *, hipGetErrorString, (HipStatus))                                                          \
    F(HipStatus, hipGetLastError, (void))                                                                    \
    F(HipStatus, hipGetDeviceCount, (int *))                                                                 \
    F(HipStatus, hipGetDevice, (int *))                                                                      \
    F(HipStatus, hipSetDevice, (int))                                                                        \
    F(HipStatus, hipThreadExchangeStreamCaptureMode, (int *))                                                \
    F(HipStatus, hipModuleLoadData, (void **, const void *))                                                 \
    F(HipStatus, hipModuleUnload, (void *))                                                                  \
    F(HipStatus, hipModuleGetFunction, (void **, void *, const char *))                                      \
    F(HipStatus, hipModuleLaunchKernel,                                                                      \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **,        \
       void **))                                                                                             \
    F(HipStatus, hipStreamSynchronize, (void *))                                                             \
    F(HipStatus, hipMalloc, (void **, size_t))                                                               \
    F(HipStatus, hipFree, (void *))                                                                          \
    F(HipStatus, hipMemcpy, (void *, const void *, size_t, int))

// A runtime may lack these.
#define HIP_LATER_FUNCTIONS(F)                                                                               \
    F(HipStatus, hipDrvLaunchKernelEx, (const HipLaunchConfig *, void *, void **, void **))
