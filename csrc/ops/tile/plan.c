// Chooses a variant's tile and its splits of K, by the cost that tile/cost.c expects of each.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ops/sm90/cost.h"

static const TileShape shapes[] = {
#define TILE(family, rows, columns, waves_m, waves_n, waves_k, step_bytes, stages, persistent, sets)         \
    {#rows "x" #columns, sets,   family,    rows, columns, (waves_m) * (waves_n) * (waves_k), waves_k,       \
     step_bytes,         stages, persistent},
#include "tile/tiles.def"
#undef TILE
};
static const TileShape *const shapes_end = shapes + sizeof shapes / sizeof *shapes;

static bool is_in_set(const TileShape *shape, Family family, const TileVariant *variant) {
    return shape->family == family && has_word(shape->sets, variant->tiles);
}

// Whose tiles the variant is built with. buildlib/tables.py follows the same rules.
static Family family_for(const TileVariant *variant, const Device *device) {
    const Target *target = device->target;
    if (after_prefix(variant->tiles, "fp8")) return target->fp8 != NO_FP8 ? target->family : NO_FAMILY;
    if (after_prefix(variant->tiles, "mx")) return target->has_mx ? target->family : NO_FAMILY;
    if (!target->borrows) return target->family;
    for (const TileShape *shape = shapes; shape < shapes_end; shape++)
        if (is_in_set(shape, target->family, variant)) return target->family;
    return target->borrows;
}

const TileShape *smallest_tile(const TileVariant *variant, const Device *device) {
    const Family family = family_for(variant, device);
    for (const TileShape *shape = shapes; shape < shapes_end; shape++)
        if (is_in_set(shape, family, variant)) return shape;
    return NULL;
}

const TileShape *next_tile(const TileVariant *variant, const TileShape *shape) {
    for (const TileShape *next = shape + 1; next < shapes_end; next++)
        if (is_in_set(next, shape->family, variant)) return next;
    return NULL;
}

static bool parse_splits(const char *suffix, int *splits) {
    *splits = 0;
    if (!*suffix) return true;
    const char *digits = after_prefix(suffix, "_split");
    if (!digits || *digits < '1' || *digits > '9') return false;
    char *end = NULL;
    const long count = strtol(digits, &end, 10);
    *splits = (int)smaller(count, MAX_SPLITS);
    return !*end && count <= MAX_SPLITS;
}

bool parse_tile_variant(const char *name, const TileVariant *variant, const Device *device, TilePlan *plan) {
    const Family family = family_for(variant, device);
    const char *tile = after_prefix(after_prefix(name, variant->name), "_");
    for (const TileShape *shape = shapes; shape < shapes_end; shape++) {
        const char *suffix = after_prefix(tile, shape->name);
        int splits = 0;
        if (!suffix || !is_in_set(shape, family, variant) || !parse_splits(suffix, &splits)) continue;
        plan->variant = variant;
        plan->shape = shape;
        if (splits) plan->splits = splits;
        return true;
    }
    return false;
}

void list_tile_variants(Text *names, const TileVariant *variant, const Device *device) {
    const Family family = family_for(variant, device);
    for (const TileShape *shape = shapes; shape < shapes_end; shape++)
        if (is_in_set(shape, family, variant))
            append(names, "%s%s_%s", *names->chars ? ", " : "", variant->name, shape->name);
}

// As near to `splits` as leaves none empty, and lets both the product and its reduction fit one grid.
static TilePlan with_splits(TileProblem problem, const Device *device, TilePlan plan, int64_t splits) {
    const int64_t unit = plan.variant->split_unit *
                         (plan.variant->streams ? 1 : ceil_div(step_k_of(plan), plan.variant->step_k));
    const int64_t units = larger(ceil_div(problem.k, unit), 1);
    if (ceil_div(output_count(problem), PASS_THREADS) > device->max_grid) splits = 1;
    plan.split_k =
        (int)(ceil_div(units, smaller(splits, larger(device->max_grid / problem.groups, 1))) * unit);
    plan.splits = (int)ceil_div(units * unit, plan.split_k);
    return plan;
}

// For a plan that has its shape.
static TilePlan cheapest_splits(TileProblem problem, const Device *device, TilePlan plan) {
    const TileShape *shape = plan.shape;
    // K is split only up to a few workgroups a CU, which also bounds the partial sums' memory.
    const bool fills_unit = shape->rows * shape->columns > LARGEST_TILE_SIDE * LARGEST_TILE_SIDE / 2;
    const int64_t slots = (shape->persistent || plan.variant->streams ? 4L : 2L - fills_unit) * device->units;
    const int64_t room = larger(smaller(slots / tile_count(problem, shape), MAX_SPLITS), 1);
    TilePlan best = {0};
    for (int64_t splits = plan.splits ? plan.splits : room; splits >= larger(plan.splits, 1);
         splits = shape->persistent ? splits * 3 / 4 : splits * 7 / 8) {
        TilePlan tried = with_splits(problem, device, plan, splits);
        tried.cycles = (shape->persistent ? persistent_cycles : estimated_cycles)(problem, device, tried);
        if (!best.shape || tried.cycles < best.cycles) best = tried;
    }
    return best;
}

// Among the tiles that add in the order of `like`, unless that is null.
static TilePlan cheapest_tile(TileProblem problem, const Device *device, TilePlan plan,
                              const TileShape *like) {
    const Family family = family_for(plan.variant, device);
    TilePlan best = {0};
    for (plan.shape = shapes; plan.shape < shapes_end; plan.shape++) {
        if (!is_in_set(plan.shape, family, plan.variant) ||
            (like && !adds_in_same_order(plan.variant, plan.shape, like)))
            continue;
        const TilePlan tried = cheapest_splits(problem, device, plan);
        if (!best.shape || !is_better(problem, best, tried)) best = tried;
    }
    return best;
}

static TilePlan cheapest_plan(TileProblem problem, const Device *device, TilePlan plan) {
    if (plan.shape) return cheapest_splits(problem, device, plan);
    if (!device->is_batch_invariant) return cheapest_tile(problem, device, plan, NULL);
    const TilePlan any = {.variant = plan.variant, .splits = 1};
    return cheapest_tile(problem, device, plan, cheapest_tile(invariant_reference, device, any, NULL).shape);
}

// The search takes as long as the rest of an eager call, so each thread remembers its latest answers.
TilePlan plan_tiles(TileProblem problem, const Device *device, TilePlan plan) {
    if (device->is_batch_invariant && !plan.splits) plan.splits = 1;
    if (plan.shape && plan.splits) return with_splits(problem, device, plan, plan.splits);
    const int64_t question[] = {problem.groups,           problem.rows,
                                problem.columns,          problem.k,
                                (intptr_t)device->target, device->units,
                                device->max_grid,         (intptr_t)plan.variant,
                                (intptr_t)plan.shape,     plan.splits,
                                plan.has_mx_rows,         plan.most_rows,
                                plan.token_work,          device->is_batch_invariant};
    enum { WORDS = sizeof question / sizeof *question, SLOT_BITS = 9 };
    static _Thread_local struct {
        int64_t question[WORDS];
        TilePlan answer;
    } known[1 << SLOT_BITS];

    uint64_t hash = 0;
    for (int i = 0; i < WORDS; i++) hash = (hash + (uint64_t)question[i]) * 0x9E3779B97F4A7C15U;
    const uint64_t slot = hash >> (64 - SLOT_BITS);
    if (memcmp(known[slot].question, question, sizeof question) != 0) {
        memcpy(known[slot].question, question, sizeof question);
        known[slot].answer = cheapest_plan(problem, device, plan);
    }
    return known[slot].answer;
}

// By how many rows a tile is too tall or too low. Each streaming tile of tokens loads the weights again, and
// the model knows nothing of the cache that must hold them meanwhile.
static int64_t misfit_of(TileProblem problem, TilePlan plan) {
    const int most_tiles_down = problem.groups > 1 ? 4 : 16, rows = plan.shape->rows;
    // The model prices both alike, but a lone token's own tile dequantises with less arithmetic.
    if (problem.rows == 1 && rows == 8 && plan.variant->work != MULTIPLIES) return rows - 1;
    const int64_t least_rows = plan.variant->streams ? ceil_div(problem.rows, most_tiles_down) : 0;
    return larger(least_rows - rows, plan.most_rows ? larger(rows - plan.most_rows, 0) : 0);
}

bool is_better(TileProblem problem, TilePlan plan, TilePlan other) {
    if (plan.shape->persistent && other.variant->streams) return persistent_beats_streaming(problem, plan);
    const int64_t misfit = misfit_of(problem, plan), others = misfit_of(problem, other);
    return misfit == others ? plan.cycles <= other.cycles : misfit < others;
}

int64_t partial_sums_bytes(TileProblem problem, TilePlan plan) {
    return leaves_partial_sums(plan) ? plan.splits * output_count(problem) * (int64_t)sizeof(float) : 0;
}

void describe_tiles(Text *text, TileProblem problem, TilePlan plan) {
    append(text, "variant %s", plan.variant->name);
    if (plan.shape->name) append(text, "_%s", plan.shape->name);
    if (plan.splits > 1) append(text, "_split%d", plan.splits);
    append(text, ", %" PRId64 " %s of %d waves", tile_count(problem, plan.shape) * plan.splits,
           plan.shape->persistent ? "tiles for persistent workgroups" : "workgroups", group_waves(plan));
}
