/* How long a cache line takes from rank 0's core to rank 1's and back, with no MPI in between.
 *
 * A host may move a guest's cores at any time, which changes this several times over. So each case
 * reports it, and compare.py sets only those times side by side that met the same. */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* Collective. Null unless ranks 0 and 1 can both map it. */
static atomic_long *shared_line(int rank) {
    char name[32];
    snprintf(name, sizeof name, "/trip-%d", (int)getpid());
    int file = rank == 0 ? shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600) : -1;
    int has_it = rank != 0 || ftruncate(file, sizeof(long)) == 0;
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank == 1) file = shm_open(name, O_RDWR, 0);
    void *line = mmap(NULL, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    has_it &= rank > 1 || line != MAP_FAILED;
    MPI_Allreduce(MPI_IN_PLACE, &has_it, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (rank == 0) shm_unlink(name);
    if (file >= 0) close(file);
    return has_it ? line : NULL;
}

/* Collective. Prints "CASE@WHEN NANOSECONDS". */
static void print_trip(int rank, const char *name, const char *when) {
    atomic_long *line = shared_line(rank);
    if (!line || rank > 1) return;
    if (rank == 0) {
        long sent = -1;
        double fastest = 1;
        for (double end = MPI_Wtime() + 1e-3, start; (start = MPI_Wtime()) < end;) {
            for (int trip = 0; trip < 16; trip++)
                for (*line = sent += 2; *line == sent;) continue;
            double seconds = (MPI_Wtime() - start) / 16;
            if (seconds < fastest) fastest = seconds;
        }
        *line = -1;
        printf("%s@%s %.1f\n", name, when, 1e9 * fastest);
    } else {
        for (long seen; (seen = *line) >= 0;)
            if (seen % 2) *line = seen + 1;
    }
    munmap(line, sizeof(long));
}
