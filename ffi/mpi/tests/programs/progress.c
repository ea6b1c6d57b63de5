/* Neither the host nor the shim starves the other, and threads share a window. Each case hangs
 * or miscounts if that is not so. */
#include <pthread.h>

#include "check.h"

enum { LARGE = 4 << 20, THREADS = 3, ROUNDS = 50 };

static MPI_Win win;
static long cells[2];
static const long one = 1;

static long fetch(int target, int cell, MPI_Op op) {
    long before;
    MPI_Fetch_and_op(&one, &before, MPI_LONG, target, cell, op, win);
    MPI_Win_flush(target, win);
    return before;
}

static void target_is_in_the_hosts_barrier(void) {
    if (rank == 0) {
        long total = -1;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        for (int i = 0; i < ROUNDS; i++) CHECK(fetch(1, 0, MPI_SUM) == i);
        MPI_Get(&total, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
        MPI_Win_unlock(1, win);
        CHECK(total == ROUNDS);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void fence(void) { MPI_Win_fence(MPI_MODE_NOSUCCEED, win); }

static long read_by_flush(void) { return fetch(0, 0, MPI_NO_OP); }

static long read_by_request(void) {
    long value;
    MPI_Request request;
    MPI_Rget_accumulate(NULL, 0, MPI_LONG, &value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_NO_OP, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return value;
}

/* None of these reads has to wait for long. */
static void poll_a_counter(long (*read)(void)) {
    static long awaited;
    awaited++;
    MPI_Win_lock_all(0, win);
    if (rank == 1) fetch(0, 0, MPI_SUM);
    while (read() < awaited) {}
    MPI_Win_unlock_all(win);
}

static void poll_by_flush(void) { poll_a_counter(read_by_flush); }
static void poll_by_request(void) { poll_a_counter(read_by_request); }

/* Rank 1's send ends only if rank 0's host moves while rank 0 is in `meet`. */
static void message_crosses(void (*meet)(void)) {
    char *buffer = calloc(LARGE, 1);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Irecv(buffer, LARGE, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1) MPI_Ssend(buffer, LARGE, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    meet();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    free(buffer);
}

/* Each thread uses the common window, and a window and datatypes of its own. */
static void *work(void *comm) {
    long *own;
    MPI_Win own_win;
    MPI_Win_allocate(sizeof *own, sizeof *own, MPI_INFO_NULL, *(MPI_Comm *)comm, &own, &own_win);
    *own = 0;
    MPI_Win_fence(0, own_win);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Datatype type;
        MPI_Request request;
        MPI_Type_contiguous(1, MPI_LONG, &type);
        MPI_Type_commit(&type);
        MPI_Raccumulate(&one, 1, type, next, 1, 1, type, MPI_SUM, win, &request);
        MPI_Accumulate(&one, 1, type, next, 0, 1, type, MPI_SUM, own_win);
        MPI_Type_free(&type);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        fetch(next, 1, MPI_SUM);
    }
    MPI_Win_fence(0, own_win);
    CHECK(*own == ROUNDS);
    MPI_Win_free(&own_win);
    return NULL;
}

static void threads(void) {
    pthread_t workers[THREADS];
    MPI_Comm comms[THREADS];
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&workers[i], NULL, work, &comms[i]) == 0);
    for (int i = 0; i < THREADS; i++) pthread_join(workers[i], NULL);
    settle(win);
    CHECK(cells[1] == 2 * THREADS * ROUNDS);
    MPI_Win_unlock_all(win);
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&comms[i]);
}

int main(void) {
    start();
    MPI_Win_create(cells, sizeof cells, sizeof *cells, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    target_is_in_the_hosts_barrier();
    message_crosses(fence);
    message_crosses(poll_by_flush);
    message_crosses(poll_by_request);
    threads();
    MPI_Win_free(&win);
    return MPI_Finalize();
}
