// Sorts, merges and measures a product's axes.
#include <stdlib.h>
#include <string.h>

#include "ops/product/product.h"

void begin_product(GeneralProduct *product) {
    memset(product, 0, offsetof(GeneralProduct, axes));
    product->alpha = product->beta = 1;
    for (int axis = 0; axis < CONV_AXES; axis++) product->image[axis] = 1;
}

void add_axis(GeneralProduct *product, ProductAxis axis) {
    if (axis.size != 1) product->axes[product->count++] = axis;
}

int count_axes(const GeneralProduct *product, AxisKind kind) {
    int count = 0;
    for (int i = 0; i < product->count; i++) count += product->axes[i].kind == kind;
    return count;
}

// A broadcast axis goes outermost.
static uint64_t distance_in(const ProductAxis *axis, int term) {
    return (uint64_t)llabs(axis->bytes[term]) - 1;
}

// Stable, so that ties leave the order of a sum as it was. So does a term of NO_LABEL.
static void sort_by(GeneralProduct *product, int of_result, int of_summed) {
    for (int sorted = 1; sorted < product->count; sorted++) {
        const ProductAxis axis = product->axes[sorted];
        const int term = axis.kind == SUMMED ? of_summed : of_result;
        int at = sorted;
        for (; at > 0; at--) {
            const ProductAxis *before = &product->axes[at - 1];
            if (before->kind < axis.kind ||
                (before->kind == axis.kind &&
                 (term == NO_LABEL || distance_in(before, term) <= distance_in(&axis, term))))
                break;
            product->axes[at] = *before;
        }
        product->axes[at] = axis;
    }
}

void sort_axes(GeneralProduct *product, int term) { sort_by(product, term, NO_LABEL); }

static bool continues(const ProductAxis *inner, const ProductAxis *outer) {
    bool does = inner->kind == outer->kind && !inner->step && !outer->step;
    for (int term = 0; term < TERMS; term++) does &= outer->bytes[term] == inner->bytes[term] * inner->size;
    return does;
}

void simplify_product(GeneralProduct *product, bool follows_b) {
    for (ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++)
        if (axis->kind == BATCH)
            axis->kind = !axis->bytes[TERM_B] ? ROW : !axis->bytes[TERM_A] ? COLUMN : BATCH;
    sort_by(product, TERM_OUT, follows_b ? TERM_B : TERM_A);
    int kept = 0;
    for (int i = 0; i < product->count; i++) {
        if (kept && continues(&product->axes[kept - 1], &product->axes[i]))
            product->axes[kept - 1].size *= product->axes[i].size;
        else
            product->axes[kept++] = product->axes[i];
    }
    product->count = kept;
}

bool has_one_stride(const GeneralProduct *product, AxisKind kind, int term, int64_t *bytes) {
    int64_t inner = 1;
    *bytes = 0;
    for (const ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++) {
        if (axis->kind != kind) continue;
        if (inner == 1) *bytes = axis->bytes[term];
        if (axis->bytes[term] != *bytes * inner) return false;
        inner *= axis->size;
    }
    return true;
}

int64_t defer_epilogue(GeneralProduct *product, int64_t splits, Runner *runner, GeneralProduct *finish) {
    const Scalar type = sum_type(product);
    begin_product(finish);
    finish->alpha = product->alpha;
    finish->beta = product->beta;
    finish->activation = product->activation;
    product->alpha = 1;
    product->activation = NO_ACTIVATION;
    for (int term = TERM_OUT; term < TERMS; term++) {
        finish->data[term] = product->data[term];
        finish->types[term] = product->types[term];
        product->data[term] = NULL;
    }
    // The columns come first, as a GEMM's output likes them.
    static const AxisKind order[] = {COLUMN, ROW, BATCH};
    int64_t bytes = scalar_bytes(type);
    for (int each = 0; each < SUMMED * product->count; each++) {
        ProductAxis *axis = &product->axes[each % product->count];
        if (axis->kind != order[each / product->count]) continue;
        ProductAxis read = *axis;
        read.kind = ROW;
        read.step = read.bytes[TERM_B] = 0;
        read.bytes[TERM_A] = bytes;
        add_axis(finish, read);
        for (int term = TERM_OUT; term < TERMS; term++) axis->bytes[term] = term == TERM_OUT ? bytes : 0;
        bytes *= axis->size;
    }
    add_axis(finish, (ProductAxis){.kind = SUMMED, .size = splits, .bytes = {[TERM_A] = bytes}});
    finish->data[TERM_A] = product->data[TERM_OUT] = take_workspace(runner, splits * bytes);
    finish->types[TERM_A] = product->types[TERM_OUT] = type;
    return bytes;
}
