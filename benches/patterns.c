/* The shapes of real programs, in standard MPI: middling and huge sizes, every rank active, threads, datatypes.
 *
 * usage: mpiexec -n RANKS patterns allocate|create|dynamic [CASE...]
 * Prints "CASE NANOSECONDS" as yardstick.c does. Every case checks what it moved.
 * -DUNIT=N scales the sizes, in doubles, so that nothing can be tuned to them. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "trip.h"

#ifndef UNIT
#define UNIT 64
#endif
enum { WORDS = UNIT << 16, DEPTH = 64, UPDATES = 16 * UNIT, EDGE = UNIT, BATCHES = 5, MOST_RANKS = 64 };
static const double BATCH_NS = 8e6;

static MPI_Win win;
static MPI_Aint bases[MOST_RANKS];
static MPI_Datatype irregular, face;
static double *memory, *source, *sink;
static int rank, size, peer, words, wrong, places[UPDATES], lengths[UPDATES], irregular_words;
static long steps;
static double added; /* by this rank, in all */
static unsigned long state;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}
static unsigned long draw(void) { return (state = state * 6364136223846793005UL + 1442695040888963407UL) >> 33; }
static MPI_Aint at(int owner, long word) { return bases[owner] + word * (MPI_Aint)sizeof(double); }
static void flush(void) { MPI_Win_flush(peer, win); }
static void expect(double got, long word) { wrong |= got != word + 1; }

/* The source is all ones and each written word starts at 0, so the sum of all memory checks writes and adds. */
static void write_at(long word, int count) {
    MPI_Put(source, count, MPI_DOUBLE, peer, at(peer, word), count, MPI_DOUBLE, win);
    if (!steps) added += count;
}
static void add_at(int owner, long word, int count) {
    MPI_Accumulate(source, count, MPI_DOUBLE, owner, at(owner, word), count, MPI_DOUBLE, MPI_SUM, win);
    added += count;
}
static void read_at(long word, int count, double *into) { MPI_Get(into, count, MPI_DOUBLE, peer, at(peer, word), count, MPI_DOUBLE, win); }

static void put(void) { write_at(0, words); flush(); }
static void acc(void) { add_at(peer, 0, words); flush(); }
static void get(void) { sink[words - 1] = 0; read_at(0, words, sink); flush(); expect(sink[words - 1], words - 1); }
static void put_stream(void) {
    for (long i = 0; i < DEPTH; i++) write_at(2 * i * words, words);
    flush();
}
static void get_stream(void) {
    sink[(DEPTH - 1L) * words] = 0;
    for (long i = 0; i < DEPTH; i++) read_at(2 * i * words, words, sink + i * words);
    flush();
    expect(sink[(DEPTH - 1L) * words], 2 * (DEPTH - 1L) * words);
}
static void rget_many(void) {
    MPI_Request requests[DEPTH];
    sink[words] = 0;
    for (long i = 0; i < DEPTH; i++)
        MPI_Rget(sink + i * words, words, MPI_DOUBLE, peer, at(peer, 2 * i * words), words, MPI_DOUBLE, win, &requests[i]);
    MPI_Waitall(DEPTH, requests, MPI_STATUSES_IGNORE);
    expect(sink[words], 2L * words);
}
/* As Global Arrays reads and updates a tile. */
static void tile_read(void) {
    long word = draw() % 4096;
    MPI_Get_accumulate(NULL, 0, MPI_BYTE, sink, 8 * words, MPI_BYTE, peer, at(peer, word), 8 * words, MPI_BYTE, MPI_NO_OP, win);
    MPI_Win_flush_local(peer, win);
    expect(sink[words - 1], word + words - 1);
}
static void tile_add(void) { add_at(peer, draw() % 4096, words); MPI_Win_flush_local(peer, win); }
static void random_adds(void) {
    for (int i = 0; i < UPDATES; i++) add_at(draw() % size, draw() % WORDS, 1);
    MPI_Win_flush_all(win);
}
static void one_counter(void) {
    long one = 1, ticket;
    MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, at(0, 0), MPI_SUM, win);
    MPI_Win_flush(0, win);
    wrong |= ticket < steps;
    added += 1;
}
static void one_tile(void) { add_at(0, 0, words); MPI_Win_flush(0, win); }
static void one_lock(void) {
    double value;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Get(&value, 1, MPI_DOUBLE, 0, at(0, 0), 1, MPI_DOUBLE, win);
    MPI_Win_flush(0, win);
    value += 1, added += 1;
    MPI_Put(&value, 1, MPI_DOUBLE, 0, at(0, 0), 1, MPI_DOUBLE, win);
    MPI_Win_unlock(0, win);
}
static void get_indexed(void) {
    sink[irregular_words - 1] = 0;
    MPI_Get(sink, irregular_words, MPI_DOUBLE, peer, at(peer, 0), 1, irregular, win);
    flush();
    expect(sink[irregular_words - 1], places[UPDATES - 1] + lengths[UPDATES - 1] - 1);
}
static void fresh_type(void) {
    MPI_Datatype block;
    MPI_Type_vector(16, words, 4 * words, MPI_DOUBLE, &block);
    MPI_Type_commit(&block);
    MPI_Accumulate(source, 16 * words, MPI_DOUBLE, peer, at(peer, 0), 1, block, MPI_SUM, win);
    MPI_Type_free(&block);
    flush();
    added += 16 * words;
}
static void halo(void) {
    MPI_Put(source, 1, face, peer, at(peer, 0), 1, face, win);
    MPI_Win_fence(0, win);
    if (!steps) added += 2 * EDGE * EDGE;
}
static void transpose(void) {
    for (int i = 0; i < size; i++) {
        int owner = (rank + i) % size;
        MPI_Put(source, words, MPI_DOUBLE, owner, at(owner, (long)rank * words), words, MPI_DOUBLE, win);
    }
    MPI_Win_fence(0, win);
    if (!steps) added += (double)size * words;
}
static void *add_and_flush(void *lane) {
    for (int round = 0; round < 16; round++) {
        for (int i = 0; i < UPDATES / 4; i++)
            MPI_Accumulate(source, 1, MPI_DOUBLE, peer, at(peer, (long)lane * WORDS / 2 + 9 * i), 1, MPI_DOUBLE, MPI_SUM, win);
        flush();
    }
    return NULL;
}
static void two_threads(void) {
    pthread_t other;
    pthread_create(&other, NULL, add_and_flush, (void *)1);
    add_and_flush((void *)0);
    pthread_join(other, NULL);
    added += 2 * 16 * (UPDATES / 4);
}

typedef enum { LOCK_ALL, OWN_LOCK, FENCE } Mode;
typedef enum { ONE, ALL } Origins;
typedef enum { WRITES, READS, COUNTS } Effect;
typedef struct { const char *name; void (*step)(void); int words; Origins origins; Mode mode; Effect effect; } Case;

static const Case CASES[] = {
    {"put_page", put, 8 * UNIT, ONE, LOCK_ALL, WRITES},
    {"get_page", get, 8 * UNIT, ONE, LOCK_ALL, READS},
    {"get_middling", get, 512 * UNIT, ONE, LOCK_ALL, READS},
    {"put_huge", put, WORDS, ONE, LOCK_ALL, WRITES},
    {"get_huge", get, WORDS, ONE, LOCK_ALL, READS},
    {"acc_huge", acc, WORDS, ONE, LOCK_ALL, WRITES},
    {"put_stream", put_stream, 32 * UNIT, ONE, LOCK_ALL, WRITES},
    {"get_stream", get_stream, 32 * UNIT, ONE, LOCK_ALL, READS},
    {"rget_many", rget_many, UNIT, ONE, LOCK_ALL, READS},
    {"get_indexed", get_indexed, 0, ONE, LOCK_ALL, READS},
    {"fresh_type", fresh_type, UNIT / 4, ONE, LOCK_ALL, WRITES},
    {"all_put", put, 512 * UNIT, ALL, LOCK_ALL, WRITES},
    {"all_get", get, 512 * UNIT, ALL, LOCK_ALL, READS},
    {"tile_read", tile_read, 4 * UNIT, ALL, LOCK_ALL, READS},
    {"tile_add", tile_add, 4 * UNIT, ALL, LOCK_ALL, WRITES},
    {"random_adds", random_adds, 0, ALL, LOCK_ALL, WRITES},
    {"one_counter", one_counter, 0, ALL, LOCK_ALL, COUNTS},
    {"one_tile", one_tile, 16 * UNIT, ALL, LOCK_ALL, WRITES},
    {"one_lock", one_lock, 0, ALL, OWN_LOCK, WRITES},
    {"halo", halo, 0, ALL, FENCE, WRITES},
    {"transpose", transpose, 128 * UNIT, ALL, FENCE, WRITES},
    {"two_threads", two_threads, 0, ONE, LOCK_ALL, WRITES},
};

/* The slowest rank's time for one step, with all its operations complete. */
static double run(const Case *c, long count) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    if (c->origins == ALL || rank == 0) {
        for (long i = 0; i < count; i++, steps++) c->step();
        if (c->mode == LOCK_ALL) MPI_Win_flush_all(win);
    }
    double ns = (now() - start) / count;
    MPI_Allreduce(MPI_IN_PLACE, &ns, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return ns;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double measure(const Case *c) {
    double times[BATCHES];
    long count = 1;
    if (c->mode == LOCK_ALL) MPI_Win_lock_all(0, win);
    if (c->mode == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    run(c, 1);
    while (run(c, count) * count < BATCH_NS) count *= 2;
    for (int b = 0; b < BATCHES; b++) times[b] = run(c, count);
    if (c->mode == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (c->mode == LOCK_ALL) MPI_Win_unlock_all(win);
    qsort(times, BATCHES, sizeof *times, ascending);
    return times[BATCHES / 2];
}

static void reset(const Case *c) {
    words = c->words, steps = 0, wrong = 0, added = 0, state = rank + 1;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    for (long i = 0; i < WORDS; i++) memory[i] = c->effect == READS ? i + 1 : 0;
    MPI_Win_unlock(rank, win);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void check(const Case *c) {
    double balance = -added;
    long counter;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    memcpy(&counter, memory, sizeof counter);
    if (c->effect == COUNTS) balance += counter;
    if (c->effect == WRITES)
        for (long i = 0; i < WORDS; i++) balance += memory[i];
    MPI_Win_unlock(rank, win);
    MPI_Allreduce(MPI_IN_PLACE, &balance, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    wrong |= balance != 0;
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
}

static int open_window(const char *flavour) {
    MPI_Aint bytes = WORDS * sizeof(double), base;
    if (!strcmp(flavour, "allocate")) return !MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
    memory = malloc(bytes);
    if (!strcmp(flavour, "create")) return !MPI_Win_create(memory, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (strcmp(flavour, "dynamic")) return 0;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, memory, bytes);
    MPI_Get_address(memory, &base);
    return !MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, MPI_COMM_WORLD);
}

static void make_types(void) {
    state = 7;
    for (int i = 0, end = 0; i < UPDATES; i++) {
        places[i] = end + 1 + draw() % 50, lengths[i] = 1 + draw() % 8;
        end = places[i] + lengths[i], irregular_words += lengths[i];
    }
    MPI_Type_indexed(UPDATES, lengths, places, MPI_DOUBLE, &irregular);
    MPI_Type_create_subarray(3, (int[]){EDGE + 4, EDGE + 4, EDGE + 4}, (int[]){EDGE, EDGE, 2}, (int[]){2, 2, 0},
                             MPI_ORDER_C, MPI_DOUBLE, &face);
    MPI_Type_commit(&irregular);
    MPI_Type_commit(&face);
}

static int chosen(const Case *c, int argc, char **argv) {
    for (int i = 2; i < argc; i++)
        if (!strcmp(argv[i], c->name)) return 1;
    return argc == 2 && c->step != two_threads;
}

int main(int argc, char **argv) {
    int failed = 0, level = MPI_THREAD_SINGLE, provided;
    for (int i = 2; i < argc; i++)
        if (!strcmp(argv[i], "two_threads")) level = MPI_THREAD_MULTIPLE;
    MPI_Init_thread(&argc, &argv, level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size < 2 || size > MOST_RANKS || argc < 2 || provided < level || !open_window(argv[1])) {
        fprintf(stderr, "usage: mpiexec -n RANKS %s allocate|create|dynamic [CASE...]\n", argv[0]);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    peer = (rank + 1) % size;
    source = malloc(WORDS * sizeof *source), sink = calloc(WORDS, sizeof *sink);
    for (long i = 0; i < WORDS; i++) source[i] = 1;
    make_types();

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
    MPI_Type_free(&irregular);
    MPI_Type_free(&face);
    MPI_Finalize();
    return failed;
}
