/* What ranks of one host count on: locks exclude at once, and no call that only starts or tests an
 * operation waits for another rank, or gives its core away once for each request. */
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

static MPI_Win win;
static _Thread_local long yields;

int sched_yield(void) {
    yields++;
    return syscall(SYS_sched_yield);
}

/* With one core the ranks are crowded on any machine. */
long sysconf(int name) {
    extern long __sysconf(int);
    return name == _SC_NPROCESSORS_ONLN ? 1 : __sysconf(name);
}

/* The epochs have no operations, and the counter lies in another window. */
static void lock_as_mutex(MPI_Win mutex) {
    enum { ROUNDS = 20 };
    MPI_Win board;
    MPI_Aint size;
    int unit;
    volatile int *counter;
    MPI_Win_allocate_shared(rank == 0 ? 4 : 0, 4, MPI_INFO_NULL, MPI_COMM_WORLD, (void *)&counter, &board);
    MPI_Win_shared_query(board, 0, &size, &unit, (void *)&counter);
    if (rank == 0) *counter = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, mutex);
        int before = *counter;
        usleep(200);
        *counter = before + 1;
        MPI_Win_unlock(0, mutex);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(*counter == ROUNDS * ranks);

    /* A shared lock, of one rank or of all, waits until a half-done update is whole. */
    if (rank == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, mutex);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) usleep(50000), *counter = -1;
    if (rank == 1) MPI_Win_lock_all(0, mutex);
    if (rank == 2) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, mutex);
    CHECK(*counter == -1);
    if (rank == 1) MPI_Win_unlock_all(mutex);
    else MPI_Win_unlock(0, mutex);
    MPI_Win_free(&board), MPI_Win_free(&mutex);
}

static void locks_exclude(void) {
    static int own;
    MPI_Win_create(&own, 4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &win), lock_as_mutex(win);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win), lock_as_mutex(win);
    allocate(4, 4, &win), lock_as_mutex(win);
}

/* That of rank 1, which rank 0 stops and resumes. */
static pid_t victim;

static void stop(void) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", victim);
    kill(victim, SIGSTOP);
    while (state != 'T') {
        usleep(100);
        FILE *stat = fopen(path, "r");
        CHECK(stat && fscanf(stat, "%*d (%*[^)]) %c", &state) == 1);
        fclose(stat);
    }
}

/* Rank 1 is mostly stopped inside an accumulate of its own, so a call that waited for it would hang. */
static void accumulates_never_block(void) {
    enum { MANY = 4096, ROUNDS = 10, COUNTER = MANY, DONE };
    static long ones[MANY], one = 1;
    long fetched[2];
    volatile long *cells = allocate((DONE + 1) * sizeof(long), sizeof(long), &win);
    MPI_Win_lock_all(0, win);
    while (rank == 1 && !cells[DONE]) {
        MPI_Accumulate(ones, MANY, MPI_LONG, 1, 0, MANY, MPI_LONG, MPI_SUM, win);
        MPI_Win_flush(1, win);
    }
    for (int i = 0; rank == 0 && i < ROUNDS; i++) {
        MPI_Accumulate(&one, 1, MPI_LONG, 1, COUNTER, 1, MPI_LONG, MPI_SUM, win), MPI_Win_flush(1, win);
        usleep(1000), stop();
        MPI_Accumulate(&one, 1, MPI_LONG, 1, COUNTER, 1, MPI_LONG, MPI_SUM, win);
        MPI_Fetch_and_op(&one, &fetched[0], MPI_LONG, 1, COUNTER, MPI_SUM, win);
        MPI_Compare_and_swap(&one, &(long){-1}, &fetched[1], MPI_LONG, 1, COUNTER, win);
        kill(victim, SIGCONT);
        MPI_Win_flush(1, win);
        CHECK(fetched[0] == 3 * i + 2 && fetched[1] == 3 * i + 3);
    }
    if (rank == 0) MPI_Put(&one, 1, MPI_LONG, 1, DONE, 1, MPI_LONG, win);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

enum { REQUESTS = 1000, LAST = REQUESTS - 1 };
static MPI_Request requests[REQUESTS];
static MPI_Status statuses[REQUESTS];
static int indices[REQUESTS];

static void test_all(void) { MPI_Testall(REQUESTS, requests, &(int){0}, statuses); }
static void test_any(void) { MPI_Testany(REQUESTS, requests, indices, &(int){0}, statuses); }
static void test_some(void) { MPI_Testsome(REQUESTS, requests, &(int){0}, indices, statuses); }
static void wait_all(void) { MPI_Waitall(REQUESTS, requests, statuses); }
static void wait_any(void) { MPI_Waitany(REQUESTS, requests, indices, statuses); }
static void wait_some(void) { MPI_Waitsome(REQUESTS, requests, &(int){0}, indices, statuses); }

static void test_each(void) {
    for (int i = 0; i < REQUESTS; i++) MPI_Test(&requests[i], &(int){0}, statuses);
}

/* Returns the most yields that one call took. */
static long look_at_many(void (*finish)(void)) {
    static long fetched[REQUESTS];
    void (*calls[])(void) = {test_all, test_any, test_some, wait_any, wait_some, finish};
    long most = 0;
    MPI_Get(fetched, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win), MPI_Win_flush(1, win);
    memset(fetched, -1, sizeof fetched);
    stop();
    for (int i = 0; i < LAST; i++) MPI_Rget(&fetched[i], 1, MPI_LONG, 1, i, 1, MPI_LONG, win, &requests[i]);
    requests[LAST] = MPI_REQUEST_NULL;
    for (int i = 0; i < LENGTH(calls); i++) {
        /* A wait has to look at all the others to find the one that has ended. */
        if (calls[i] == wait_any || calls[i] == wait_some)
            MPI_Rget(NULL, 0, MPI_LONG, MPI_PROC_NULL, 0, 0, MPI_LONG, win, &requests[LAST]);
        if (i == LENGTH(calls) - 1) kill(victim, SIGCONT), MPI_Win_flush(1, win);
        yields = 0;
        calls[i]();
        most = yields > most ? yields : most;
    }
    for (int i = 0; i < LAST; i++) CHECK(requests[i] == MPI_REQUEST_NULL && fetched[i] == i);
    return most;
}

static void many_requests(void) {
    static long cells[REQUESTS];
    void (*finishes[])(void) = {test_each, test_all, wait_all};
    for (int i = 0; i < REQUESTS; i++) cells[i] = i;
    MPI_Win_create(cells, sizeof cells, sizeof *cells, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_lock_all(0, win);
    /* A call that meets the progress thread yields to it, but one for each request would every time. */
    for (int i = 0; rank == 0 && i < LENGTH(finishes); i++)
        for (int tries = 0; look_at_many(finishes[i]) > REQUESTS / 10; tries++) CHECK(tries < 10);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

int main(void) {
    start();
    CHECK(ranks == 3);
    victim = getpid();
    MPI_Bcast(&victim, 1, MPI_INT, 1, MPI_COMM_WORLD);
    locks_exclude();
    accumulates_never_block();
    many_requests();
    return MPI_Finalize();
}
