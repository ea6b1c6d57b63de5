/* One-sided requests beside the host's, in every call that takes requests. */
#include "check.h"

enum { MESSAGE, GET, NOTHING, ACCUMULATE, SEND, NOWHERE, KINDS };

static MPI_Win win;
static int *cells;

typedef void Completion(MPI_Request *requests, MPI_Status *message);

static void by_wait(MPI_Request *requests, MPI_Status *message) {
    for (int i = KINDS; i-- > 0;) MPI_Wait(&requests[i], i % 2 ? MPI_STATUS_IGNORE : message);
}

static void by_test(MPI_Request *requests, MPI_Status *message) {
    for (int i = KINDS; i-- > 0;)
        for (int done = 0; !done;) MPI_Test(&requests[i], &done, message);
}

static void by_get_status_and_free(MPI_Request *requests, MPI_Status *message) {
    for (int i = KINDS; i-- > 0;) {
        for (int done = 0; !done;) MPI_Request_get_status(requests[i], &done, message);
        if (i != NOTHING) MPI_Request_free(&requests[i]);
    }
}

static void by_waitall(MPI_Request *requests, MPI_Status *message) {
    MPI_Status statuses[KINDS];
    MPI_Waitall(KINDS, requests, statuses);
    *message = statuses[MESSAGE];
}

static void by_testall(MPI_Request *requests, MPI_Status *message) {
    MPI_Status statuses[KINDS];
    for (int done = 0; !done;) {
        CHECK(requests[GET] != MPI_REQUEST_NULL && requests[MESSAGE] != MPI_REQUEST_NULL);
        MPI_Testall(KINDS, requests, &done, statuses);
    }
    *message = statuses[MESSAGE];
}

/* One call that lists the requests it has completed, or gives MPI_UNDEFINED once none is left. */
typedef int Step(MPI_Request *requests, int *indices, MPI_Status *statuses);

static void by_steps(Step *step, MPI_Request *requests, MPI_Status *message) {
    int indices[KINDS], seen[KINDS] = {0}, count;
    MPI_Status statuses[KINDS];
    while ((count = step(requests, indices, statuses)) != MPI_UNDEFINED)
        for (int i = 0; i < count; i++) {
            seen[indices[i]]++;
            if (indices[i] == MESSAGE) *message = statuses[i];
        }
    for (int i = 0; i < KINDS; i++) CHECK(seen[i] == (i != NOTHING));
}

static int waitany(MPI_Request *requests, int *index, MPI_Status *status) {
    MPI_Waitany(KINDS, requests, index, status);
    return *index == MPI_UNDEFINED ? MPI_UNDEFINED : 1;
}

static int testany(MPI_Request *requests, int *index, MPI_Status *status) {
    int done;
    MPI_Testany(KINDS, requests, index, &done, status);
    return done && *index == MPI_UNDEFINED ? MPI_UNDEFINED : done;
}

static int waitsome(MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int count;
    MPI_Waitsome(KINDS, requests, &count, indices, statuses);
    CHECK(count != 0);
    return count;
}

static int testsome(MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int count;
    MPI_Testsome(KINDS, requests, &count, indices, statuses);
    return count;
}

static void by_waitany(MPI_Request *requests, MPI_Status *message) { by_steps(waitany, requests, message); }
static void by_testany(MPI_Request *requests, MPI_Status *message) { by_steps(testany, requests, message); }
static void by_waitsome(MPI_Request *requests, MPI_Status *message) { by_steps(waitsome, requests, message); }
static void by_testsome(MPI_Request *requests, MPI_Status *message) { by_steps(testsome, requests, message); }

static void through_fortran(MPI_Request *requests, MPI_Status *message) {
    for (int i = 0; i < KINDS; i++) requests[i] = MPI_Request_f2c(MPI_Request_c2f(requests[i]));
    by_waitall(requests, message);
}

#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1)
static void by_looking_first(MPI_Request *requests, MPI_Status *message) {
    int done, count, indices[KINDS];
    MPI_Status statuses[KINDS];
    for (done = 0; !done;) MPI_Request_get_status_all(KINDS, requests, &done, statuses);
    MPI_Request_get_status_any(KINDS, requests, indices, &done, statuses);
    CHECK(done && indices[0] != MPI_UNDEFINED);
    MPI_Request_get_status_some(KINDS, requests, &count, indices, statuses);
    CHECK(count == KINDS - 1 && requests[GET] != MPI_REQUEST_NULL);
    by_waitall(requests, message);
}
#else
#define by_looking_first by_waitall
#endif

static void mix(Completion *complete, int round) {
    MPI_Request requests[KINDS];
    MPI_Status message;
    int received = -1, fetched = -1, before = -1, one = 1;
    requests[NOTHING] = MPI_REQUEST_NULL;
    MPI_Irecv(&received, 1, MPI_INT, previous, round, MPI_COMM_WORLD, &requests[MESSAGE]);
    MPI_Rget(&fetched, 1, MPI_INT, next, 0, 1, MPI_INT, win, &requests[GET]);
    MPI_Rget_accumulate(&one, 1, MPI_INT, &before, 1, MPI_INT, next, 1, 1, MPI_INT, MPI_SUM, win,
                        &requests[ACCUMULATE]);
    MPI_Isend(&rank, 1, MPI_INT, next, round, MPI_COMM_WORLD, &requests[SEND]);
    MPI_Rput(&one, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win, &requests[NOWHERE]);

    complete(requests, &message);
    for (int i = 0; i < KINDS; i++) CHECK(requests[i] == MPI_REQUEST_NULL);
    CHECK(received == previous && message.MPI_SOURCE == previous && message.MPI_TAG == round);
    CHECK(fetched == 100 + next && before == round);
}

/* MPI_Testall frees no finished request while another is open. */
static void all_or_nothing(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int received, done;
    MPI_Raccumulate(&rank, 1, MPI_INT, next, 2, 1, MPI_INT, MPI_REPLACE, win, &requests[0]);
    MPI_Irecv(&received, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[1]);
    MPI_Win_flush(next, win);
    MPI_Testall(2, requests, &done, statuses);
    CHECK(!done && requests[0] != MPI_REQUEST_NULL);
    MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    MPI_Waitall(2, requests, statuses);
}

/* Many are open at once, and one that is freed early still takes effect. */
static void many(int count) {
    MPI_Request *requests = malloc(count * sizeof *requests);
    MPI_Status *statuses = malloc(count * sizeof *statuses);
    int one = 1;
    for (int i = 0; i < count; i++) {
        MPI_Raccumulate(&one, 1, MPI_INT, next, 3, 1, MPI_INT, MPI_SUM, win, &requests[i]);
        if (i % 3 == 0) MPI_Request_free(&requests[i]);
    }
    MPI_Waitall(count, requests, statuses);
    settle(win);
    CHECK(cells[3] == count);
    free(requests), free(statuses);
}

int main(void) {
    Completion *ways[] = {by_wait,    by_test,     by_get_status_and_free, by_waitall,      by_testall,      by_waitany,
                          by_testany, by_waitsome, by_testsome,            through_fortran, by_looking_first};
    start();
    cells = allocate(4 * sizeof(int), sizeof(int), &win);
    MPI_Win_lock_all(0, win);
    cells[0] = 100 + rank;
    settle(win);
    for (int i = 0; i < LENGTH(ways); i++) mix(ways[i], i);
    all_or_nothing();
    many(1000);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
