/* Whole steps of real programs, in standard MPI: tables past the cache, short-lived windows, threads, a computing target.
 *
 * usage: mpiexec -n 2 programs allocate|create|dynamic [CASE...]
 * Prints "CASE NANOSECONDS" as yardstick.c does. Every case checks what it moved.
 * -DUNIT=N scales the sizes, so that nothing can be tuned to them. */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "trip.h"

#ifndef UNIT
#define UNIT 64
#endif
enum { BIG = UNIT << 18, SMALL = UNIT << 6, UPDATES = 32 * UNIT, BATCHES = 5 }; /* BIG longs = 128 MiB */
static const double BATCH_NS = 10e6;
static const long ONE = 1;

typedef struct { MPI_Win win; long *memory, words; MPI_Aint bases[2]; } Table;

static const char *flavour;
static Table table;
static int rank, peer, wrong;
static long added;
static _Thread_local unsigned long state;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}
static unsigned long draw(void) { return (state = state * 6364136223846793005UL + 1442695040888963407UL) >> 33; }
static MPI_Aint at(const Table *t, int owner, long word) { return t->bases[owner] + word * (MPI_Aint)sizeof(long); }

/* `memory` is the program's own, and is not used for an allocated window. */
static Table open_table(long words, long *memory) {
    Table t = {.memory = memory, .words = words};
    MPI_Aint bytes = words * sizeof(long), base;
    if (!strcmp(flavour, "allocate")) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &t.memory, &t.win);
    else if (!strcmp(flavour, "create")) MPI_Win_create(memory, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &t.win);
    else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &t.win);
        MPI_Win_attach(t.win, memory, bytes);
        MPI_Get_address(memory, &base);
        MPI_Allgather(&base, 1, MPI_AINT, t.bases, 1, MPI_AINT, MPI_COMM_WORLD);
    }
    return t;
}
static void close_table(Table *t) {
    if (!strcmp(flavour, "dynamic")) MPI_Win_detach(t->win, t->memory);
    MPI_Win_free(&t->win);
}

static void add_at_random(int owner) {
    MPI_Accumulate(&ONE, 1, MPI_LONG, owner, at(&table, owner, draw() % table.words), 1, MPI_LONG, MPI_SUM, table.win);
}
/* A level of a graph search. */
static void fence_adds(void) {
    for (int i = 0; i < UPDATES; i++) add_at_random(draw() % 2);
    MPI_Win_fence(0, table.win);
    added += UPDATES;
}
static void table_adds(void) {
    for (int i = 0; i < UPDATES; i++) add_at_random(draw() % 2);
    MPI_Win_flush_all(table.win);
    added += UPDATES;
}
static void table_gets(void) {
    static long wanted[UPDATES], got[UPDATES];
    for (int i = 0; i < UPDATES; i++)
        MPI_Get(got + i, 1, MPI_LONG, peer, at(&table, peer, wanted[i] = draw() % table.words), 1, MPI_LONG, table.win);
    MPI_Win_flush(peer, table.win);
    wrong |= memcmp(wanted, got, sizeof got) != 0;
}
/* As a coarray program reads an element. */
static void lock_each(void) {
    long wanted = draw() % table.words, got;
    MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, table.win);
    MPI_Get(&got, 1, MPI_LONG, peer, at(&table, peer, wanted), 1, MPI_LONG, table.win);
    MPI_Win_unlock(peer, table.win);
    wrong |= got != wanted;
}
/* As a sparse solver exchanges a halo: a window for each exchange. */
static void short_window(void) {
    static long mine[SMALL], got[SMALL / 8], round;
    Table t = open_table(SMALL, mine);
    t.memory[0] = ++round;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, t.win);
    MPI_Get(got, SMALL / 8, MPI_LONG, peer, at(&t, peer, 0), SMALL / 8, MPI_LONG, t.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, t.win);
    close_table(&t);
    wrong |= got[0] != round;
}
static void *add_from_thread(void *seed) {
    state = (unsigned long)seed;
    for (int round = 0; round < 8; round++) {
        for (int i = 0; i < UPDATES; i++) add_at_random(0);
        MPI_Win_flush(0, table.win);
    }
    return NULL;
}
/* Two threads of rank 0 add to its part, each on a core of its own. Rank 1 sleeps. */
static void thread_adds(void) {
    pthread_t other;
    pthread_attr_t elsewhere;
    cpu_set_t cores;
    if (rank == 1) return;
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu() ^ 1, &cores);
    pthread_attr_init(&elsewhere);
    pthread_attr_setaffinity_np(&elsewhere, sizeof cores, &cores);
    wrong |= pthread_create(&other, &elsewhere, add_from_thread, (void *)draw());
    add_from_thread((void *)draw());
    pthread_join(other, NULL);
    pthread_attr_destroy(&elsewhere);
    added += 2 * 8 * UPDATES;
}
/* Rank 1 does a fixed amount of arithmetic, while rank 0 reads 100 of its words, with arithmetic between. */
static void read_while_busy(void) {
    long got;
    for (int i = 0; i < 100; i++) {
        for (volatile int work = 0; work < 160 * UNIT; work++) {}
        if (rank == 1) continue;
        MPI_Get(&got, 1, MPI_LONG, 1, at(&table, 1, i), 1, MPI_LONG, table.win);
        MPI_Win_flush(1, table.win);
        wrong |= got != i;
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

typedef enum { NONE, LOCK_ALL, FENCE } Mode;
typedef struct { const char *name; void (*step)(void); long words; Mode mode; } Case;

static const Case CASES[] = {
    {"fence_adds", fence_adds, SMALL, FENCE},
    {"table_adds", table_adds, BIG, LOCK_ALL},
    {"table_gets", table_gets, BIG, LOCK_ALL},
    {"lock_each", lock_each, SMALL, NONE},
    {"short_window", short_window, SMALL, NONE},
    {"thread_adds", thread_adds, 64 * SMALL, LOCK_ALL},
    {"read_while_busy", read_while_busy, SMALL, LOCK_ALL},
};

/* The slowest rank's time for one step. */
static double run(const Case *c, long count) {
    MPI_Request reduction;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    for (long i = 0; i < count; i++) c->step();
    double ns = (now() - start) / count;
    MPI_Iallreduce(MPI_IN_PLACE, &ns, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD, &reduction);
    for (int done = 0; !done; MPI_Test(&reduction, &done, MPI_STATUS_IGNORE))
        if (c->step == thread_adds) usleep(2000);
    return ns;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Each word starts as its index, so reads check themselves and the sum of all memory checks the adds. */
static double measure(const Case *c) {
    double times[BATCHES];
    long count = 1, *own = malloc(c->words * sizeof *own);
    table = open_table(c->words, own), added = 0, wrong = 0, state = rank + 1;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, table.win);
    for (long i = 0; i < c->words; i++) table.memory[i] = i;
    MPI_Win_unlock(rank, table.win);
    MPI_Barrier(MPI_COMM_WORLD);

    if (c->mode == LOCK_ALL) MPI_Win_lock_all(0, table.win);
    if (c->mode == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, table.win);
    run(c, 1);
    while (run(c, count) * count < BATCH_NS) count *= 2;
    for (int b = 0; b < BATCHES; b++) times[b] = run(c, count);
    if (c->mode == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, table.win);
    if (c->mode == LOCK_ALL) MPI_Win_unlock_all(table.win);

    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, table.win);
    for (long i = 0; i < c->words; i++) added -= table.memory[i] - i;
    MPI_Win_unlock(rank, table.win);
    MPI_Allreduce(MPI_IN_PLACE, &added, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    wrong |= added != 0;
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    close_table(&table);
    free(own);
    qsort(times, BATCHES, sizeof *times, ascending);
    return times[BATCHES / 2];
}

static int named(const char *name, int argc, char **argv) {
    for (int i = 2; i < argc; i++)
        if (!strcmp(argv[i], name)) return 1;
    return 0;
}

int main(int argc, char **argv) {
    int size, provided, failed = 0, level = named("thread_adds", argc, argv) ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    MPI_Init_thread(&argc, &argv, level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != 2 || argc < 2 || provided < level) {
        fprintf(stderr, "usage: mpiexec -n 2 %s allocate|create|dynamic [CASE...]\n", argv[0]);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    flavour = argv[1], peer = 1 - rank;
    for (const Case *c = CASES; c < CASES + sizeof CASES / sizeof *CASES; c++) {
        if (argc == 2 ? c->step == thread_adds : !named(c->name, argc, argv)) continue;
        print_trip(rank, c->name, "before");
        double ns = measure(c);
        print_trip(rank, c->name, "after");
        failed |= wrong;
        if (rank == 0 && wrong) printf("%s wrong\n", c->name);
        else if (rank == 0) printf("%s %.1f\n", c->name, ns);
        fflush(stdout);
    }
    MPI_Finalize();
    return failed;
}
