// The plan and the launches of a grouped GEMM.
#include "ops/moe/experts.h"

#include <math.h>

#include "ops/sm90/cost.h"

enum { FAR = BUFFER_REACH / 2 };

static int seam_of(const ExpertGemms *gemms) { return gate_seam(&gemms->gemm, gemms->activation); }

// As if every tile that is cut at a seam were two whole ones.
static int64_t tiled_columns(const ExpertGemms *gemms, int width, int seam) {
    const int64_t columns = output_columns(gemms);
    if (!seam) return columns;
    int tiles = (int)(columns / SCALE_BLOCK) * (SCALE_BLOCK / width + 1);
    while (column_at_seams(tiles, width, seam) < columns) tiles++;
    return (int64_t)tiles * width;
}

static ScaledProblem problem_of(const ExpertGemms *gemms) {
    return (ScaledProblem){
        .gemm = gemms->gemm,
        .is_grouped = true,
        .needs_gather = gemms->gemm.b.codes.batch_stride % PIECE_BYTES ||
                        !reaches_gates(&gemms->gemm, gemms->activation) || seam_of(gemms) % SHUFFLE_ROWS,
        .cuts_shuffle_groups = gemms->activation.row_shift || gemms->activation.up_rows % SHUFFLE_ROWS};
}

bool can_gather(const ScaledGemm *gemm, int64_t tokens) {
    const ScaledProblem problem = {.gemm = *gemm};
    return has_loadable_codes(&problem, &problem.gemm.a) && gemm->a.codes.row_stride <= FAR / tokens;
}

bool has_native_experts(const ExpertGemms *gemms, const Device *device) {
    const ScaledProblem problem = problem_of(gemms);
    return has_native_variant(&problem, device);
}

// Experts' counts of rows are ragged, which makes a tall tile worse than it looks for even ones. No winner in
// AMD's tables has over 128 rows, nor on CDNA, where it promotes or dequantises, over 64.
static int most_rows_of(const ScaledGemm *gemm, double mean_rows, const Device *device) {
    const Family family = device->target->family;
    if (family == HOPPER) return 0;
    const bool is_light =
        !is_quantized(gemm->b.format) || gemm->a.scaling == MX_SCALED || gemm->a.format == INT8;
    return (int)fmin(fmax(2 * mean_rows - 1, 32),
                     is_light || (family != CDNA3 && family != CDNA4) ? 128 : 64);
}

// 16-bit weights can stream and still give the tile engine's bits.
static void consider_streaming(ScaledProblem problem, TileProblem typical, const Device *device,
                               ExpertsPlan *plan) {
    if (is_quantized(problem.gemm.b.format) || plan->variant->kind != TILED) return;
    Device unconstrained = *device;
    unconstrained.is_batch_invariant = false;
    problem.must_stream = true;
    TilePlan any;
    Error unused;
    const ScaledVariant *streamed =
        choose_scaled_variant(&problem, typical, &unconstrained, NULL, &any, &unused);
    if (streamed->kind != STREAMED) return;
    plan->tiles = best_in_same_order(typical, device, plan->tiles, &streamed->tile);
    if (plan->tiles.in_order) plan->variant = streamed;
}

bool plan_experts(const ExpertGemms *gemms, bool is_sorted, const Device *device, const char *variant,
                  ExpertsPlan *plan, Error *error) {
    const ScaledGemm *gemm = &gemms->gemm;
    const int64_t rows = larger(gemm->tokens, 1), busy = is_sorted ? smaller(rows, gemms->experts) : rows;
    const double mean = (double)rows / (double)busy;
    const TileProblem typical = {busy, is_sorted ? (int64_t)(mean + sqrt(mean)) : 1, larger(gemm->rows, 1),
                                 gemm->k};
    ScaledProblem problem = problem_of(gemms);
    problem.splits = 1;
    problem.most_rows = most_rows_of(gemm, mean, device);
    plan->variant = choose_scaled_variant(&problem, typical, device, variant, &plan->tiles, error);
    if (!plan->variant) return false;
    if (plan->tiles.splits > 1)
        return FAIL(error, VALUE_ERROR, "variant is '%.64s', but a grouped GEMM does not split K", variant);
    plan->tiles.splits = 1;
    plan->tiles = plan_tiles(typical, device, plan->tiles);
    if (device->is_batch_invariant && !variant) consider_streaming(problem, typical, device, plan);
    const TileShape *shape = plan->tiles.shape;
    if (shape->persistent && !seam_of(gemms)) plan->tiles.run = tile_run(typical, shape, device);
    return true;
}

void describe_experts(Text *text, const ExpertsPlan *plan) {
    append(text, "variant %s", plan->tiles.variant->name);
    if (plan->tiles.shape->name) append(text, "_%s", plan->tiles.shape->name);
}

bool launch_experts(const ExpertGemms *gemms, Groups groups, const ExpertsPlan *plan, const Queue *queue,
                    Error *error) {
    const Operand a = gemms->gemm.a;
    TileArgs args = {.a = a, .groups = groups, .given_a = a};
    TileLaunch launch = scaled_launch(&gemms->gemm, gemms->activation, plan->variant, plan->tiles,
                                      queue->device.target, &args);
    launch.out.scale_batch_stride = gemms->row_scale_stride;
    launch.out.bias_batch_stride = gemms->bias_stride;
    launch.counter = gemms->counter;
    const int width = (int)tile_columns(&launch), seam = seam_of(gemms);
    args.groups.seam = seam % width ? seam : 0;
    const int64_t rows = tile_rows(&launch), columns = tiled_columns(gemms, width, args.groups.seam),
                  grid = queue->device.max_grid;
    const int64_t of_experts = groups.rows / rows + groups.count;
    args.groups.has_slot_for_each_row = !groups.ends.view.data || (groups.order && groups.rows < of_experts &&
                                                                   !plan->tiles.shape->persistent);
    const int64_t slots = args.groups.has_slot_for_each_row ? groups.rows : of_experts;
    const int64_t launch_columns = smaller(larger(columns, 1), grid * width);
    const int64_t launch_slots = grid / ceil_div(launch_columns, width);
    for (int64_t column = 0; column < columns; column += launch_columns)
        for (int64_t slot = 0; slot < slots; slot += launch_slots) {
            args.groups.first_slot = (int32_t)slot;
            args.groups.first_column = (int32_t)column;
            launch.first_column = column;
            launch.problem = (TileProblem){1, smaller(slots - slot, launch_slots) * rows,
                                           smaller(columns - column, launch_columns), gemms->gemm.k};
            if (!launch_tiles(&launch, queue, error)) return false;
        }
    return true;
}

int32_t workgroups_for(int64_t count, const Queue *queue) {
    return (int32_t)smaller(count, queue->device.max_grid);
}

bool launch_pass(const char *kernel, int32_t workgroups, int threads, void *args, size_t args_bytes,
                 const Queue *queue, Error *error) {
    const Launch launch = {.kernel = kernel,
                           .grid = {(unsigned)workgroups, 1},
                           .threads = (unsigned)threads,
                           .args = args,
                           .args_bytes = args_bytes};
    return queue_launch(queue, &launch, error);
}
