/* The ways in which a program comes to its windows. Its argument names one. */
#include "exchange.h"

#include <fcntl.h>

/* Only a build with AddressSanitizer calls this. */
#ifdef OWN_OPTIONS
const char *__asan_default_options(void) { return "detect_leaks=0"; }
#endif

static int plain(void) {
    start();
    exchange(MPI_COMM_WORLD);
    return MPI_Finalize();
}

/* The tool of tool.c hears of the program's calls, and of none of the shim's. */
static int profiled(void) {
    struct { int inits, puts, waits, creations, finalizes; } *heard = dlsym(RTLD_DEFAULT, "heard");
    MPI_Init(NULL, NULL);
    exchange(MPI_COMM_WORLD);
    MPI_Finalize();
    CHECK(heard->inits == 1 && heard->puts == 1 && heard->waits == 1 && heard->finalizes == 1);
    return heard->creations;
}

/* MPI begins and ends in the host's own functions. */
static int past_the_shim(void) {
    Dl_info host;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Barrier"), &host));
    void *library = dlopen(host.dli_fname, RTLD_LAZY);
    int (*init)(int *, char ***) = dlsym(library, "PMPI_Init");
    int (*finalize)(void) = dlsym(library, "PMPI_Finalize");
    init(NULL, NULL);
    exchange(MPI_COMM_WORLD);
    return finalize();
}

/* The last rank has no window. The others' communicators overlap, and none holds the next. */
static int all_but_the_last(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int members = 1; members < ranks; members++) {
        MPI_Comm some;
        MPI_Comm_split(MPI_COMM_WORLD, rank < members, -rank, &some);
        if (rank < members) exchange(some);
        MPI_Comm_free(&some);
    }
    return MPI_Finalize();
}

static int open_descriptors(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) count += fcntl(descriptor, F_GETFD) != -1;
    return count;
}

/* Rank 0 has a window with each other rank in turn. The last leaves nothing behind. */
static int ever_new_groups(void) {
    int before = 0;
    start();
    for (int other = 1; other < ranks; other++) {
        MPI_Comm pair;
        before = open_descriptors();
        MPI_Comm_split(MPI_COMM_WORLD, rank == 0 || rank == other ? 0 : MPI_UNDEFINED, 0, &pair);
        if (pair != MPI_COMM_NULL) exchange(pair), MPI_Comm_free(&pair);
    }
    CHECK(rank != 0 || open_descriptors() == before);
    exchange(MPI_COMM_WORLD);
    return MPI_Finalize();
}

static int all(void) {
    MPI_Init(NULL, NULL);
    exchange(MPI_COMM_WORLD);
    return MPI_Finalize();
}

int main(int argc, char **argv) {
#define CASE(name) if (argc == 2 && strcmp(argv[1], #name) == 0) return name()
    CASE(plain);
    CASE(profiled);
    CASE(past_the_shim);
    CASE(all_but_the_last);
    CASE(ever_new_groups);
    CASE(all);
    return 2;
}
