/* Programs for four ranks that hang, and some that only look as if they did. */
#include <signal.h>
#include <time.h>

#include "check.h"

static MPI_Win win;
static volatile long *words;

static void stuck_on_lock(void) {
    MPI_Win_set_name(win, "counters");
    if (rank == 2) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void stuck_in_fence(void) {
    MPI_Win_set_name(win, "halo");
    if (rank != 3) MPI_Win_fence(0, win);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* A signal would cut this short. */
static void rest(long milliseconds) {
    CHECK(nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL) == 0);
}

static void stuck_in_host(void) {
    if (rank == 2) raise(SIGSTOP);
    if (rank == 3) rest(60000);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void stuck_in_messages(void) {
    int found = 0;
    MPI_Request request;
    if (rank < 2) MPI_Recv(NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 2) {
        MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    for (; !found; rest(1)) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

static long swap(long from, long to) {
    long old;
    MPI_Compare_and_swap(&to, &from, &old, MPI_LONG, 1, 1, win);
    MPI_Win_flush(1, win);
    return old;
}

static void stuck_polling(void) {
    MPI_Win_set_name(win, "mutex");
    MPI_Win_lock_all(0, win);
    while (rank == 3 && !words[0]) MPI_Win_sync(win), rest(1);
    while (swap(1, 2 + rank) != 1) rest(1);
}

static void stuck_testing(void) {
    long word;
    MPI_Request request;
    MPI_Win_set_name(win, "table");
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    if (rank == 1) raise(SIGSTOP);
    while (rank == 0) {
        MPI_Rget(&word, 1, MPI_LONG, 1, 1, 1, MPI_LONG, win, &request);
        for (int done = 0; !done; rest(1)) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    rest(60000);
}

/* Each of these lasts for twice the time that the watchdog is given. */
enum { STEPS = 120, STEP = 25 };

static long load(int owner, int index) {
    long word = -1;
    MPI_Fetch_and_op(NULL, &word, MPI_LONG, owner, index, MPI_NO_OP, win);
    MPI_Win_flush(owner, win);
    return word;
}

/* Rank 1 sees rank 0 count by plain stores, and the others only the end of that. */
static void counting(void) {
    MPI_Win_lock_all(0, win);
    while (rank == 0 && words[0] < STEPS) rest(STEP), words[0]++, words[1] = words[0] == STEPS, MPI_Win_sync(win);
    while (rank == 1 && load(0, 0) < STEPS) rest(1);
    while (rank > 1 && !load(0, 1)) rest(1);
    MPI_Win_unlock_all(win);
}

static void taking_turns(void) {
    MPI_Win_lock_all(0, win);
    for (double end = MPI_Wtime() + STEPS * STEP / 1e3; MPI_Wtime() < end; rest(STEP)) {
        while (swap(0, 1)) rest(1);
        swap(1, 0);
    }
    MPI_Win_unlock_all(win);
}

/* Three ranks are in the same call of the host whenever anybody looks. */
static void meeting(void) {
    for (int step = 0; step < STEPS; step++) {
        if (rank == 0) rest(STEP);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

/* The watchdog must not take this for an import, and undo what the program has stored. */
static int (*volatile hook)(MPI_Comm) = MPI_Barrier;

#define CASE(name) if (strcmp(argv[1], #name) == 0) name()

int main(int argc, char **argv) {
    CHECK(argc == 2);
    hook = NULL;
    start();
    words = allocate(2 * sizeof *words, sizeof *words, &win);
    CHECK(hook == NULL);
    CASE(stuck_on_lock);
    CASE(stuck_in_fence);
    CASE(stuck_in_host);
    CASE(stuck_in_messages);
    CASE(stuck_polling);
    CASE(stuck_testing);
    CASE(counting);
    CASE(taking_turns);
    CASE(meeting);
    CHECK(!strstr(argv[1], "stuck"));
    MPI_Win_free(&win);
    MPI_Finalize();
}
