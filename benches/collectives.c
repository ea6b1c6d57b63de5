// Times allreduce and all-to-all of an MPI and of onesided, taking turns in one job, so that both
// meet the same cores and the same noise. Prints `CASE:mpi NANOSECONDS` and `CASE:ours NANOSECONDS`.

#include <mpi.h>
#include <onesided.h>
#include <stdio.h>
#include <stdlib.h>

enum { TURNS = 15, LARGEST = 1 << 20 };
static const double TURN_SECONDS = 4e-3;

static onesided_world *world;
static int me, ranks;
static double *data, *result;

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "rank %d: %s: %s\n", me, what, onesided_error_message());
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static int allgather(void *context, const void *mine, void *all, size_t len) {
    (void)context;
    return MPI_Allgather(mine, (int)len, MPI_BYTE, all, (int)len, MPI_BYTE, MPI_COMM_WORLD);
}

static void allreduce(int ours, int count) {
    size_t len = sizeof(double) * (size_t)count;
    int status = ours ? (int)onesided_allreduce(world, data, len, ONESIDED_F64, ONESIDED_SUM)
                      : MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    require(status == 0, "allreduce");
}

static void alltoall(int ours, int count) {
    size_t len = sizeof(double) * (size_t)count;
    int status = ours ? (int)onesided_alltoall(world, data, len, result)
                      : MPI_Alltoall(data, count, MPI_DOUBLE, result, count, MPI_DOUBLE, MPI_COMM_WORLD);
    require(status == 0, "alltoall");
}

typedef void (*Call)(int ours, int count);

// Checks one call, and leaves zeros, which no number of sums makes overflow.
static void check(Call call, int ours, int count) {
    for (int at = 0; at < ranks * count; at++) data[at] = at + 0.5 * me, result[at] = -1;
    call(ours, count);
    for (int at = 0; at < (call == allreduce ? count : ranks * count); at++) {
        if (call == allreduce) {
            require(data[at] == (double)ranks * at + 0.25 * ranks * (ranks - 1), "a wrong sum");
        } else {
            require(result[at] == me * count + at % count + 0.5 * (at / count), "a wrong part");
        }
    }
    for (int at = 0; at < ranks * count; at++) data[at] = 0;
}

// The slowest rank's seconds for each call.
static double measure(Call call, int ours, int count, int calls) {
    call(ours, count);
    double start = MPI_Wtime();
    for (int nth = 0; nth < calls; nth++) call(ours, count);
    double seconds = (MPI_Wtime() - start) / calls;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int ascending(const void *left, const void *right) {
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

static void compare(const char *name, Call call, int count) {
    double times[2][TURNS];
    for (int ours = 0; ours < 2; ours++) check(call, ours, count);
    int calls = 2 + (int)(TURN_SECONDS / measure(call, 0, count, 5));
    for (int turn = 0; turn < TURNS; turn++) {
        for (int ours = 0; ours < 2; ours++) times[ours][turn] = measure(call, ours, count, calls);
    }
    for (int ours = 0; ours < 2 && me == 0; ours++) {
        qsort(times[ours], TURNS, sizeof(double), ascending);
        printf("%s/%d:%s %.0f\n", name, 8 * count, ours ? "ours" : "mpi", 1e9 * times[ours][TURNS / 2]);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(onesided_init_with(NULL, (size_t)me, (size_t)ranks, allgather, NULL, &world) == 0, "init");
    data = calloc((size_t)ranks * LARGEST, sizeof(double));
    result = calloc((size_t)ranks * LARGEST, sizeof(double));
    require(data && result, "no memory");

    const int counts[] = {1, 128, 8 << 10, 128 << 10, LARGEST};
    for (size_t nth = 0; nth < sizeof counts / sizeof *counts; nth++) {
        compare("allreduce", allreduce, counts[nth]);
        compare("alltoall", alltoall, counts[nth]);
    }
    require(onesided_finalize(world) == 0, "finalize");
    return MPI_Finalize();
}
