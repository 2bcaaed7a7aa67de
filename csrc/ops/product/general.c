// Chooses among the general kernels, and launches one.
#include <stdlib.h>
#include <string.h>

#include "general/general_args.h"
#include "ops/product/product.h"
#include "ops/tile/tile.h"

enum { DOTS = 1, SMALL_TILE = 64, LARGE_TILE = 128, MAX_PARTIAL_BYTES = 256 << 20 };

// Zero for a name that is none of these.
static int side_named(const char *name) {
    return strcmp(name, "general_128") == 0    ? LARGE_TILE
           : strcmp(name, "general_64") == 0   ? SMALL_TILE
           : strcmp(name, "general_dots") == 0 ? DOTS
                                               : 0;
}

bool is_general_variant(const char *name) { return side_named(name) != 0; }

// A tile keeps places within an image in 32 bits.
static bool has_near_windows(const GeneralProduct *product) {
    double reach[CONV_AXES];
    for (int i = 0; i < CONV_AXES; i++)
        reach[i] = (double)llabs(product->corner[i]) + (double)product->image[i];
    for (const ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++)
        reach[axis->image_axis] += (double)axis->size * (double)llabs(axis->step);
    return reach[DEPTH] <= INT32_MAX && reach[HEIGHT] <= INT32_MAX && reach[WIDTH] <= INT32_MAX;
}

static int largest_side(const GeneralProduct *product) {
    if (!product->data[TERM_B] || !extent_of(product, SUMMED) || product->types[TERM_A] == AS_INT32 ||
        product->types[TERM_B] == AS_INT32 || !has_near_windows(product))
        return DOTS;
    return sum_type(product) == AS_FP32 ? LARGE_TILE : SMALL_TILE;
}

static int64_t count_tiles(const GeneralProduct *product, int side) {
    return extent_of(product, BATCH) * ceil_div(extent_of(product, ROW), side) *
           ceil_div(extent_of(product, COLUMN), side);
}

bool fits_general(const GeneralProduct *product, const Runner *runner) {
    const int64_t grid = runner->queue->device.max_grid;
    return count_tiles(product, SMALL_TILE) <= grid * grid;
}

// Both tiles add in one order, and the dots in another.
static int choose_side(const GeneralProduct *product, const Device *device) {
    enum { LEAST_SIDE = 4, LEAST_OUTPUTS = 128 };
    const int64_t rows = extent_of(product, ROW), columns = extent_of(product, COLUMN);
    const bool has_few_rows = rows < LEAST_SIDE || rows * columns < LEAST_OUTPUTS;
    if (smaller(columns, extent_of(product, SUMMED)) < LEAST_SIDE ||
        (has_few_rows && !device->is_batch_invariant))
        return DOTS;
    const bool fills_large =
        smaller(rows, columns) > SMALL_TILE &&
        count_tiles(product, LARGE_TILE) * ceil_div(extent_of(product, SUMMED), 1024) >= device->units;
    return (int)smaller(fills_large ? LARGE_TILE : SMALL_TILE, largest_side(product));
}

// Whether the tensor's memory follows those axes, and not the others.
static bool follows(const GeneralProduct *product, int term, AxisKind those, AxisKind others) {
    uint64_t least[AXIS_KINDS] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    for (const ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++)
        if (axis->bytes[term] && (uint64_t)llabs(axis->bytes[term]) < least[axis->kind])
            least[axis->kind] = (uint64_t)llabs(axis->bytes[term]);
    return least[those] <= least[others];
}

// Makes every axis of the result a BATCH one, in the order of the tensor that is read or written most.
// Returns that.
static int line_up_outputs(GeneralProduct *product) {
    const int term = extent_of(product, SUMMED) <= 1                        ? TERM_OUT
                     : extent_of(product, COLUMN) > extent_of(product, ROW) ? TERM_B
                                                                            : TERM_A;
    for (ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++)
        if (axis->kind != SUMMED) axis->kind = BATCH;
    sort_axes(product, term);
    return term;
}

// Enough for a few workgroups on each CU. Where memory follows K, a dot's splits also make its loads wide.
static int64_t choose_splits(const GeneralProduct *product, int side, bool follows_k, const Device *device) {
    enum { CU_TILES = 2, CU_DOTS = 2048, TILE_K = 256, DOT_K = 32, NEIGHBOURS = 32, MOST = 1024 };
    const int64_t k = extent_of(product, SUMMED), tasks = count_tiles(product, side);
    if (side != DOTS) return smaller(smaller((int64_t)CU_TILES * device->units / tasks, k / TILE_K), MOST);
    const int64_t wanted =
        larger((int64_t)CU_DOTS * device->units / tasks, follows_k && k >= 512 ? NEIGHBOURS : 1);
    return smaller(smaller(wanted, k / (follows_k ? DOT_K / 2 : DOT_K)), MOST);
}

static void describe_axes(const GeneralProduct *product, GeneralArgs *args) {
    for (int term = 0; term < TERMS; term++) {
        args->data[term] = product->data[term];
        args->types[term] = product->types[term];
    }
    args->alpha = product->alpha;
    args->beta = product->beta;
    args->activation = product->activation;
    memcpy(args->image, product->image, sizeof args->image);
    memcpy(args->corner, product->corner, sizeof args->corner);
    args->corner_bytes = product->corner_bytes;
    int count = 0;
    for (AxisKind kind = BATCH; kind < AXIS_KINDS; kind++) {
        for (const ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++) {
            if (axis->kind != kind || !axis->size) continue;
            GeneralAxis *to = &args->axes[count++];
            *to = (GeneralAxis){divisor_of(axis->size), axis->image_axis, axis->step, {0}};
            memcpy(to->bytes, axis->bytes, sizeof to->bytes);
        }
        args->counts[kind] = (int32_t)extent_of(product, kind);
        args->first_axis[kind + 1] = count;
    }
}

static bool launch(const GeneralProduct *product, int side, GeneralArgs *args, const Runner *runner) {
    const Scalar type = sum_type(product);
    const int64_t grid = runner->queue->device.max_grid, tasks = count_tiles(product, side) * args->splits;
    Text kernel = {""};
    append(&kernel, "general_%s_", type == AS_FP64 ? "fp64" : type == AS_INT32 ? "int32" : "fp32");
    if (side == DOTS)
        append(&kernel, "dots");
    else
        append(&kernel, "%s%d", side == LARGE_TILE && product->has_windows ? "window_" : "", side);
    const int64_t height = side == DOTS ? 1 : ceil_div(tasks, grid);
    describe_axes(product, args);
    args->tasks = (int32_t)tasks;
    args->workgroups =
        (int32_t)(side == DOTS ? smaller(ceil_div(tasks, GENERAL_THREADS), grid) : ceil_div(tasks, height));
    const Launch pass = {
        .kernel = kernel.chars,
        .grid = {(unsigned)args->workgroups, (unsigned)height},
        .threads = GENERAL_THREADS,
        .tile = {side == DOTS ? 0 : side, side == DOTS ? 0 : side, side == DOTS ? 0 : GENERAL_STEP},
        .splits = args->splits,
        .args = args,
        .args_bytes = sizeof *args};
    return queue_launch(runner->queue, &pass, runner->error);
}

static void note_general(const Runner *runner, int side, int splits) {
    if (!runner->text) return;
    Text words = {"variant general_"};
    if (side == DOTS)
        append(&words, "dots");
    else
        append(&words, "%d", side);
    if (splits > 1) append(&words, ", K in %d splits", splits);
    note_choice(runner, words.chars);
}

// NOLINTNEXTLINE(misc-no-recursion): the pass that adds splits has fewer of its own
bool run_general(GeneralProduct *product, Runner runner) {
    const Device *device = &runner.queue->device;
    const char *name = runner.wishes.variant;
    const int side = *name ? side_named(name) : choose_side(product, device), most = largest_side(product);
    if (!side || side > most)
        return FAIL(runner.error, VALUE_ERROR,
                    "variant is '%.64s', but for these operands on %s must be one of %s", name,
                    device->target->name,
                    strstr(GENERAL_VARIANTS, most == DOTS         ? "general_dots"
                                             : most == SMALL_TILE ? "general_64"
                                                                  : ""));
    const int64_t k = extent_of(product, SUMMED), outputs = product_outputs(product);
    if (!outputs) return true;

    GeneralArgs args = {.along_rows = {follows(product, TERM_A, ROW, SUMMED),
                                       follows(product, TERM_B, COLUMN, SUMMED),
                                       follows(product, TERM_OUT, ROW, COLUMN)}};
    if (side == DOTS) args.along_rows[TERM_A] = follows(product, line_up_outputs(product), BATCH, SUMMED);
    const int64_t asked = runner.wishes.splits
                              ? runner.wishes.splits
                              : choose_splits(product, side, !args.along_rows[TERM_A], device);
    const int64_t in_grid =
        side == DOTS ? asked : (int64_t)device->max_grid * device->max_grid / count_tiles(product, side);
    const int64_t splits = larger(
        smaller(smaller(asked, in_grid), MAX_PARTIAL_BYTES / scalar_bytes(sum_type(product)) / outputs), 1);
    args.split_k = (int32_t)round_up(ceil_div(larger(k, 1), splits), side == DOTS ? 1 : GENERAL_STEP);
    args.splits = (int32_t)ceil_div(larger(k, 1), args.split_k);
    note_general(&runner, side, args.splits);

    GeneralProduct finish;
    if (args.splits > 1) args.split_bytes = defer_epilogue(product, args.splits, &runner, &finish);
    if (!runner.needed && !launch(product, side, &args, &runner)) return false;
    return args.splits == 1 || run_product(&finish, for_pass(runner));
}
