/* Parents share a window with the workers that they spawn, by either call. */
#include "exchange.h"

#include <libgen.h>

static void work_with(MPI_Comm other_job, int is_worker) {
    MPI_Comm both;
    MPI_Intercomm_merge(other_job, is_worker, &both);
    exchange(both);
    MPI_Comm_free(&both);
    MPI_Comm_disconnect(&other_job);
}

int main(int argc, char **argv) {
    MPI_Comm other_job;
    MPI_Info in_its_folder;
    start();
    MPI_Comm_get_parent(&other_job);
    if (other_job != MPI_COMM_NULL) {
        CHECK(argc == 1 || (argc == 2 && strcmp(argv[1], "word") == 0));
        work_with(other_job, 1);
        return MPI_Finalize();
    }
    MPI_Comm_spawn(rank == 0 ? argv[0] : NULL, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other_job,
                   MPI_ERRCODES_IGNORE);
    work_with(other_job, 0);

    char *name = strrchr(argv[0], '/') + 1, *arguments[] = {"word", NULL};
    MPI_Info_create(&in_its_folder);
    MPI_Info_set(in_its_folder, "wdir", dirname(strdup(argv[0])));
    MPI_Comm_spawn_multiple(1, &name, (char **[]){arguments}, (int[]){1}, &in_its_folder, 0, MPI_COMM_WORLD,
                            &other_job, MPI_ERRCODES_IGNORE);
    work_with(other_job, 0);
    return MPI_Finalize();
}
