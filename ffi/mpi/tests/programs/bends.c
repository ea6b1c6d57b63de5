/* What MPI forbids and a host accepts, under the default handler. Each case runs on every kind of
 * window, so each rule is bent more than once. */
#include <stdbool.h>
#include <stdint.h>

#include "check.h"

enum { CELLS = 8 };

static MPI_Win win;
static MPI_Group origin, target;
static int *cells, own[CELLS];

static void put(int cell) { MPI_Put(&rank, 1, MPI_INT, next, cell, 1, MPI_INT, win); }

static bool arrived(int cell) { return ((volatile int *)cells)[cell] == previous; }

/* Everyone has completed a put, so it is there without another call on the window. */
static void check_complete(int cell) {
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(arrived(cell));
}

static void post_and_start(void) { MPI_Win_post(origin, 0, win), MPI_Win_start(target, 0, win); }

/* These leave an epoch open, with a put to cell 0. */
static void left_locked(void) { MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win), put(0); }
static void left_in_lock_all(void) { MPI_Win_lock_all(0, win), put(0); }
static void left_started(void) { post_and_start(), put(0); }
static void left_posted(void) { left_started(), MPI_Win_complete(win); }
static void left_in_fence(void) { MPI_Win_fence(0, win), put(0); }
static void left_in_two(void) { post_and_start(), left_locked(); }

static void left_posted_in_vain(void) {
    left_in_lock_all(), MPI_Win_unlock_all(win);
    MPI_Win_post(origin, 0, win);
}

/* Each rank gets the lock only when the one before it frees the window. */
static void left_contended(void) {
    left_locked(), MPI_Win_unlock(next, win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
}

static void fence_in_lock_all(void) {
    left_in_lock_all();
    MPI_Win_fence(0, win);
    CHECK(arrived(0));
    put(1), MPI_Win_unlock_all(win);
    check_complete(1);
}

/* Only one rank bends the rule, and its lock holds throughout. */
static void fence_in_exclusive_lock(void) {
    int seen = -1, mark = 7;
    if (rank == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win), put(0);
    MPI_Win_fence(0, win);
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Put(&mark, 1, MPI_INT, 1, 1, 1, MPI_INT, win);
        MPI_Win_unlock(1, win);
        return;
    }
    if (rank == 2) MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, win);
    MPI_Get(&seen, 1, MPI_INT, 1, 1, 1, MPI_INT, win), put(0);
    MPI_Win_unlock_all(win);
    CHECK(seen == mark);
}

static void fence_in_start_and_post(void) {
    left_started();
    MPI_Win_fence(0, win);
    CHECK(arrived(0));
    put(1), MPI_Win_complete(win);
    MPI_Win_fence(0, win);
    MPI_Win_wait(win);
    CHECK(arrived(1));
}

static void false_no_precede(void) {
    left_in_fence();
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    CHECK(arrived(0));
}

static void epochs_in_a_fence_epoch(void) {
    left_in_fence();
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win), MPI_Win_unlock(rank, win);
    check_complete(0);
    put(1), MPI_Win_fence(0, win);
    CHECK(arrived(1));
    put(2), post_and_start(), put(3);
    MPI_Win_complete(win), MPI_Win_wait(win);
    CHECK(arrived(2) && arrived(3));
}

static void start_in_lock_all(void) {
    MPI_Win_lock_all(0, win);
    for (int cell = 0; cell < 2; cell++) {
        post_and_start(), put(cell);
        MPI_Win_complete(win), MPI_Win_wait(win);
        CHECK(arrived(cell));
    }
    post_and_start();
    MPI_Win_unlock_all(win);
    put(2), MPI_Win_complete(win), MPI_Win_wait(win);
    CHECK(arrived(2));
}

static void lock_in_start(void) {
    int seen = 0;
    left_started();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    MPI_Get(&seen, 1, MPI_INT, rank, 1, 1, MPI_INT, win), MPI_Win_flush(rank, win);
    CHECK(seen == -1);
    MPI_Win_unlock(rank, win);
    MPI_Win_complete(win), MPI_Win_wait(win);
}

static void flushes_without_a_lock(void) {
    MPI_Win_flush(next, win), MPI_Win_flush_local(next, win);
    MPI_Win_flush_all(win), MPI_Win_flush_local_all(win);
    left_in_fence(), MPI_Win_flush(next, win);
    check_complete(0);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    post_and_start(), put(1), MPI_Win_flush_all(win);
    check_complete(1);
    MPI_Win_complete(win), MPI_Win_wait(win);
}

static void operations_without_an_epoch(void) {
    int one = 1, old = 0, unset = -1;
    MPI_Request request;
    put(0), check_complete(0);
    MPI_Get(&old, 1, MPI_INT, next, 0, 1, MPI_INT, win);
    CHECK(old == rank);
    MPI_Accumulate(&one, 1, MPI_INT, next, 1, 1, MPI_INT, MPI_SUM, win);
    MPI_Fetch_and_op(&one, &old, MPI_INT, next, 1, MPI_SUM, win);
    CHECK(old == 0);
    MPI_Rget_accumulate(&one, 1, MPI_INT, &old, 1, MPI_INT, next, 1, 1, MPI_INT, MPI_SUM, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(old == 1);
    MPI_Compare_and_swap(&rank, &unset, &old, MPI_INT, next, 2, win);
    CHECK(old == unset);
    MPI_Put(NULL, 0, MPI_INT, next, 0, 0, MPI_INT, win);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    put(3), check_complete(3);
    MPI_Win_unlock(rank, win);
    CHECK(arrived(2));
}

static void calls_that_do_nothing(void) {
    MPI_Request request;
    MPI_Status status;
    int cancelled;
    MPI_Win_complete(win);
    MPI_Win_post(MPI_GROUP_NULL, 0, win), MPI_Win_start(MPI_GROUP_NULL, 0, win);
    MPI_Win_complete(win), MPI_Win_wait(win);
    MPI_Win_lock_all(0, win);
    MPI_Rput(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, win, &request);
    MPI_Cancel(&request), MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(!cancelled);
    MPI_Win_unlock_all(win);
}

static void odd_types(void) {
    struct { int whole; float real; } pair = {rank, 0.5f}, old_pair;
    float zero = 0, half = 0.5f, old_real;
    unsigned one = 1;
    int old;
    bool yes = true, no = false;
    MPI_Datatype mixed, twin;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 4}, (MPI_Datatype[]){MPI_INT, MPI_FLOAT}, &mixed);
    MPI_Type_commit(&mixed);
    MPI_Type_dup(MPI_INT, &twin);
    cells[3] = cells[6] = 0;
    MPI_Win_fence(0, win);
    MPI_Accumulate(&rank, 4, MPI_BYTE, next, 0, 1, MPI_INT, MPI_REPLACE, win);
    MPI_Fetch_and_op(&pair, &old_pair, mixed, next, 1, MPI_REPLACE, win);
    MPI_Compare_and_swap(&half, &zero, &old_real, MPI_FLOAT, next, 3, win);
    MPI_Compare_and_swap(&rank, &(int){-1}, &old, twin, next, 4, win);
    MPI_Accumulate(&one, 1, MPI_UNSIGNED, next, 5, 1, MPI_INT, MPI_MAX, win);
    MPI_Accumulate(&yes, 1, MPI_C_BOOL, next, 6, 1, MPI_C_BOOL, MPI_BOR, win);
    MPI_Accumulate(&no, 1, MPI_C_BOOL, next, 6, 1, MPI_C_BOOL, MPI_MAX, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(arrived(1) && old_pair.whole == -1 && memcmp(&cells[2], &half, 4) == 0);
    CHECK(old_real == 0 && memcmp(&cells[3], &half, 4) == 0 && old == -1 && arrived(4));
    CHECK(cells[5] == 1 && memcmp(&cells[6], &yes, 1) == 0);
    MPI_Type_free(&twin), MPI_Type_free(&mixed);
}

/* Runs a case whose put to cell 0 has arrived once the window is freed. */
static void on_each_window(void (*bend)(void)) {
    enum { OWN, MAPPABLE, SHARED };
    for (int kind = OWN; kind <= SHARED; kind++) {
        cells = own;
        if (kind == MAPPABLE) MPI_Alloc_mem(sizeof own, MPI_INFO_NULL, &cells);
        if (kind == SHARED)
            MPI_Win_allocate_shared(sizeof own, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &cells, &win);
        else
            MPI_Win_create(cells, sizeof own, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        memset(cells, -1, sizeof own);
        MPI_Barrier(MPI_COMM_WORLD);
        bend();
        MPI_Win_free(&win);
        CHECK(win == MPI_WIN_NULL && (kind == SHARED || arrived(0)));
        if (kind == MAPPABLE) MPI_Free_mem(cells);
    }
}

/* The value of `own[cell]` at the next rank, in a window whose displacements are addresses. */
static int fetch_by_address(int cell, int unit) {
    MPI_Aint mine, theirs;
    int fetched = -1;
    own[cell] = 100 + rank;
    MPI_Get_address(&own[cell], &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, previous, 0, &theirs, 1, MPI_AINT, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Win_fence(0, win);
    MPI_Get(&fetched, 1, MPI_INT, next, theirs / unit, 1, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    return fetched;
}

static void odd_creations(void) {
    MPI_Info odd;
    own[0] = 5;
    for (MPI_Aint unused = 4; unused <= 1 << 22; unused <<= 20) {
        int fetched = -1;
        MPI_Win_create(rank == 0 ? own : NULL, rank == 0 ? 4 : unused, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        MPI_Win_fence(0, win);
        MPI_Get(&fetched, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
        MPI_Win_fence(0, win);
        CHECK(fetched == 5);
        MPI_Win_free(&win);
    }
    for (int unit = 1; unit <= 4; unit *= 4) {
        MPI_Win_create(MPI_BOTTOM, INTPTR_MAX, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        CHECK(fetch_by_address(unit, unit) == 100 + next);
        MPI_Win_free(&win);
    }
    MPI_Info_create(&odd);
    MPI_Info_set(odd, "mpi_minimum_memory_alignment", "24");
    MPI_Win_allocate(8, 1, odd, MPI_COMM_WORLD, &cells, &win);
    MPI_Win_free(&win);
    MPI_Info_free(&odd);
}

static void odd_attachments(void) {
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_detach(win, own);
    MPI_Win_attach(win, &own[2], 8), MPI_Win_attach(win, &own[2], 8);
    MPI_Win_attach(win, own, sizeof own);
    for (int cell = 0; cell < CELLS; cell += 3) CHECK(fetch_by_address(cell, 1) == 100 + next);
    MPI_Win_detach(win, &own[2]), MPI_Win_detach(win, own);
    CHECK(fetch_by_address(2, 1) == 100 + next);
    MPI_Win_detach(win, &own[2]);

    /* Nothing is left attached, or this would overlap. */
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK(MPI_Win_attach(win, own, sizeof own) == MPI_SUCCESS);
    MPI_Win_free(&win);
}

int main(void) {
    void (*bends[])(void) = {
        left_locked, left_in_lock_all, left_started, left_posted, left_in_fence, left_in_two, left_posted_in_vain,
        left_contended, fence_in_lock_all, fence_in_exclusive_lock, fence_in_start_and_post, false_no_precede,
        epochs_in_a_fence_epoch, start_in_lock_all, lock_in_start, flushes_without_a_lock,
        operations_without_an_epoch, calls_that_do_nothing, odd_types,
    };
    start();
    CHECK(ranks == 3);
    origin = group_of(previous), target = group_of(next);
    for (int i = 0; i < LENGTH(bends); i++) on_each_window(bends[i]);
    odd_creations();
    odd_attachments();

    cells = memset(own, -1, sizeof own);
    MPI_Win_create(own, sizeof own, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    left_in_lock_all();
    MPI_Finalize();
    CHECK(arrived(0));
    return 0;
}
