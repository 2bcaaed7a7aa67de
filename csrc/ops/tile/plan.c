// Chooses a variant's tile and its splits of K, by the cost that tile/cost.c expects of each.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ops/sm90/cost.h"

static const TileShape shapes[] = {
#define TILE(family, rows, columns, waves_m, waves_n, stages, persistent, sets)                              \
    {#rows "x" #columns, sets, family, rows, columns, (waves_m) * (waves_n), stages, persistent},
#include "tile/tiles.def"
#undef TILE
};
static const TileShape *const shapes_end = shapes + sizeof shapes / sizeof *shapes;

enum { MAX_SPLITS = 32 };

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
        *plan = (TilePlan){.variant = variant, .shape = shape, .splits = splits};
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
    const int64_t unit = plan.variant->split_unit, units = larger(ceil_div(problem.k, unit), 1);
    if (ceil_div(output_count(problem), PASS_THREADS) > device->max_grid) splits = 1;
    plan.split_k =
        (int)(ceil_div(units, smaller(splits, larger(device->max_grid / problem.groups, 1))) * unit);
    plan.splits = (int)ceil_div(units * unit, plan.split_k);
    return plan;
}

static TilePlan cheapest_plan(TileProblem problem, const Device *device, TilePlan plan) {
    const Family family = family_for(plan.variant, device);
    TilePlan best = plan;
    double least = INFINITY;
    for (const TileShape *shape = shapes; shape < shapes_end; shape++) {
        if (plan.shape ? shape != plan.shape : !is_in_set(shape, family, plan.variant)) continue;
        // K is split only up to a few workgroups a CU, which also bounds the partial sums' memory.
        const int64_t slots = (shape->persistent ? 4L : 2L) * device->units;
        const int64_t room = larger(smaller(slots / tile_count(problem, shape), MAX_SPLITS), 1);
        for (int64_t splits = plan.splits ? plan.splits : room; splits >= larger(plan.splits, 1);
             splits = splits * 3 / 4) {
            const TilePlan tried = with_splits(
                problem, device,
                (TilePlan){.variant = plan.variant, .shape = shape, .has_mx_rows = plan.has_mx_rows}, splits);
            const double cycles =
                (shape->persistent ? persistent_cycles : estimated_cycles)(problem, device, tried);
            if (cycles >= least) continue;
            best = tried;
            least = cycles;
        }
    }
    return best;
}

// The search takes as long as the rest of an eager call, so each thread remembers its latest answers.
TilePlan plan_tiles(TileProblem problem, const Device *device, TilePlan plan) {
    if (plan.shape && plan.splits) return with_splits(problem, device, plan, plan.splits);
    const int64_t question[] = {
        problem.groups,           problem.rows,  problem.columns,  problem.k,
        (intptr_t)device->target, device->units, device->max_grid, (intptr_t)plan.variant,
        (intptr_t)plan.shape,     plan.splits,   plan.has_mx_rows};
    enum { WORDS = sizeof question / sizeof *question, SLOT_BITS = 8 };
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
