/* Windows in a program that never calls MPI_Init, with MPI 4's large counts where they exist. */
#include "check.h"

#if MPI_VERSION >= 4
#define LARGE(call) call##_c
#else
#define LARGE(call) call
#endif

int main(void) {
    MPI_Session session;
    MPI_Group everyone;
    MPI_Comm comm;
    check_shim_is_loaded();
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &everyone);
    MPI_Comm_create_from_group(everyone, "windows", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    for (int round = 1; round <= 2; round++) {
        MPI_Win win;
        int *cell;
        LARGE(MPI_Win_allocate)(sizeof *cell, sizeof *cell, MPI_INFO_NULL, comm, &cell, &win);
        *cell = 0;
        MPI_Win_fence(0, win);
        LARGE(MPI_Accumulate)(&round, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_fence(0, win);
        CHECK(*cell == (rank == 0 ? round * ranks : 0));
        MPI_Win_free(&win);
    }
    MPI_Comm_free(&comm);
    MPI_Group_free(&everyone);
    return MPI_Session_finalize(&session);
}
