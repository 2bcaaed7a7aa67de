// Any product, a square tile at a time. An element's place is the sum of its row's and of its k's, so a
// workgroup tabulates those: the rows once, and K in each step.
#include "general/multiply.h"

enum {
    LOADS = TILE * GENERAL_STEP / GENERAL_THREADS, // of each operand
    STRIP_ROWS = 32,
};

// What a row, a column or a k adds to the place of an operand's element.
typedef struct {
    int64_t bytes;
    int32_t at[CONV_AXES + 1]; // the last is only for the tile's edges, and K's
} Entry;

typedef union {
    struct {
        Panel panels[2];
        Entry rows[2][TILE], k[2][GENERAL_STEP];
    } step;
    struct {
        Sum sums[STRIP_ROWS][TILE + 1];
        int64_t bytes[TERMS - TERM_OUT][2][TILE];
    } out;
} Lds;

typedef struct {
    int batch, split, first[2], first_k, end_k;
} Task;

// Tiles go down a few rows and then across, so that those in progress together share operands in the L2.
INLINE Task task_at(const GeneralArgs *args, uint32_t index) {
    enum { RASTER_TILES = 8 };
    const uint32_t down = ((uint32_t)args->counts[ROW] + TILE - 1) / TILE,
                   across = ((uint32_t)args->counts[COLUMN] + TILE - 1) / TILE;
    const uint32_t layer = index / (down * across), place = index - layer * down * across;
    const uint32_t top = place / (RASTER_TILES * across) * RASTER_TILES, within = place - top * across;
    const uint32_t height = (uint32_t)lesser((int)(down - top), RASTER_TILES);
    const int batch = (int)(layer / (uint32_t)args->splits), split = (int)layer - batch * args->splits;
    const int first_k = split * args->split_k;
    const Task task = {batch,
                       split,
                       {(int)(top + within % height) * TILE, (int)(within / height) * TILE},
                       first_k,
                       first_k + lesser(args->counts[SUMMED] - first_k, args->split_k)};
    return task;
}

// The first threads have a row each, and the next as many a column.
INLINE int own_side(void) { return thread_id() / TILE; }

INLINE Place own_place(const GeneralArgs *args, Task task, bool *exists) {
    const Place origin = {{0}, {0}};
    const int index = (own_side() ? task.first[1] : task.first[0]) + thread_id() % TILE;
    *exists = index < (own_side() ? args->counts[COLUMN] : args->counts[ROW]);
    // The batch goes with A's rows, but B has its own share.
    Place place = moved(own_side() ? origin : corner_of(args), args, BATCH, task.batch);
    UNROLL
    for (int term = TERM_OUT; term < TERMS; term++) place.bytes[term] = own_side() ? 0 : place.bytes[term];
    return own_side() ? moved(place, args, COLUMN, index) : moved(place, args, ROW, index);
}

INLINE Entry entry_of(Place place, int side, bool exists) {
    const Entry entry = {side ? place.bytes[TERM_B] : place.bytes[TERM_A],
                         {(int32_t)place.at[0], (int32_t)place.at[1], (int32_t)place.at[2], !exists}};
    return entry;
}

INLINE void tabulate_k(const GeneralArgs *args, Task task, int first, Lds *lds) {
    if (thread_id() >= GENERAL_STEP) return;
    const Place origin = {{0}, {0}}, place = moved(origin, args, SUMMED, first + thread_id());
    UNROLL
    for (int side = 0; side < 2; side++)
        lds->step.k[side][thread_id()] = entry_of(place, side, thread_id() < task.end_k - first);
}

// A thread's ith element of a step. Neighbouring lanes follow memory.
typedef struct {
    int row, k;
} Element;

INLINE Element element_at(const GeneralArgs *args, int side, int i) {
    const int index = i * GENERAL_THREADS + thread_id();
    const Element by_rows = {index % TILE, index / TILE}, by_k = {index / GENERAL_STEP, index % GENERAL_STEP};
    return args->along_rows[side] ? by_rows : by_k;
}

typedef struct {
    Bits bits[LOADS];
    uint32_t exists; // a bit for each
} Fetched;

// An element that does not exist loads the tensor's first.
INLINE Fetched fetch_step(const GeneralArgs *args, int side, const Lds *lds) {
    Fetched fetched = {{0}, 0};
    int64_t offsets[LOADS];
    UNROLL
    for (int i = 0; i < LOADS; i++) {
        const Element element = element_at(args, side, i);
        const Entry *row = &lds->step.rows[side][element.row], *k = &lds->step.k[side][element.k];
        bool exists = !(row->at[CONV_AXES] | k->at[CONV_AXES]);
        UNROLL
        for (int j = 0; j < CONV_AXES * WINDOWS * (side == TERM_A); j++)
            exists &= (uint32_t)row->at[j] + (uint32_t)k->at[j] < (uint32_t)args->image[j];
        offsets[i] = (row->bytes + k->bytes) & -(int64_t)exists;
        fetched.exists |= (uint32_t)exists << i;
    }
    load_all(fetched.bits, args->data[side], offsets, LOADS, args->types[side]);
    return fetched;
}

// `type` is a constant where that is fp32.
INLINE void write_as(Scalar type, const GeneralArgs *args, int side, const Fetched *fetched, Lds *lds) {
    UNROLL
    for (int i = 0; i < LOADS; i++) {
        const Element element = element_at(args, side, i);
        const Sum value = value_of(type, fetched->exists >> i & 1 ? fetched->bits[i] : 0);
        lds->step.panels[side].rows[element.row][element.k / PIECE_REALS].of[element.k % PIECE_REALS] =
            SUMS == IN_INT32 ? (Real)(int32_t)value : (Real)value;
    }
}

INLINE void write_step(const GeneralArgs *args, int side, const Fetched *fetched, Lds *lds) {
    if (SUMS == IN_FP32 && args->types[side] != AS_FP32)
        write_as(args->types[side], args, side, fetched, lds);
    else
        write_as(SUMS == IN_INT32 ? INT8 : AS_FP32, args, side, fetched, lds);
}

// Registers hold the next step while this one is multiplied.
INLINE void multiply_k(Sum *sums, const GeneralArgs *args, Task task, Lds *lds) {
    bool exists = false;
    if (own_side() < 2) {
        const Place place = own_place(args, task, &exists);
        lds->step.rows[own_side()][thread_id() % TILE] = entry_of(place, own_side(), exists);
    }
    tabulate_k(args, task, task.first_k, lds);
    lds_barrier(); // the tables are written
    Fetched a = fetch_step(args, TERM_A, lds), b = fetch_step(args, TERM_B, lds);
    NO_UNROLL
    for (int first = task.first_k; first < task.end_k; first += GENERAL_STEP) {
        lds_barrier(); // every wave has read the panels, and K's table
        write_step(args, TERM_A, &a, lds);
        write_step(args, TERM_B, &b, lds);
        tabulate_k(args, task, first + GENERAL_STEP, lds);
        lds_barrier(); // and has written its share of both
        a = fetch_step(args, TERM_A, lds);
        b = fetch_step(args, TERM_B, lds);
        keep_order();
        multiply_step(sums, &lds->step.panels[TERM_A], &lds->step.panels[TERM_B]);
    }
}

INLINE void store_strip(const GeneralArgs *args, Task task, int top, const Lds *lds) {
    NO_UNROLL
    for (int index = thread_id(); index < STRIP_ROWS * TILE; index += GENERAL_THREADS) {
        const int row = args->along_rows[TERM_OUT] ? index % STRIP_ROWS : index / TILE,
                  column = args->along_rows[TERM_OUT] ? index / STRIP_ROWS : index % TILE;
        if (top + row >= args->counts[ROW] - task.first[0] || column >= args->counts[COLUMN] - task.first[1])
            continue;
        int64_t offsets[TERMS] = {0};
        UNROLL
        for (int term = TERM_OUT; term < TERMS; term++)
            offsets[term] =
                lds->out.bytes[term - TERM_OUT][0][top + row] + lds->out.bytes[term - TERM_OUT][1][column];
        offsets[TERM_OUT] += task.split * args->split_bytes;
        store_result(args, offsets, lds->out.sums[row][column]);
    }
}

// The sums cross LDS, so that lanes can follow the output's memory.
INLINE void store_tile(const Sum *sums, const GeneralArgs *args, Task task, Lds *lds) {
    lds_barrier(); // every wave has done with the steps
    bool exists = false;
    if (own_side() < 2) {
        const Place place = own_place(args, task, &exists);
        UNROLL
        for (int term = TERM_OUT; term < TERMS; term++)
            lds->out.bytes[term - TERM_OUT][own_side()][thread_id() % TILE] = place.bytes[term];
    }
    NO_UNROLL
    for (int top = 0; top < lesser(args->counts[ROW] - task.first[0], TILE); top += STRIP_ROWS) {
        UNROLL
        for (int i = 0; i < OWN_SUMS; i++)
            if (sum_row(i) / STRIP_ROWS * STRIP_ROWS == top)
                lds->out.sums[sum_row(i) % STRIP_ROWS][sum_column(i)] = sums[i];
        lds_barrier(); // the strip is written
        store_strip(args, task, top, lds);
        lds_barrier(); // and read
    }
}

KERNEL_SHARING_CU(KERNEL_NAME, GENERAL_THREADS, TILE > 64 ? 1 : 2, GeneralArgs) {
    SHARED Lds lds;
    const Task task = task_at(&args, (uint32_t)(group_y() * args.workgroups + group_x()));
    if (task.batch >= args.counts[BATCH]) return;
    Sum sums[OWN_SUMS] = {0};
    await_previous_kernel();
    multiply_k(sums, &args, task, &lds);
    store_tile(sums, READ_AFRESH(args), task, &lds);
}
