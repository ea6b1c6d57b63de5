/* Programs for four ranks that hang, while the rank at fault waits in a call of the host's. */
#include "check.h"

static void stuck_on_lock(MPI_Win win) {
    MPI_Win_set_name(win, "counters");
    if (rank == 2) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
}

static void stuck_in_fence(MPI_Win win) {
    MPI_Win_set_name(win, "halo");
    if (rank != 3) MPI_Win_fence(0, win);
}

int main(int argc, char **argv) {
    MPI_Win win;
    CHECK(argc == 2);
    start();
    allocate(8, 8, &win);
    (strcmp(argv[1], "stuck_on_lock") == 0 ? stuck_on_lock : stuck_in_fence)(win);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(!"all ranks got past the hang");
}
