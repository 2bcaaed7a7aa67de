// The plan and the launches of conv_backward_weight.
#include <inttypes.h>
#include <stdlib.h>

#include "conv/gradient_args.h"
#include "ops/conv/gradient.h"
#include "ops/sm90/tensors.h"

static const TileVariant variant =
#define VARIANT(name, body, tiles) PLAIN_VARIANT("conv", name, tiles, true, STEP_ELEMENTS);
#include "conv/gradient_variants.def"
#undef VARIANT

    // The weight and the output change places, and so do the axes that are summed and those of the rows.
    static bool run_as_general(const Gradient *gradient, Runner runner) {
    Conv conv = gradient->conv;
    // In elements, until each has its type.
    conv.weight_format = INT8;
    conv.out_type = BF16;
    GeneralProduct product;
    conv_as_product(&conv, &product);
    product.data[TERM_B] = conv.out.data;
    product.data[TERM_OUT] = conv.weight.data;
    product.types[TERM_B] = conv.input_format;
    product.types[TERM_OUT] = gradient->type;
    for (ProductAxis *axis = product.axes; axis < product.axes + product.count; axis++) {
        const int64_t of_weight = axis->bytes[TERM_B];
        axis->bytes[TERM_B] = axis->bytes[TERM_OUT] / element_bytes(BF16) * format_bytes(conv.input_format);
        axis->bytes[TERM_OUT] = of_weight * scalar_bytes(gradient->type);
        if (axis->kind == ROW || axis->kind == SUMMED) axis->kind = axis->kind == ROW ? SUMMED : ROW;
    }
    return run_product(&product, runner);
}

// Taps that are a `period` apart share a plane, in which they lie `step` places apart.
typedef struct {
    int64_t period, step, planes, places;
} TapGrid;

typedef struct {
    TapGrid axes[CONV_AXES];
    int64_t planes, places, halo; // of all axes; the last is the furthest that a tap moves a place
    int64_t slab;                 // places that one launch takes of each
} Grid;

enum { SLABS = PIECE_ELEMENTS, STEP_PLACES = STEP_ELEMENTS / SLABS };

// An odd number of cache lines, so that the rows of a tile do not all fall on one channel of memory.
static int64_t row_bytes_for(int64_t pieces) {
    return (ceil_div(pieces, STEP_PIECES) | 1) * STEP_PIECES * PIECE_BYTES;
}

// False if the grid outgrows the kernels' 32 bits, or is mostly the room between windows.
static bool find_grid(const Conv *conv, const Device *device, Grid *grid) {
    enum { MOST_WASTE = 16, FAIR_BYTES = 256 << 20, LONGEST_SLAB = 1 << 17, FAR = 1 << 30 };
    double places = (double)conv->images;
    *grid = (Grid){.planes = 1, .places = 1};
    for (int axis = WIDTH; axis >= 0; axis--) {
        const ConvAxis along = conv->axes[axis];
        const int64_t common = common_divisor(along.stride, along.dilation), period = along.stride / common,
                      step = along.dilation / common, moved = (along.taps - 1) / period * step;
        grid->axes[axis] = (TapGrid){period, step, smaller(period, along.taps), along.outputs + moved};
        places *= (double)(along.outputs + moved);
        if (places > FAR || along.size > FAR || along.padding > FAR ||
            padded_reach(along, along.outputs + moved) > FAR)
            return false;
        grid->halo += moved * grid->places;
        grid->places *= along.outputs + moved;
        grid->planes *= grid->axes[axis].planes;
    }
    grid->places *= conv->images;
    const double inputs = (double)(conv->groups * conv->channels) * (double)grid->planes,
                 rows = inputs + (double)(conv->groups * conv->filters);
    const int64_t fair =
        larger((int64_t)((double)smaller(FAIR_BYTES, device->reach) / rows / PIECE_BYTES), grid->halo);
    grid->slab = even_part(ceil_div(grid->places, SLABS),
                           round_up(larger(smaller(fair, LONGEST_SLAB), 1), STEP_PLACES), STEP_PLACES);
    grid->slab = round_up(grid->slab, STEP_PLACES);
    return places <= MOST_WASTE * (double)pixel_count(conv) &&
           rows * (double)row_bytes_for(grid->slab + grid->halo) < BUFFER_REACH;
}

// The taps and the channels, with their strides in the result and in the input's slabs.
typedef struct {
    PixelAxis of_result;
    FilterAxis of_slabs;
} ElementAxis;

static int by_result_stride(const void *first, const void *second) {
    const int64_t a = llabs(((const ElementAxis *)first)->of_result.stride),
                  b = llabs(((const ElementAxis *)second)->of_result.stride);
    return (a > b) - (a < b);
}

// False if the result has more axes than a kernel's view.
static bool describe_filters(const Conv *conv, const Grid *grid, GradientArgs *args, PixelView *view) {
    ElementAxis axes[1 + CONV_AXES];
    int64_t place = PIECE_BYTES, plane = row_bytes_for(grid->slab + grid->halo);
    for (int axis = WIDTH; axis >= 0; axis--) {
        const TapGrid along = grid->axes[axis];
        const int64_t taps = conv->axes[axis].taps;
        axes[axis] = (ElementAxis){
            {taps, conv->weight.along[axis]},
            {divisor_of(taps), divisor_of(along.period), (uint32_t)(along.step * place), (uint32_t)plane}};
        place *= along.places;
        plane *= along.planes;
    }
    axes[CONV_AXES] = (ElementAxis){{conv->channels, conv->weight.channel},
                                    {divisor_of(conv->channels), divisor_of(1), (uint32_t)plane, 0}};
    qsort(axes, 1 + CONV_AXES, sizeof *axes, by_result_stride);
    PixelAxis outermost_first[1 + CONV_AXES];
    for (int i = 0; i <= CONV_AXES; i++) {
        args->axes[i] = axes[i].of_slabs;
        outermost_first[CONV_AXES - i] = axes[i].of_result;
    }
    return view_of_axes(conv->weight.data, outermost_first, 1 + CONV_AXES, conv->weight.outer, view);
}

static SlabJob slab_job(const Conv *conv, const Grid *grid, bool is_input, Runner *runner) {
    const ImageView view = is_input ? conv->input : conv->out;
    const int64_t channels = conv->groups * (is_input ? conv->channels : conv->filters),
                  planes = is_input ? grid->planes : 1, pieces = grid->slab + is_input * grid->halo;
    SlabJob job = {.from = view.data,
                   .to = take_workspace(runner, channels * planes * row_bytes_for(pieces)),
                   .image_bytes = 2 * view.outer,
                   .channel_bytes = 2 * view.channel,
                   .images = (int32_t)conv->images,
                   .channels = (int32_t)channels,
                   .pieces = divisor_of(pieces),
                   .planes = divisor_of(planes)};
    int64_t strides = view.outer | channels;
    for (int axis = 0; axis < CONV_AXES; axis++) {
        const ConvAxis along = conv->axes[axis];
        const Divisor places = divisor_of(grid->axes[axis].places);
        // What no window sees is left out, as it may be anything.
        const int64_t seen =
            larger(smaller(along.size, padded_reach(along, along.outputs) - along.padding), 0);
        job.axes[axis] = is_input ? (GridAxis){places,
                                               divisor_of(grid->axes[axis].planes),
                                               (int32_t)seen,
                                               (int32_t)along.stride,
                                               (int32_t)along.dilation,
                                               (int32_t)along.padding,
                                               2 * view.along[axis]}
                                  : (GridAxis){places, divisor_of(1),       (int32_t)along.outputs, 1, 0,
                                               0,      2 * view.along[axis]};
        strides |= view.along[axis];
    }
    const bool has_pieces =
        view.channel == 1 && strides % PIECE_ELEMENTS == 0 && (uintptr_t)view.data % PIECE_BYTES == 0;
    job.near_octets = has_pieces ? NEAR_OCTETS : 0;
    job.threads =
        (int32_t)(round_up(ceil_div(channels, PIECE_ELEMENTS), larger(job.near_octets, 1)) * planes * pieces);
    return job;
}

static bool launch_slabs(SlabArgs *args, const Runner *runner) {
    args->workgroups =
        (int32_t)smaller(ceil_div(larger(args->jobs[0].threads, args->jobs[1].threads), SLAB_THREADS),
                         runner->queue->device.max_grid);
    const Launch launch = {.kernel = "conv_slabs",
                           .grid = {(unsigned)args->workgroups, 2},
                           .threads = SLAB_THREADS,
                           .args = args,
                           .args_bytes = sizeof *args};
    return queue_launch(runner->queue, &launch, runner->error);
}

// Where K takes several launches, each adds to the last one's sums, which wait in fp32.
static Output output_of_part(Output whole, TileProblem size, float *sums, bool is_first, bool is_last) {
    const PixelAxis rows[] = {{1, 0}, {1, 0}, {size.rows, 1}};
    const PixelView waiting = view_of(sums, rows, size.rows);
    Output out = is_last ? whole : (Output){.view = waiting, .type = FP32};
    if (!is_first) out.residual = waiting;
    out.residual_type = FP32;
    return out;
}

static bool run_on_slabs(const Gradient *gradient, const Grid *grid, TileProblem size, TilePlan tiles,
                         Runner runner) {
    const Conv *conv = &gradient->conv;
    const int64_t parts = ceil_div(grid->places, SLABS * grid->slab),
                  outputs = size.groups * size.rows * size.columns;
    SlabArgs slabs = {
        .slab = (int32_t)grid->slab,
        .row_bytes = {(int32_t)row_bytes_for(grid->slab + grid->halo), (int32_t)row_bytes_for(grid->slab)}};
    for (int i = 0; i < 2; i++) slabs.jobs[i] = slab_job(conv, grid, i == 0, &runner);
    float *sums = (float *)take_workspace(&runner, parts > 1 ? outputs * (int64_t)sizeof(float) : 0);
    char *partial_sums = take_workspace(&runner, partial_sums_bytes(size, tiles));
    if (runner.text) describe_tiles(runner.text, size, tiles);
    if (runner.text && parts > 1) append(runner.text, ", in %" PRId64 " parts", parts);
    if (runner.needed) return true;

    GradientArgs args = {
        .tile = {.a = plain_operand(slabs.jobs[0].to, conv->type, 0, 1,
                                    conv->channels * grid->planes * slabs.row_bytes[0] / 2),
                 .b = plain_operand(slabs.jobs[1].to, conv->type, slabs.row_bytes[1] / 2, 1, 0)}};
    Output whole = {.type = (ElementType)gradient->type};
    describe_filters(conv, grid, &args, &whole.view);
    TileLaunch launch = {.problem = size,
                         .plan = tiles,
                         .type = conv->type,
                         .args = &args.tile,
                         .args_bytes = sizeof args,
                         .partial_sums = partial_sums};
    if (tiles.shape->persistent)
        launch.b = rows_for_tma(slabs.jobs[1].to, size.groups * size.columns, 2 * size.k, slabs.row_bytes[1],
                                tiles.shape->columns);
    for (int64_t part = 0; part < parts; part++) {
        slabs.first = (int32_t)(part * SLABS * grid->slab);
        launch.out = output_of_part(whole, size, sums, part == 0, part == parts - 1);
        if (!launch_slabs(&slabs, &runner) || !launch_tiles(&launch, runner.queue, runner.error))
            return false;
    }
    return true;
}

// A group with a lone channel and a lone filter would leave a tile nearly empty.
static bool suits_slabs(const Gradient *gradient, const Device *device, bool is_named, Grid *grid,
                        TileProblem *size) {
    enum { NARROW_GROUP = 4 };
    const Conv *conv = &gradient->conv;
    GradientArgs unused;
    PixelView view;
    if (device->target->platform == CPU || conv->input_format > AS_FP16 || !conv->images ||
        (!is_named && conv->channels * conv->filters <= NARROW_GROUP) || !find_grid(conv, device, grid))
        return false;
    *size = (TileProblem){conv->groups, tap_count(conv) * conv->channels, conv->filters, SLABS * grid->slab};
    return size->groups <= device->max_grid && size->groups * size->rows * size->columns <= INT32_MAX &&
           ceil_div(size->rows, SMALLEST_TILE_SIDE) * ceil_div(size->columns, SMALLEST_TILE_SIDE) <=
               device->max_grid &&
           describe_filters(conv, grid, &unused, &view);
}

bool run_gradient(const Gradient *gradient, Runner runner) {
    const Device *device = &runner.queue->device;
    const char *name = runner.wishes.variant;
    Grid grid;
    TileProblem size;
    if (is_general_variant(name) || !suits_slabs(gradient, device, *name, &grid, &size))
        return run_as_general(gradient, runner);
    TilePlan tiles = {.variant = &variant, .splits = runner.wishes.splits};
    if (*name && !parse_tile_variant(name, &variant, device, &tiles)) {
        Text names = {""};
        list_tile_variants(&names, &variant, device);
        return FAIL(runner.error, VALUE_ERROR,
                    "variant is '%.64s', but on %s must be one of %s, " GENERAL_VARIANTS
                    "; a tile may be followed by _split1 to _split32",
                    name, device->target->name, names.chars);
    }
    Device unconstrained = *device; // a gradient is a sum over the batch
    unconstrained.is_batch_invariant = false;
    return run_on_slabs(gradient, &grid, size, plan_tiles(size, &unconstrained, tiles), runner);
}
