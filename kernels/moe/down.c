// Ends a 16-bit expert layer of few tokens in one launch. A workgroup takes DOWN_ROWS outputs of one token,
// with a wave or more for each of its routes, so the routes meet in LDS and need no pass. Their results are
// rounded and added as combine.c does it.
#include "moe/args.h"
#include "util/pixels.h"
#include "util/scalar.h"

enum {
    ROW_LANES = 16, // which load two cache lines of one row
    LANE_ROWS = DOWN_ROWS * ROW_LANES / WAVE_SIZE,
    STEPS = 3, // in flight; any more would cost a CU some of its workgroups, which hide each other's start
};

INLINE int own_row(int i) { return i * (WAVE_SIZE / ROW_LANES) + lane_id() / ROW_LANES; }

typedef struct {
    const char *x, *weights;
    int rows, pieces;
} Part;

INLINE void multiply_steps(const DownArgs *args, Part part, int first, float *sums) {
    Piece x[STEPS] = {{0}}, weights[STEPS][LANE_ROWS] = {{{0}}};
    UNROLL
    for (int step = 0; step < STEPS; step++) {
        const int piece = first + step * ROW_LANES + lane_id() % ROW_LANES;
        const uint32_t offset = (uint32_t)piece * PIECE_BYTES;
        buffer_load(&x[step], buffer_at(part.x), offset, piece < part.pieces);
        UNROLL
        for (int i = 0; i < LANE_ROWS; i++)
            buffer_stream(&weights[step][i], buffer_at(part.weights),
                          (uint32_t)own_row(i) * (uint32_t)args->weight_stride + offset,
                          piece < part.pieces && own_row(i) < part.rows);
    }
    keep_order();
    UNROLL
    for (int each = 0; each < STEPS * LANE_ROWS; each++) {
        const int step = each / LANE_ROWS, i = each % LANE_ROWS;
        sums[i] = dot_piece(TYPE, weights[step][i], x[step], sums[i]);
    }
}

INLINE float sum_of_row(float own) {
    UNROLL
    for (int level = 0; level < 2; level++)
        own += float_from_bits(from_lane_in_quad(bits_from_float(own), 1 << level));
    UNROLL
    for (int level = 2; level < 4; level++)
        own += float_from_bits(from_lane(bits_from_float(own), (uint32_t)lane_id() ^ 1U << level));
    return own;
}

// What a wave leaves. Only a route's first wave has a weight, and none has if the route is skipped.
typedef struct {
    float sums[DOWN_ROWS], weight;
    int32_t has_weight;
} Partial;

INLINE void multiply_route(const DownArgs *args, int token, int column, int wave, Partial *partial) {
    const Routes *routes = &args->routes;
    const int choice = (int)divide((uint32_t)wave, args->teams),
              team = wave - choice * (int)args->teams.value;
    const float weight =
        args->is_weighted ? load_element(routes->weight_type, routes->weights, token, choice) : 1;
    const int expert = same_in_wave(expert_of(routes, token, choice));
    const int64_t start = (int64_t)team * args->team_pieces * PIECE_BYTES;
    const Part part = {
        args->rows + (token * (int)routes->top_k.value + choice) * args->row_stride + start,
        args->weights + expert * args->expert_stride + column * args->weight_stride + start,
        lesser(args->columns - column, DOWN_ROWS),
        expert == NO_EXPERT ? 0 : lesser(args->pieces - team * args->team_pieces, args->team_pieces)};
    float sums[LANE_ROWS] = {0};
    NO_UNROLL
    for (int first = 0; first < part.pieces; first += STEPS * ROW_LANES)
        multiply_steps(args, part, first, sums);

    const bool has_weight = !team && expert != NO_EXPERT;
    const MatrixView bias = {(char *)args->bias.data + expert * args->bias_stride, 0,
                             args->bias.column_stride};
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++) {
        float sum = sum_of_row(sums[i]);
        if (has_weight && args->bias.data && own_row(i) < part.rows)
            sum += load_element(args->bias_type, bias, 0, column + own_row(i));
        if (lane_id() % ROW_LANES == 0) partial->sums[own_row(i)] = sum;
    }
    if (lane_id()) return;
    partial->weight = weight;
    partial->has_weight = has_weight;
}

// The grid is tokens by runs of outputs.
KERNEL_UP_TO(KERNEL_NAME, MOST_DOWN_WAVES *WAVE_SIZE, DownArgs) {
    SHARED Partial partials[MOST_DOWN_WAVES];
    const int column = group_y() * DOWN_ROWS, teams = (int)args.teams.value, wave = wave_id();
    await_previous_kernel();
    multiply_route(&args, group_x(), column, wave, &partials[wave]);
    lds_barrier(); // every wave has written its own
    if (thread_id() >= lesser(args.columns - column, DOWN_ROWS)) return;
    float total = 0;
    NO_UNROLL
    for (int first = 0; first < (int)args.routes.top_k.value * teams; first += teams) {
        float sum = 0;
        NO_UNROLL
        for (int team = 0; team < teams; team++) sum += partials[first + team].sums[thread_id()];
        if (partials[first].has_weight) total += partials[first].weight * widen(TYPE, narrow(TYPE, sum));
    }
    store_element(TYPE, args.out, group_x(), column + thread_id(), total);
}
