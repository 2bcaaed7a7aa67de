// The host's side of the tile engine, for any operation: which tile, how many splits, and the launches.
#pragma once

#include "core/integers.h"
#include "ops/queue.h"
#include "tile/pass_args.h"
#include "tile/sm90/args.h"

// Bounds on tiles.def, for sizing a launch before its tile is chosen. A streaming kernel's tile, which may be
// smaller, is chosen first. Persistent tiles have fewer rows too, but their runtime allows a grid far wider
// than `max_grid`. Kernels count K in 32 bits.
enum { SMALLEST_TILE_SIDE = 64, LARGEST_TILE_SIDE = 256, MAX_TILED_K = 1 << 29, MAX_SPLITS = 32 };

// A row of kernels/tile/tiles.def; or, with no name, the one shape of some other kernel.
typedef struct {
    const char *name, *sets;
    Family family;
    int rows, columns, waves, k_waves, step_bytes, stages, persistent;
} TileShape;

// One launch of a batch of `groups` products, with at most `max_grid` groups, and as many of the smallest
// tiles in each.
typedef struct {
    int64_t groups, rows, columns, k;
} TileProblem;

// What a main loop does, as far as its cost goes.
typedef enum { MULTIPLIES, DEQUANTIZES_WEIGHTS, DEQUANTIZES_AND_PROMOTES, MULTIPLIES_FP8 } TileWork;

// A row of an operation's variants.def.
typedef struct {
    const char *operation, *name, *tiles;
    bool is_typed;  // it is built for bf16 and for fp16
    int step_k;     // elements in 128 bytes of what is multiplied
    int split_unit; // elements of K that no split cuts
    int cluster;    // workgroups that start together, one above the other
    TileWork work;
    int weight_bits, product_bits; // the second is of the wider operand that the matrix unit takes
    bool promotes, streams;
} TileVariant;

static inline bool dequantizes(const TileVariant *variant) {
    return variant->work == DEQUANTIZES_WEIGHTS || variant->work == DEQUANTIZES_AND_PROMOTES;
}

// On 16-bit operands.
#define PLAIN_VARIANT(operation, name, tiles, is_typed, split_unit)                                          \
    {operation, #name, tiles, is_typed, STEP_ELEMENTS, split_unit, 1, MULTIPLIES, 16, 16, false, false}

// What a kernel that dequantises its weights must first do to its tokens.
typedef enum { TAKES_TOKENS, SPLITS_TOKENS, DEQUANTIZES_TOKENS } TokenWork;

// A null shape, or no splits, leaves that to plan_tiles().
typedef struct {
    const TileVariant *variant;
    const TileShape *shape;
    int splits, split_k;
    int most_rows;    // of a tile, where the variant has one so low; zero for any
    int run;          // see Schedule; zero stands for one
    bool has_mx_rows; // that a producer could dequantise, in place of a pass
    bool in_order;    // see Schedule
    TokenWork token_work;
    double cycles; // that plan_tiles() expects, if it had a choice
} TilePlan;

// Elements of K in one iteration of the main loop.
static inline int step_k_of(TilePlan plan) {
    const TileShape *shape = plan.shape;
    if (plan.variant->streams) return shape->k_waves * shape->step_bytes * 8 / plan.variant->weight_bits;
    return plan.variant->step_k * shape->step_bytes / (STEP_PIECES * PIECE_BYTES);
}

static inline int group_waves(TilePlan plan) {
    return plan.shape->waves + (plan.shape->persistent ? PRODUCER_WAVES : 0);
}

// The splits of a persistent tile add each other's sums, and others leave them in memory for a second kernel.
static inline bool splits_in_cluster(TilePlan plan) {
    enum { LARGEST_CLUSTER = 8 };
    return plan.splits > 1 && plan.splits <= LARGEST_CLUSTER && plan.shape->persistent;
}
static inline bool leaves_partial_sums(TilePlan plan) { return plan.splits > 1 && !splits_in_cluster(plan); }

// Whether `name` is one of the variant's on this device, such as uniform_128x64 or uniform_128x64_split4.
bool parse_tile_variant(const char *name, const TileVariant *variant, const Device *device, TilePlan *plan);
void list_tile_variants(Text *names, const TileVariant *variant, const Device *device);

// Null if the device has none.
const TileShape *smallest_tile(const TileVariant *variant, const Device *device);
// Null after the last.
const TileShape *next_tile(const TileVariant *variant, const TileShape *shape);

// A pure function, which completes `plan`.
TilePlan plan_tiles(TileProblem problem, const Device *device, TilePlan plan);
// Of two complete plans for one product. A tie goes to the first. If only one streams, it is the second.
bool is_better(TileProblem problem, TilePlan plan, TilePlan other);

// For a device that is batch invariant, on which plan_tiles() adds no splits of its own. What must not depend
// on the batch is chosen for the reference.
extern const TileProblem invariant_reference;
int invariant_splits(int64_t columns, int64_t k, const Device *device);
bool adds_in_same_order(const TileVariant *variant, const TileShape *shape, const TileShape *other);
// Of a complete plan for K-major 16-bit operands, and those of `streamed` that give its bits, the best.
TilePlan best_in_same_order(TileProblem problem, const Device *device, TilePlan tiled,
                            const TileVariant *streamed);

int64_t partial_sums_bytes(TileProblem problem, TilePlan plan);
void describe_tiles(Text *text, TileProblem problem, TilePlan plan);

Divisor divisor_of(int64_t value);

// Images, lines and pixels, with fewer than 2^31 in all. Axes that continue each other are merged.
typedef struct {
    int64_t size, stride;
} PixelAxis;
PixelView view_of(void *data, const PixelAxis axes[3], int64_t column_stride);

// Merges what it can of more axes than that, outermost first. False if more than three are left.
bool view_of_axes(void *data, const PixelAxis *axes, int count, int64_t column_stride, PixelView *view);

// Whether each eight rows of a column are one aligned run.
bool has_runs_along_rows(const PixelView *view);

typedef struct {
    TileProblem problem; // no larger than the one that was planned
    TilePlan plan;
    ElementType type;
    Output out; // launch_tiles() works out how to store it
    TileArgs
        *args; // the start of the operation's arguments; launch_tiles() fills all but operands and groups
    size_t args_bytes;
    void *partial_sums;
    uint32_t *counter;                // see Schedule
    bool halves_rows, halves_columns; // where two of a tile's make one of the output's
    bool is_grouped;                  // so that a tile may start at any row
    int64_t product_rows; // unless zero, the rows are those of a batch, and no tile spans two products
    int64_t first_column; // of the problem, in `out`
    TmaTensor a, b;       // for a persistent tile
} TileLaunch;

static inline int tile_rows(const TileLaunch *launch) {
    return (launch->plan.shape->rows + launch->halves_rows) >> launch->halves_rows;
}
static inline int tile_columns(const TileLaunch *launch) {
    return launch->plan.shape->columns >> launch->halves_columns;
}

// Sets `along_rows` and `in_pieces`.
Output with_store_order(Output out, TileProblem problem);

bool launch_tiles(const TileLaunch *launch, const Queue *queue, Error *error);

// A 16-bit operand of a kernel that is not scaled. Strides count elements. Such a kernel knows no preshuffled
// order, so those strides stay zero, and item_at() does not serve it.
Operand plain_operand(const void *data, ElementType type, int64_t row_stride, int64_t k_stride,
                      int64_t batch_stride);

// What a pack job reads: `images` of three axes each, whose pixels have `groups` runs of `channels`.
typedef struct {
    void *data;
    PixelAxis images, axes[3];
    int64_t groups, channels, channel_stride;
    Format format;
} PackSource;

// Each run is padded to `padded_channels`, a multiple of 8. A job of all zeros does nothing.
PackJob pack_job(PackSource source, int64_t padded_channels, ElementType type, void *to);
bool launch_pack(PackJob a, PackJob b, const Queue *queue, Error *error);
