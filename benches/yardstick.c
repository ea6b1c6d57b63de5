/* Two-rank RMA benchmark in standard MPI, so one source measures every implementation.
 *
 * usage: mpiexec -n 2 yardstick allocate|create|dynamic [CASE...]
 * Prints "CASE NANOSECONDS" per case: the median over batches of the time for one step.
 * Rank 0 is the origin. Every case checks what it moved; a wrong value prints "CASE wrong". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "trip.h"

enum { WORDS = 1 << 19, BURST = 1024, BATCHES = 7, TARGET = 1 }; /* WORDS doubles = 4 MiB */
static const double BATCH_NS = 8e6, BUSY_NS = 20e6;

static MPI_Win win;
static MPI_Aint base; /* byte displacement of the target's memory */
static MPI_Datatype strided;
static MPI_Group other;
static double *memory, *source, *sink;
static long fetched, steps;
static int rank, words, wrong;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

static MPI_Aint at(long word) { return base + word * (MPI_Aint)sizeof(double); }
static long scattered(int i) { return i * 509L; }
static void flush(void) { MPI_Win_flush(TARGET, win); }
static void start_put(void) { MPI_Put(source, words, MPI_DOUBLE, TARGET, at(0), words, MPI_DOUBLE, win); }

static void put(void) { start_put(); flush(); }
static void get(void) { MPI_Get(sink, words, MPI_DOUBLE, TARGET, at(0), words, MPI_DOUBLE, win); flush(); }
static void acc(void) {
    MPI_Accumulate(source, words, MPI_DOUBLE, TARGET, at(0), words, MPI_DOUBLE, MPI_SUM, win);
    flush();
}
static void rget(void) {
    MPI_Request request;
    MPI_Rget(sink, words, MPI_DOUBLE, TARGET, at(0), words, MPI_DOUBLE, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}
static void rput(void) {
    MPI_Request request;
    MPI_Rput(source, words, MPI_DOUBLE, TARGET, at(0), words, MPI_DOUBLE, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    flush();
}
static void fetch_add(void) {
    long one = 1;
    MPI_Fetch_and_op(&one, &fetched, MPI_LONG, TARGET, at(0), MPI_SUM, win);
    flush();
    wrong |= fetched != steps;
}
static void compare_swap(void) {
    long expected = steps, next = steps + 1;
    MPI_Compare_and_swap(&next, &expected, &fetched, MPI_LONG, TARGET, at(0), win);
    flush();
    wrong |= fetched != steps;
}
static void put_burst(void) {
    for (int i = 0; i < BURST; i++) MPI_Put(source, 1, MPI_DOUBLE, TARGET, at(scattered(i)), 1, MPI_DOUBLE, win);
    flush();
}
static void get_burst(void) {
    for (int i = 0; i < BURST; i++) MPI_Get(sink + i, 1, MPI_DOUBLE, TARGET, at(scattered(i)), 1, MPI_DOUBLE, win);
    flush();
}
static void acc_burst(void) {
    for (int i = 0; i < BURST; i++)
        MPI_Accumulate(source, 1, MPI_DOUBLE, TARGET, at(scattered(i)), 1, MPI_DOUBLE, MPI_SUM, win);
    flush();
}
static void put_strided(void) { MPI_Put(source, BURST, MPI_DOUBLE, TARGET, at(0), 1, strided, win); flush(); }
static void acc_strided(void) {
    MPI_Accumulate(source, BURST, MPI_DOUBLE, TARGET, at(0), 1, strided, MPI_SUM, win);
    flush();
}
static void lock_put(void) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, win);
    start_put();
    MPI_Win_unlock(TARGET, win);
}
static void fence_put(void) {
    if (rank == 0) start_put();
    MPI_Win_fence(0, win);
}
static void pscw_put(void) {
    if (rank == 0) { MPI_Win_start(other, 0, win); start_put(); MPI_Win_complete(win); }
    else { MPI_Win_post(other, 0, win); MPI_Win_wait(win); }
}

typedef enum { LOCK_ALL, OWN_LOCK, FENCE, PSCW, BUSY_TARGET } Mode;
typedef enum { WRITES, READS, ADDS, COUNTS } Effect;
typedef struct { const char *name; void (*step)(void); int words, scatters; Mode mode; Effect effect; } Case;

static const Case CASES[] = {
    {"put_8B", put, 1, 0, LOCK_ALL, WRITES},
    {"get_8B", get, 1, 0, LOCK_ALL, READS},
    {"rput_8B", rput, 1, 0, LOCK_ALL, WRITES},
    {"rget_8B", rget, 1, 0, LOCK_ALL, READS},
    {"acc_8B", acc, 1, 0, LOCK_ALL, ADDS},
    {"fetch_add", fetch_add, 1, 0, LOCK_ALL, COUNTS},
    {"compare_swap", compare_swap, 1, 0, LOCK_ALL, COUNTS},
    {"put_64KiB", put, 8192, 0, LOCK_ALL, WRITES},
    {"acc_64KiB", acc, 8192, 0, LOCK_ALL, ADDS},
    {"put_4MiB", put, WORDS, 0, LOCK_ALL, WRITES},
    {"get_4MiB", get, WORDS, 0, LOCK_ALL, READS},
    {"acc_4MiB", acc, WORDS, 0, LOCK_ALL, ADDS},
    {"put_burst", put_burst, BURST, 1, LOCK_ALL, WRITES},
    {"get_burst", get_burst, BURST, 1, LOCK_ALL, READS},
    {"acc_burst", acc_burst, BURST, 1, LOCK_ALL, ADDS},
    {"put_strided", put_strided, BURST, 1, LOCK_ALL, WRITES},
    {"acc_strided", acc_strided, BURST, 1, LOCK_ALL, ADDS},
    {"lock_put", lock_put, 1, 0, OWN_LOCK, WRITES},
    {"fence_put", fence_put, 1, 0, FENCE, WRITES},
    {"pscw_put", pscw_put, 1, 0, PSCW, WRITES},
    {"busy_get", get, 1, 0, BUSY_TARGET, READS},
    {"busy_acc", acc, 1, 0, BUSY_TARGET, ADDS},
};

static int collective(const Case *c) { return c->mode == FENCE || c->mode == PSCW; }
static long word_of(const Case *c, int i) { return c->scatters ? scattered(i) : i; }

static double run(const Case *c, long count) {
    double start = now();
    for (long i = 0; i < count; i++, steps++) c->step();
    return (now() - start) / count;
}

/* One step issued 2 ms into a stretch that the target spends computing, outside MPI. */
static double run_against_busy_target(const Case *c) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    while (now() - start < (rank == TARGET ? BUSY_NS : BUSY_NS / 10)) {}
    return rank == 0 ? run(c, 1) : 0;
}

static long steps_per_batch(const Case *c) {
    long count = 1;
    for (;; count *= 2) {
        int enough = run(c, count) * count > BATCH_NS;
        if (collective(c)) MPI_Bcast(&enough, 1, MPI_INT, 0, MPI_COMM_WORLD);
        if (enough) return count;
    }
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double measure(const Case *c) {
    double times[BATCHES] = {0};
    int lock_all = rank == 0 && (c->mode == LOCK_ALL || c->mode == BUSY_TARGET);
    if (lock_all) MPI_Win_lock_all(0, win);
    if (c->mode == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    if (c->mode == BUSY_TARGET) {
        for (int b = 0; b < BATCHES; b++) times[b] = run_against_busy_target(c);
    } else if (rank == 0 || collective(c)) {
        long count = steps_per_batch(c);
        for (int b = 0; b < BATCHES; b++) times[b] = run(c, count);
    }
    if (c->mode == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (lock_all) MPI_Win_unlock_all(win);
    qsort(times, BATCHES, sizeof *times, ascending);
    return times[BATCHES / 2];
}

static void reset(const Case *c) {
    words = c->words, steps = 0, wrong = 0;
    memset(sink, 0, WORDS * sizeof *sink);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    for (long i = 0; i < WORDS; i++) memory[i] = c->effect == READS ? i + 1 : 0;
    MPI_Win_unlock(rank, win);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void check(const Case *c) {
    MPI_Bcast(&steps, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    for (int i = 0; i < c->words; i++) {
        long word = word_of(c, i), counter;
        memcpy(&counter, memory + word, sizeof counter);
        if (rank == 0) wrong |= c->effect == READS && sink[i] != word + 1;
        else if (c->effect == WRITES) wrong |= memory[word] != 3;
        else if (c->effect == ADDS) wrong |= memory[word] != 3.0 * steps;
        else if (c->effect == COUNTS) wrong |= counter != steps;
    }
    MPI_Win_unlock(rank, win);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
}

static int open_window(const char *flavour) {
    MPI_Aint bytes = WORDS * sizeof(double);
    if (!strcmp(flavour, "allocate")) return !MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
    memory = malloc(bytes);
    if (!strcmp(flavour, "create")) return !MPI_Win_create(memory, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (strcmp(flavour, "dynamic")) return 0;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, memory, bytes);
    MPI_Get_address(memory, &base);
    return !MPI_Bcast(&base, 1, MPI_AINT, TARGET, MPI_COMM_WORLD);
}

static int chosen(const Case *c, int argc, char **argv) {
    for (int i = 2; i < argc; i++)
        if (!strcmp(argv[i], c->name)) return 1;
    return argc == 2;
}

int main(int argc, char **argv) {
    int size, failed = 0;
    MPI_Group world;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != 2 || argc < 2 || !open_window(argv[1])) {
        fprintf(stderr, "usage: mpiexec -n 2 %s allocate|create|dynamic [CASE...]\n", argv[0]);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    source = malloc(WORDS * sizeof *source), sink = malloc(WORDS * sizeof *sink);
    for (long i = 0; i < WORDS; i++) source[i] = 3;
    MPI_Type_vector(BURST, 1, (int)scattered(1), MPI_DOUBLE, &strided);
    MPI_Type_commit(&strided);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, (int[]){1 - rank}, &other);

    for (const Case *c = CASES; c < CASES + sizeof CASES / sizeof *CASES; c++) {
        if (!chosen(c, argc, argv)) continue;
        reset(c);
        print_trip(rank, c->name, "before");
        double ns = measure(c);
        print_trip(rank, c->name, "after");
        check(c);
        failed |= wrong;
        if (rank == 0 && wrong) printf("%s wrong\n", c->name);
        else if (rank == 0) printf("%s %.1f\n", c->name, ns);
        fflush(stdout);
    }
    if (!strcmp(argv[1], "dynamic")) MPI_Win_detach(win, memory);
    MPI_Win_free(&win);
    MPI_Type_free(&strided);
    MPI_Group_free(&other);
    MPI_Group_free(&world);
    MPI_Finalize();
    return failed;
}
