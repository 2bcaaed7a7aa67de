// A counting sort with no atomics, so that a route's row is the same in every run. A workgroup takes an
// expert, reads all the routes to count those that come before its own, and reads them again to place these.
#include "moe/args.h"
#include "tile/grouped.h"

enum { TEAM = 16, TEAMS = SORT_THREADS / TEAM, IN_FLIGHT = 4 };

typedef struct {
    int earlier, own; // routes to experts before this one, and to it
} Counts;

typedef struct {
    Counts of_thread[SORT_THREADS], of_team[TEAMS];
} Lds;

INLINE void load_experts(const SortArgs *args, int first, int *experts) {
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) {
        const int index = first + i * SORT_THREADS;
        const Route route = route_of(&args->routes, lesser(index, args->count - 1));
        const int expert = expert_of(&args->routes, route.token, route.choice);
        experts[i] = index < args->count ? expert : (int)NO_EXPERT;
    }
}

INLINE Counts count_routes(const SortArgs *args, int expert) {
    Counts counts = {0, 0};
    NO_UNROLL
    for (int first = thread_id(); first < args->count; first += IN_FLIGHT * SORT_THREADS) {
        int experts[IN_FLIGHT];
        load_experts(args, first, experts);
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            counts.earlier += experts[i] != NO_EXPERT && experts[i] < expert;
            counts.own += experts[i] == expert;
        }
    }
    return counts;
}

// All that is earlier, and the expert's own routes in the first `own_count`.
INLINE Counts add_counts(const Counts *counts, int count, int own_count) {
    Counts sum = {0, 0};
    UNROLL
    for (int i = 0; i < count; i++) {
        sum.earlier += counts[i].earlier;
        sum.own += i < own_count ? counts[i].own : 0;
    }
    return sum;
}

INLINE int first_row_of_thread(Counts counts, Lds *lds) {
    const int team = thread_id() / TEAM, member = thread_id() % TEAM;
    lds->of_thread[thread_id()] = counts;
    lds_barrier(); // every thread has counted
    Counts in_team = add_counts(lds->of_thread + team * TEAM, TEAM, member);
    const int before = in_team.own;
    in_team.own += counts.own;
    if (member == TEAM - 1) lds->of_team[team] = in_team;
    lds_barrier(); // and so has every team
    const Counts of_teams = add_counts(lds->of_team, TEAMS, team);
    return of_teams.earlier + of_teams.own + before;
}

// Returns the row after the thread's last.
INLINE int place_routes(const SortArgs *args, int expert, int row, int end) {
    NO_UNROLL
    for (int first = thread_id(); row < end && first < args->count; first += IN_FLIGHT * SORT_THREADS) {
        int experts[IN_FLIGHT];
        load_experts(args, first, experts);
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (experts[i] != expert) continue;
            args->order[row] = first + i * SORT_THREADS;
            args->rows[first + i * SORT_THREADS] = row++;
        }
    }
    return row;
}

KERNEL(KERNEL_NAME, SORT_THREADS, SortArgs) {
    SHARED Lds lds;
    await_previous_kernel();
    if (group_x() == 0 && thread_id() == 0) *args.counter = 0;
    NO_UNROLL
    for (int expert = group_x(); expert < args.routes.experts; expert += args.workgroups) {
        const Counts counts = count_routes(&args, expert);
        const int first = first_row_of_thread(counts, &lds),
                  end = place_routes(&args, expert, first, first + counts.own);
        if (thread_id() == SORT_THREADS - 1) args.ends[expert] = end;
    }
}
