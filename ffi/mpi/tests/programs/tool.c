/* A profiler. It calls on to PMPI, or with SEARCHING to the next definition that dlsym finds. */
#include <dlfcn.h>
#include <mpi.h>

#ifdef SEARCHING
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#else
#define NEXT(name) P##name
#endif

struct { int inits, puts, waits, creations, finalizes; } heard;

int MPI_Init(int *argc, char ***argv) {
    heard.inits++;
    return NEXT(MPI_Init)(argc, argv);
}

int MPI_Put(const void *from, int count, MPI_Datatype type, int rank, MPI_Aint at, int target_count,
            MPI_Datatype target_type, MPI_Win win) {
    heard.puts++;
    return NEXT(MPI_Put)(from, count, type, rank, at, target_count, target_type, win);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    heard.waits++;
    return NEXT(MPI_Wait)(request, status);
}

int MPI_Comm_create(MPI_Comm comm, MPI_Group group, MPI_Comm *made) {
    heard.creations++;
    return NEXT(MPI_Comm_create)(comm, group, made);
}

int MPI_Finalize(void) {
    heard.finalizes++;
    return NEXT(MPI_Finalize)();
}
