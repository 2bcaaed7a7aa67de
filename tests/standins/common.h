// What the two stand-ins for libamdhip64 share. In both, device memory is host memory and a launch has ended
// when it returns.
#pragma once

#include <stdbool.h>

#include "runtime/hip_api.h"

#define DECLARE(result, name, parameters) result name parameters; // NOLINT(bugprone-macro-parentheses)
HIP_FUNCTIONS(DECLARE)
HIP_LATER_FUNCTIONS(DECLARE)

extern _Thread_local unsigned standin_cluster; // of the launch in progress

enum {
    HIP_INVALID_VALUE = 1,
    HIP_INVALID_DEVICE = 101,
    HIP_INVALID_IMAGE = 200,
    HIP_NOT_FOUND = 500,
    HIP_LAUNCH_FAILED = 719
};

// Keeps a failure for hipGetLastError and its text for hipGetErrorString, and returns it.
HipStatus standin_fail(HipStatus status, const char *text);

// Whether `function` is the one that a test has asked to fail, by setting STANDIN_FAIL to its name.
bool standin_must_fail(const char *function);

// An environment variable as a number. Read at each use, so that a test can change it.
int standin_setting(const char *name, int otherwise);

// Finds the argument buffer in hipModuleLaunchKernel's `extra`.
bool standin_arguments(void **params, void **extra, const void **args, size_t *bytes);
