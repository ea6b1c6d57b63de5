/* A window over a communicator that joins two jobs. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Comm other_job, both;
    MPI_Win win;
    int me, size, *total;
    (void)argc;
    start();
    MPI_Comm_get_parent(&other_job);
    int is_child = other_job != MPI_COMM_NULL;
    if (!is_child) {
        char preload[4096];
        snprintf(preload, sizeof preload, "LD_PRELOAD=%s", getenv("LD_PRELOAD"));
        MPI_Comm_spawn("env", (char *[]){preload, argv[0], NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other_job,
                       MPI_ERRCODES_IGNORE);
    }
    MPI_Intercomm_merge(other_job, is_child, &both);
    MPI_Comm_rank(both, &me);
    MPI_Comm_size(both, &size);

    MPI_Win_allocate(sizeof *total, sizeof *total, MPI_INFO_NULL, both, &total, &win);
    *total = 0;
    MPI_Win_fence(0, win);
    for (int target = 0; target < size; target++) MPI_Accumulate(&me, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    CHECK(*total == size * (size - 1) / 2);
    MPI_Win_free(&win);

    MPI_Comm_free(&both);
    MPI_Comm_disconnect(&other_job);
    return MPI_Finalize();
}
