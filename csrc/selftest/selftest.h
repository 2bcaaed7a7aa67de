// One kernel on a GPU against the CPU back end, with no tensor library involved.
#pragma once

#include "selftest/trial.h"

// False if the kernel could not be run. Wrong results are reported in the verdict, and a kernel that the chip
// cannot run has nothing checked. Unless `stress_runs` is zero, the cases fill the chip and run so many
// times.
bool selftest_kernel(Place place, const char *kernel, int stress_runs, Verdict *verdict, Error *error);
