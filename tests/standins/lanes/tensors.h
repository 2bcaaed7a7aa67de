// What the scheduler tells the model of gfx1250's tensor copies and clusters.
#pragma once

// `place` is the workgroup's in a cluster of `size`. They run one after another, from the last.
void tensors_start_group(unsigned place, unsigned size);
void tensors_end_group(void);
