/* Some work on windows, for the programs that test how the shim is started. */
#include "check.h"

/* Each rank puts to the next, and adds to a sum on the first. The memory is older than the window. */
static inline void exchange(MPI_Comm comm) {
    enum { COUNT = 1 << 16 };
    int me, size;
    MPI_Win win;
    MPI_Request request;
    double *mine, *sent = malloc(COUNT * sizeof *sent), one = 1;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &size);
    MPI_Alloc_mem((COUNT + 1) * sizeof *mine, MPI_INFO_NULL, &mine);
    mine[COUNT] = 0;
    for (int at = 0; at < COUNT; at++) sent[at] = me + at;
    MPI_Win_create(mine, (COUNT + 1) * sizeof *mine, sizeof *mine, MPI_INFO_NULL, comm, &win);
    MPI_Win_fence(0, win);
    MPI_Put(sent, COUNT, MPI_DOUBLE, (me + 1) % size, 0, COUNT, MPI_DOUBLE, win);
    MPI_Raccumulate(&one, 1, MPI_DOUBLE, 0, COUNT, 1, MPI_DOUBLE, MPI_SUM, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_fence(0, win);
    for (int at = 0; at < COUNT; at++) CHECK(mine[at] == (me + size - 1) % size + at);
    CHECK(mine[COUNT] == (me == 0 ? size : 0));
    MPI_Win_free(&win);
    MPI_Free_mem(mine);
    free(sent);
}
