/* Prints "window_cycle NANOSECONDS": the median time to allocate and free a 4 KiB window. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BYTES = 4096, CYCLES = 100, BATCHES = 7 };

static double batch(void) {
    double start = MPI_Wtime();
    for (int i = 0; i < CYCLES; i++) {
        void *memory;
        MPI_Win win;
        MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
        MPI_Win_free(&win);
    }
    return (MPI_Wtime() - start) * 1e9 / CYCLES;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

int main(int argc, char **argv) {
    int rank;
    double times[BATCHES];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    batch(); /* connects the ranks */
    for (int b = 0; b < BATCHES; b++) times[b] = batch();
    qsort(times, BATCHES, sizeof *times, ascending);
    if (rank == 0) printf("window_cycle %.1f\n", times[BATCHES / 2]);
    return MPI_Finalize();
}
