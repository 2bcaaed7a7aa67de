// Compiles only if our hand-written declarations agree with the vendor's header. See test_declarations.py.
#include <assert.h>
#include <stddef.h>

#define SAME_VALUE(ours, theirs) static_assert((long)(ours) == (long)(theirs), #ours)
#define SAME_LAYOUT(Ours, Theirs)                                                                            \
    static_assert(sizeof(Ours) == sizeof(Theirs) && _Alignof(Ours) == _Alignof(Theirs), #Ours)
#define SAME_FIELD(Ours, Theirs, field)                                                                      \
    static_assert(offsetof(Ours, field) == offsetof(Theirs, field) &&                                        \
                      sizeof(((Ours *)0)->field) == sizeof(((Theirs *)0)->field),                            \
                  #field)

// Each function twice, for the test to compare as the compiler lowers them: handles to pointers, enums to
// int.
#define BOTH(result, name, parameters)                                                                       \
    result ours_##name parameters;                                                                           \
    const void *const use_##name[] = {(const void *)ours_##name, (const void *)(name)};

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#include "runtime/hip_api.h"

HIP_FUNCTIONS(BOTH)
HIP_LATER_FUNCTIONS(BOTH)
SAME_VALUE(HIP_NOT_SUPPORTED, hipErrorNotSupported);
SAME_VALUE(HIP_OK, hipSuccess);
SAME_VALUE(HIP_OUT_OF_MEMORY, hipErrorOutOfMemory);
SAME_VALUE(HIP_NO_DEVICE, hipErrorNoDevice);
SAME_VALUE(HIP_COPY_TO_DEVICE, hipMemcpyHostToDevice);
SAME_VALUE(HIP_COPY_TO_HOST, hipMemcpyDeviceToHost);
SAME_VALUE(HIP_CAPTURE_RELAXED, hipStreamCaptureModeRelaxed);
SAME_VALUE(HIP_ARGS_POINTER, HIP_LAUNCH_PARAM_BUFFER_POINTER);
SAME_VALUE(HIP_ARGS_SIZE, HIP_LAUNCH_PARAM_BUFFER_SIZE);
SAME_VALUE(HIP_ARGS_END, HIP_LAUNCH_PARAM_END);
SAME_VALUE(HIP_VERSION_MAJOR *HIP_MAJOR_UNIT + HIP_VERSION_MINOR * HIP_MINOR_UNIT + HIP_VERSION_PATCH,
           HIP_VERSION);
SAME_LAYOUT(HipProperties, hipDeviceProp_tR0600);
SAME_FIELD(HipProperties, hipDeviceProp_tR0600, name);
SAME_FIELD(HipProperties, hipDeviceProp_tR0600, maxGridSize);
SAME_FIELD(HipProperties, hipDeviceProp_tR0600, multiProcessorCount);
SAME_FIELD(HipProperties, hipDeviceProp_tR0600, gcnArchName);
SAME_FIELD(HipProperties, hipDeviceProp_tR0600, asicRevision);
SAME_LAYOUT(HipLaunchAttribute, hipLaunchAttribute);
SAME_FIELD(HipLaunchAttribute, hipLaunchAttribute, value);
SAME_LAYOUT(HipLaunchConfig, HIP_LAUNCH_CONFIG);
SAME_FIELD(HipLaunchConfig, HIP_LAUNCH_CONFIG, blockDimX);
SAME_FIELD(HipLaunchConfig, HIP_LAUNCH_CONFIG, sharedMemBytes);
SAME_VALUE(offsetof(HipLaunchConfig, hStream), offsetof(HIP_LAUNCH_CONFIG, hStream));
SAME_FIELD(HipLaunchConfig, HIP_LAUNCH_CONFIG, numAttrs);
#else
#include <cuda.h>

#include "runtime/cuda_api.h"

CUDA_FUNCTIONS(BOTH)
SAME_VALUE(CUDA_UNIT_COUNT, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME_VALUE(CUDA_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME_VALUE(CUDA_CAPABILITY_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME_VALUE(CUDA_OVERLAP_PREVIOUS_KERNEL, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
SAME_VALUE(CUDA_CLUSTER_DIMENSIONS, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
SAME_VALUE(CUDA_MAX_DYNAMIC_LDS, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME_VALUE(CUDA_ARGS_POINTER, CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT);
SAME_VALUE(CUDA_ARGS_SIZE, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT);
SAME_VALUE(CUDA_ARGS_END, CU_LAUNCH_PARAM_END_AS_INT);
SAME_VALUE(CUDA_MAP_OF_BYTES, CU_TENSOR_MAP_DATA_TYPE_UINT8);
SAME_VALUE(CUDA_NOT_INTERLEAVED, CU_TENSOR_MAP_INTERLEAVE_NONE);
SAME_VALUE(CUDA_FILLS_ZEROS, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
SAME_VALUE(CUDA_FETCHES_256_BYTES, CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
SAME_VALUE(CUDA_SWIZZLE_32, CU_TENSOR_MAP_SWIZZLE_32B);
SAME_VALUE(CUDA_SWIZZLE_64, CU_TENSOR_MAP_SWIZZLE_64B);
SAME_VALUE(CUDA_SWIZZLE_128, CU_TENSOR_MAP_SWIZZLE_128B);
SAME_LAYOUT(CudaLaunchAttribute, CUlaunchAttribute);
SAME_FIELD(CudaLaunchAttribute, CUlaunchAttribute, value);
SAME_LAYOUT(CudaLaunchConfig, CUlaunchConfig);
SAME_FIELD(CudaLaunchConfig, CUlaunchConfig, blockDimX);
SAME_FIELD(CudaLaunchConfig, CUlaunchConfig, sharedMemBytes);
SAME_VALUE(offsetof(CudaLaunchConfig, hStream), offsetof(CUlaunchConfig, hStream));
SAME_FIELD(CudaLaunchConfig, CUlaunchConfig, numAttrs);
#endif
