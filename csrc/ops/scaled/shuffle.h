// preshuffle: a weight, and its scales if they are MX, put into groups of rows.
#pragma once

#include "ops/queue.h"
#include "ops/scaled/operand.h"

// Describes the results: the codes, and the scales if `weight` turns out to be MX_SCALED.
bool shuffle_check(GivenOperand *weight, Platform platform, Tensor results[2], Error *error);

// Into contiguous memory that one of those results describes.
bool shuffle_into(const Tensor *from, Format format, const Tensor *to, const Queue *queue, Error *error);
