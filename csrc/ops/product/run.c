// Picks the way that a product goes, after summing what only one operand has, and cutting it to size.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "general/general_args.h"
#include "ops/product/product.h"
#include "ops/tile/tile.h"
#include "ops/workspace.h"

enum { MAX_GENERAL_INDEX = 1 << 30 };

Wishes wishes_of(const char *variant, int splits) {
    Wishes wishes = {"", splits};
    if (variant) snprintf(wishes.variant, sizeof wishes.variant, "%s", *variant ? variant : " ");
    return wishes;
}

Runner dry_runner(const Queue *queue, Wishes wishes, int64_t *needed, Text *text, Error *error) {
    *needed = 0;
    return (Runner){queue, wishes, (char *)WORKSPACE_ALIGNMENT, 0, needed,
                    text,  error}; // only its alignment counts
}

char *take_workspace(Runner *runner, int64_t bytes) {
    char *start = runner->workspace ? runner->workspace + runner->used : NULL;
    runner->used += round_up(bytes, WORKSPACE_ALIGNMENT);
    if (runner->needed) *runner->needed = larger(*runner->needed, runner->used);
    return start;
}

Runner for_pass(Runner runner) {
    runner.wishes = (Wishes){"", 0};
    runner.text = NULL;
    return runner;
}

void note_choice(const Runner *runner, const char *words) {
    if (!runner->text) return;
    const size_t length = strlen(runner->text->chars);
    append(runner->text, "%s%s", length && runner->text->chars[length - 1] != ' ' ? ", " : "", words);
}

// Otherwise each of the other operand's elements would meet every term of that sum.
// NOLINTBEGIN(misc-no-recursion): a pass is a simpler product, and a part a smaller one
static bool sum_own_axes(GeneralProduct *product, int term, Runner *runner) {
    GeneralProduct pass;
    begin_product(&pass);
    const Scalar type = sum_type(product);
    int64_t bytes = scalar_bytes(type), own = 1;
    for (int i = 0; i < product->count; i++)
        if (product->axes[i].kind == SUMMED && !product->axes[i].bytes[TERM_A + TERM_B - term])
            own *= product->axes[i].size;
    if (own <= 1) return true;

    int kept = 0;
    for (int i = product->count - 1; i >= 0; i--) {
        ProductAxis *axis = &product->axes[i];
        const bool is_own = axis->kind == SUMMED && !axis->bytes[TERM_A + TERM_B - term];
        if (!is_own && !axis->bytes[term]) continue;
        add_axis(&pass,
                 (ProductAxis){.kind = is_own ? SUMMED : ROW,
                               .size = axis->size,
                               .bytes = {[TERM_A] = axis->bytes[term], [TERM_OUT] = is_own ? 0 : bytes}});
        axis->bytes[term] = bytes;
        if (is_own) axis->size = 1;
        bytes *= axis->size;
    }
    for (int i = 0; i < product->count; i++)
        if (product->axes[i].size != 1) product->axes[kept++] = product->axes[i];
    product->count = kept;
    pass.data[TERM_A] = product->data[term];
    pass.types[TERM_A] = product->types[term];
    pass.data[TERM_OUT] = product->data[term] = take_workspace(runner, bytes);
    pass.types[TERM_OUT] = product->types[term] = type;
    note_choice(runner, term == TERM_A ? "a summed first" : "b summed first");
    return run_product(&pass, for_pass(*runner));
}

static bool run_on_cpu(const GeneralProduct *product, const Runner *runner) {
    const char *variant = runner->wishes.variant;
    CpuPlan plan;
    if (!plan_cpu((double)product_outputs(product) * (double)larger(extent_of(product, SUMMED), 1),
                  &runner->queue->device, *variant ? variant : NULL, &plan, runner->error))
        return false;
    Text words = {""};
    if (runner->text) describe_cpu(&words, plan);
    note_choice(runner, words.chars);
    return runner->needed || !product_outputs(product) || cpu_product(product, plan, runner->error);
}

static void advance_along(GeneralProduct *product, const ProductAxis *axis, int64_t steps) {
    product->corner[axis->image_axis] += steps * axis->step;
    for (int term = 0; term < TERMS; term++) {
        if (term == TERM_A && product->has_windows)
            product->corner_bytes += steps * axis->bytes[term];
        else if (product->data[term])
            product->data[term] += steps * axis->bytes[term];
    }
}

// Halves the longest axis of the result until a launch can take the rest. A cut keeps to whole tiles, or else
// pieces, if it can.
static bool run_on_gpu(const GeneralProduct *product, bool takes_engine, Runner runner) {
    GeneralProduct part = *product;
    ProductAxis *longest = NULL;
    for (ProductAxis *axis = part.axes; axis < part.axes + part.count; axis++)
        if (axis->kind != SUMMED && (!longest || axis->size > longest->size)) longest = axis;
    const bool fits = product_outputs(product) <= MAX_GENERAL_INDEX && product->count <= GENERAL_AXES &&
                      (takes_engine ? fits_engine : fits_general)(product, &runner);
    if (fits || !longest) return takes_engine ? run_on_engine(&part, runner) : run_general(&part, runner);

    const ProductAxis whole = *longest;
    const int64_t unit = whole.size > LARGEST_TILE_SIDE ? LARGEST_TILE_SIDE
                         : whole.size > PIECE_ELEMENTS  ? PIECE_ELEMENTS
                                                        : 1;
    const int64_t half = round_up(whole.size / 2, unit);
    for (int64_t first = 0; first < whole.size; first = first ? whole.size : half) {
        part = *product;
        advance_along(&part, &whole, first);
        longest->size = first ? whole.size - half : half;
        if (longest->size == 1)
            memmove(longest, longest + 1, (size_t)(part.axes + --part.count - longest) * sizeof *longest);
        if (!run_on_gpu(&part, takes_engine, runner)) return false;
        runner.text = NULL;
    }
    return true;
}

bool run_product(const GeneralProduct *whole, Runner runner) {
    const Device *device = &runner.queue->device;
    GeneralProduct product = *whole;
    // The larger operand decides the order of K, unless that would tie it to the batch.
    const bool follows_b = device->is_batch_invariant || extent_of(whole, COLUMN) > extent_of(whole, ROW);
    simplify_product(&product, follows_b && product.data[TERM_B] && !product.has_windows);
    if (product.data[TERM_B] && !product.has_windows && product_outputs(&product) &&
        extent_of(&product, SUMMED) &&
        !(sum_own_axes(&product, TERM_A, &runner) && sum_own_axes(&product, TERM_B, &runner)))
        return false;
    if (is_on_cpu(runner.queue)) return run_on_cpu(&product, &runner);

    const int64_t k = extent_of(&product, SUMMED);
    if (k > MAX_GENERAL_INDEX)
        return FAIL(runner.error, VALUE_ERROR,
                    "each result is a sum of %" PRId64 " products, but on a GPU may have 2^30 at most", k);
    const bool takes_engine = suits_engine(&product, &runner);
    if (device->is_batch_invariant && !runner.wishes.splits && !*runner.wishes.variant)
        runner.wishes.splits = takes_engine ? invariant_splits(extent_of(&product, COLUMN), k, device) : 1;
    return run_on_gpu(&product, takes_engine, runner);
}
// NOLINTEND(misc-no-recursion)

static char layout_letter(const GeneralProduct *product, int term) {
    int64_t bytes = 0;
    if (has_one_stride(product, SUMMED, term, &bytes) && bytes <= scalar_bytes(product->types[term]))
        return 'k';
    const bool is_transposed = has_one_stride(product, term == TERM_A ? ROW : COLUMN, term, &bytes) &&
                               bytes == scalar_bytes(product->types[term]);
    if (!is_transposed) return 's';
    return "mn"[term];
}

// An operand's letter is its innermost axis, or s if it is strided otherwise.
Text product_key(const GeneralProduct *whole) {
    GeneralProduct product = *whole;
    simplify_product(&product, false);
    Text key = {""};
    append(&key, "product a=%s/%c b=%s/%c batch=%" PRId64 " m=%" PRId64 " n=%" PRId64 " k=%" PRId64,
           dtype_text(dtype_of_scalar(product.types[TERM_A])).chars, layout_letter(&product, TERM_A),
           dtype_text(dtype_of_scalar(product.types[TERM_B])).chars, layout_letter(&product, TERM_B),
           extent_of(&product, BATCH), extent_of(&product, ROW), extent_of(&product, COLUMN),
           extent_of(&product, SUMMED));
    return key;
}

void describe_product(Text *text, const GeneralProduct *whole) {
    GeneralProduct product = *whole;
    simplify_product(&product, false);
    append(text, "%s by %s", dtype_text(dtype_of_scalar(product.types[TERM_A])).chars,
           dtype_text(dtype_of_scalar(product.types[TERM_B])).chars);
    if (count_axes(&product, BATCH)) append(text, " B=%" PRId64, extent_of(&product, BATCH));
    append(text, " M=%" PRId64 " N=%" PRId64 " K=%" PRId64, extent_of(&product, ROW),
           extent_of(&product, COLUMN), extent_of(&product, SUMMED));
}
