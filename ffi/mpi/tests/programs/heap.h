/* Tells whether the next rank's memory takes the `mapped` route. Both calls are collective. */
#include "check.h"

#include <signal.h>
#include <unistd.h>

static inline int is_mapped(void *memory, MPI_Aint bytes) {
    MPI_Win win;
    MPI_Aint size;
    int unit, *theirs;
    MPI_Win_create(memory, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    MPI_Win_shared_query(win, next, &size, &unit, &theirs);
    CHECK(*(int *)memory == previous && (!theirs || *theirs == rank));
    MPI_Win_free(&win);
    return theirs != NULL;
}

/* Rank 0 adds to the memory of rank 1 while that is stopped, which on any other route would hang. */
static inline int is_mapped_when_attached(void *memory, MPI_Aint bytes) {
    MPI_Win win;
    MPI_Aint facts[2] = {getpid(), 0};
    int one = 1, old = 0;
    *(int *)memory = 7;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, memory, bytes);
    MPI_Get_address(memory, &facts[1]);
    MPI_Bcast(facts, 2, MPI_AINT, 1, MPI_COMM_WORLD);
    if (rank == 0) {
        kill(facts[0], SIGSTOP);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        for (int i = 0; i < 1000; i++) {
            MPI_Fetch_and_op(&one, &old, MPI_INT, 1, facts[1], MPI_SUM, win);
            MPI_Win_flush(1, win);
        }
        MPI_Win_unlock(1, win);
        kill(facts[0], SIGCONT);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_detach(win, memory);
    MPI_Win_free(&win);
    return rank == 0 ? old == 1006 : rank > 1 || *(int *)memory == 1007;
}
