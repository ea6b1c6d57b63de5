/* A source that overlaps its destination gives what memmove would. */
#include "check.h"

enum { COUNT = 1 << 16 };
enum { PUT, GET, REPLACE, SUM, FETCH, KINDS };

static int before[2 * COUNT + 2], expected[LENGTH(before)], fetched[LENGTH(before)];

/* Moves `count` items, each `step` cells apart, within this rank's own part. */
static void shift(int kind, int *cells, MPI_Win win, int from, int to, int count, int step) {
    MPI_Datatype type = MPI_INT;
    int items = count;
    if (step > 1) MPI_Type_vector(count, 1, step, MPI_INT, &type), MPI_Type_commit(&type), items = 1;
    memcpy(expected, before, sizeof before);
    for (int at = 0; at < count * step; at += step)
        expected[to + at] = before[from + at] + (kind == SUM ? before[to + at] : 0);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    memcpy(cells, before, sizeof before);
    if (kind == PUT) MPI_Put(cells + from, items, type, rank, to, items, type, win);
    if (kind == GET) MPI_Get(cells + to, items, type, rank, from, items, type, win);
    if (kind == REPLACE || kind == SUM)
        MPI_Accumulate(cells + from, items, type, rank, to, items, type, kind == SUM ? MPI_SUM : MPI_REPLACE, win);
    if (kind == FETCH)
        MPI_Get_accumulate(NULL, 0, MPI_INT, cells + to, items, type, rank, from, items, type, MPI_NO_OP, win);
    MPI_Win_unlock(rank, win);
    CHECK(memcmp(cells, expected, sizeof expected) == 0);
    if (step > 1) MPI_Type_free(&type);
}

/* The result lies `offset` cells behind the origin, which may be shorter than the target. */
static void fetch_over_origin(int *cells, MPI_Win win, int offset, int sent) {
    memset(cells, -1, sizeof before);
    memcpy(fetched, before, sizeof before);
    MPI_Win_fence(0, win);
    MPI_Get_accumulate(fetched, sent, MPI_INT, fetched + offset, COUNT, MPI_INT, next, 0, COUNT, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int at = 0; at < COUNT; at++) CHECK(fetched[offset + at] == -1 && cells[at] == (at < sent ? before[at] : 0) - 1);
}

int main(void) {
    static int own[LENGTH(before)];
    start();
    for (int at = 0; at < LENGTH(before); at++) before[at] = at + 1;
    for (int is_own = 0; is_own < 2; is_own++) {
        MPI_Win win;
        int *cells = is_own ? own : allocate(sizeof own, sizeof *own, &win);
        if (is_own) MPI_Win_create(own, sizeof own, sizeof *own, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        for (int kind = 0; kind < KINDS; kind++)
            for (int step = 1; step <= 2; step++) {
                int count = step == 1 ? COUNT : 500;
                shift(kind, cells, win, 0, step, count, step), shift(kind, cells, win, step, 0, count, step);
            }
        for (int offset = 0; offset < 2; offset++)
            fetch_over_origin(cells, win, offset, COUNT), fetch_over_origin(cells, win, offset, COUNT / 2);
        MPI_Win_free(&win);
    }
    return MPI_Finalize();
}
