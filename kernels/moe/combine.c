// Adds up each token's routes in the order of its choices, so the same inputs give the same bits.
#include "moe/args.h"
#include "quantize/runs.h"
#include "tile/grouped.h"

enum { IN_FLIGHT = 8, NO_ROW = -1 };

typedef struct {
    int row;
    float weight;
} Term;

INLINE Term term_of(const CombineArgs *args, int token, int choice) {
    const Routes *routes = &args->routes;
    const int top_k = (int)routes->top_k.value, route = token * top_k + choice;
    const Term none = {NO_ROW, 0};
    if (choice >= top_k) return none;
    // A skipped route's are loaded too, so that these need not wait for its id.
    const Term term = {args->rows ? args->rows[route] : route,
                       args->is_weighted ? load_element(routes->weight_type, routes->weights, token, choice)
                                         : 1};
    return expert_of(routes, token, choice) == NO_EXPERT ? none : term;
}

INLINE Octet add_terms(const CombineArgs *args, const Term *terms, int row_pieces, int piece) {
    Octet acc = {{0}};
    NO_UNROLL
    for (int first = 0; first < (int)args->routes.top_k.value; first += IN_FLIGHT) {
        Piece loaded[IN_FLIGHT] = {{0}};
        UNROLL
        for (int j = 0; j < IN_FLIGHT; j++)
            if (terms[first + j].row != NO_ROW)
                loaded[j] = ((const Piece *)args->hidden)[(int64_t)terms[first + j].row * row_pieces + piece];
        UNROLL
        for (int j = 0; j < IN_FLIGHT; j++) {
            const Octet values = args->type == FP16 ? widened(FP16, loaded[j]) : widened(BF16, loaded[j]);
            UNROLL
            for (int i = 0; i < PIECE_ELEMENTS; i++)
                acc.value[i] += terms[first + j].weight * values.value[i];
        }
    }
    return acc;
}

INLINE void store_piece(const CombineArgs *args, int token, int first, Octet acc) {
    if (args->in_pieces) {
        store_octet(args->type, args->out.data, token * args->out.row_stride + first, acc);
        return;
    }
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++)
        if (first + i < args->columns) store_element(args->type, args->out, token, first + i, acc.value[i]);
}

// The grid is tokens by the workgroups that share a token's columns.
KERNEL(KERNEL_NAME, PASS_THREADS, CombineArgs) {
    SHARED Term terms[MAX_TOP_K];
    const int row_pieces = (args.columns + PIECE_ELEMENTS - 1) / PIECE_ELEMENTS;
    await_previous_kernel();
    if (thread_id() < MAX_TOP_K) terms[thread_id()] = term_of(&args, group_x(), thread_id());
    lds_barrier(); // the terms are written
    NO_UNROLL
    for (int piece = group_y() * PASS_THREADS + thread_id(); piece < row_pieces;
         piece += args.workgroups * PASS_THREADS)
        store_piece(&args, group_x(), piece * PIECE_ELEMENTS, add_terms(&args, terms, row_pieces, piece));
}
