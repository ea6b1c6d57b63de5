/* What the test programs share. They are plain MPI, and know only the name of the shim. */
#ifndef CHECK_H
#define CHECK_H
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef MPI_ABI_VERSION
typedef int MPI_Fint;
#define MPI_Request_c2f MPI_Request_toint
#define MPI_Request_f2c MPI_Request_fromint
#define MPI_Win_c2f MPI_Win_toint
#define MPI_Win_f2c MPI_Win_fromint
#endif

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

static inline void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
    exit(1);
}

/* Set by `start`. Each rank works on the next one, so it is the target of the previous one. */
static int rank, ranks, next, previous;

/* A test that ran on the host's own calls would show nothing. */
static inline void check_shim_is_loaded(void) {
    Dl_info found;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "MPI_Put"), &found) && strstr(found.dli_fname, "libonesided_mpi"));
}

static inline void start(void) {
    int provided;
    check_shim_is_loaded();
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    CHECK(provided == MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
}

/* A window of zeroed memory over all ranks. */
static inline void *allocate(MPI_Aint bytes, int unit, MPI_Win *win) {
    void *memory;
    MPI_Win_allocate(bytes, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, win);
    memset(memory, 0, bytes);
    MPI_Barrier(MPI_COMM_WORLD);
    return memory;
}

/* The group of one rank, which is never freed. */
static inline MPI_Group group_of(int member) {
    MPI_Group everyone, one;
    MPI_Comm_group(MPI_COMM_WORLD, &everyone);
    MPI_Group_incl(everyone, 1, &member, &one);
    MPI_Group_free(&everyone);
    return one;
}

/* Under lock_all: returns once everyone's operations are visible to loads. */
static inline void settle(MPI_Win win) {
    MPI_Win_flush_all(win);
    MPI_Win_sync(win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(win);
}

#endif
