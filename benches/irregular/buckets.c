/* The kernels of main.rs, bucketed by hand through MPI_Alltoallv: `buckets KERNEL ITEMS ROUND`.
 *
 * Each exchange takes up to ROUND items of a rank. The buffers are kept from one repeat to the next,
 * and the hash table is made in huge pages at its final size, which a program would seldom know. */

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { BINS = 1000, TABLE = 100000, DEGREE = 16, REPEATS = 3, AHEAD = 24 };

typedef struct {
    uint64_t key, value;
} Entry;

static int me, ranks, *sent, *sent_at, *got, *got_at, *next;
static size_t items, round_len, slots;
static uint32_t vertices, *edges, *depths, *frontier, *reached;
static uint64_t *numbers, *table, *results;
static Entry *entries;
static void *out, *in, *answers, *answered;
static MPI_Datatype entry_type;

static uint64_t scramble(uint64_t number) {
    uint64_t bits = (number + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static size_t place(uint64_t key, uint64_t factor, size_t places) {
    return (__uint128_t)(key * factor) * places >> 64;
}

static size_t owner(uint64_t key) { return place(key, 0x9e3779b97f4a7c15, ranks); }
static size_t home(uint64_t key) { return place(key, 0xbf58476d1ce4e5b9, slots); }
static size_t least(size_t one, size_t other) { return one < other ? one : other; }

static Entry *find(uint64_t key) {
    size_t slot = home(key);
    while (entries[slot].key != 0 && entries[slot].key != key) slot = slot + 1 == slots ? 0 : slot + 1;
    return &entries[slot];
}

/* Each bucket has room for a whole round, so that one pass fills them. */
static void empty_buckets(void) { memcpy(next, sent_at, ranks * sizeof(int)); }

/* Returns how many items have come in. */
static size_t exchange(MPI_Datatype type) {
    int total = 0;
    for (int rank = 0; rank < ranks; rank++) sent[rank] = next[rank] - sent_at[rank];
    MPI_Alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, MPI_COMM_WORLD);
    for (int rank = 0; rank < ranks; rank++) got_at[rank] = total, total += got[rank];
    MPI_Alltoallv(out, sent, sent_at, type, in, got, got_at, type, MPI_COMM_WORLD);
    empty_buckets();
    return total;
}

static void send_answers(void) {
    MPI_Alltoallv(answers, got, got_at, MPI_UINT64_T, answered, sent, sent_at, MPI_UINT64_T, MPI_COMM_WORLD);
}

static void histogram(const uint64_t *indices, size_t len, uint64_t *found) {
    (void)found;
    for (size_t i = 0; i < len; i++) ((uint32_t *)out)[next[indices[i] / BINS]++] = indices[i] % BINS;
    for (size_t i = 0, count = exchange(MPI_UINT32_T); i < count; i++) results[((uint32_t *)in)[i]]++;
}

static void gather(const uint64_t *indices, size_t len, uint64_t *found) {
    for (size_t i = 0; i < len; i++) ((uint32_t *)out)[next[indices[i] / TABLE]++] = indices[i] % TABLE;
    for (size_t i = 0, count = exchange(MPI_UINT32_T); i < count; i++)
        ((uint64_t *)answers)[i] = table[((uint32_t *)in)[i]];
    send_answers();
    for (size_t i = 0; i < len; i++) found[i] = ((uint64_t *)answered)[next[indices[i] / TABLE]++];
    empty_buckets();
}

static void insert(const uint64_t *keys, size_t len, uint64_t *found) {
    (void)found;
    if (!entries) {
        entries = mmap(NULL, slots * sizeof(Entry), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(entries, slots * sizeof(Entry), MADV_HUGEPAGE);
    }
    for (size_t i = 0; i < len; i++) ((Entry *)out)[next[owner(keys[i])]++] = (Entry){keys[i], keys[i]};
    const Entry *given = in;
    for (size_t i = 0, count = exchange(entry_type); i < count; i++) {
        if (i + AHEAD < count) __builtin_prefetch(&entries[home(given[i + AHEAD].key)], 1);
        *find(given[i].key) = given[i];
    }
}

static void lookup(const uint64_t *keys, size_t len, uint64_t *found) {
    for (size_t i = 0; i < len; i++) ((uint64_t *)out)[next[owner(keys[i])]++] = keys[i];
    const uint64_t *wanted = in;
    for (size_t i = 0, count = exchange(MPI_UINT64_T); i < count; i++) {
        if (i + AHEAD < count) __builtin_prefetch(&entries[home(wanted[i + AHEAD])]);
        ((uint64_t *)answers)[i] = find(wanted[i])->value;
    }
    send_answers();
    for (size_t i = 0; i < len; i++) found[i] = ((uint64_t *)answered)[next[owner(keys[i])]++];
    empty_buckets();
}

static void in_rounds(void (*kernel)(const uint64_t *, size_t, uint64_t *)) {
    for (size_t at = 0; at < items; at += round_len) kernel(numbers + at, least(round_len, items - at), results + at);
}

static void search(void) {
    uint64_t len = me == 0, longest = 1, each = round_len / DEGREE;
    if (me == 0) frontier[0] = depths[0] = 0;
    for (uint32_t depth = 1; longest > 0; depth++) {
        size_t found = 0;
        for (size_t at = 0; at < longest; at += each) {
            for (size_t i = at; i < least(at + each, len); i++)
                for (uint32_t *to = &edges[(size_t)frontier[i] * DEGREE], *end = to + DEGREE; to < end; to++)
                    ((uint32_t *)out)[next[*to / vertices]++] = *to % vertices;
            for (size_t i = 0, count = exchange(MPI_UINT32_T); i < count; i++) {
                uint32_t vertex = ((uint32_t *)in)[i];
                if (depths[vertex] == UINT32_MAX) depths[vertex] = depth, reached[found++] = vertex;
            }
        }
        uint32_t *old = frontier;
        frontier = reached, reached = old, len = found;
        MPI_Allreduce(&len, &longest, 1, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
    }
}

static long peak_memory(void) {
    char line[256];
    long kilobytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kilobytes);
    fclose(status);
    return 1024 * kilobytes;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (argc != 4) MPI_Abort(MPI_COMM_WORLD, 2);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Type_contiguous(2, MPI_UINT64_T, &entry_type);
    MPI_Type_commit(&entry_type);
    char kernel = argv[1][0];
    items = atol(argv[2]), round_len = atol(argv[3]), slots = 2 * items, vertices = items / DEGREE;

    int **counts[] = {&sent, &sent_at, &got, &got_at, &next};
    for (int i = 0; i < 5; i++) *counts[i] = calloc(ranks, sizeof(int));
    for (int rank = 0; rank < ranks; rank++) sent_at[rank] = next[rank] = rank * round_len;
    /* Only the pages that are used count as memory. */
    void **buffers[] = {&out, &in, &answers, &answered};
    for (int i = 0; i < 4; i++) *buffers[i] = malloc(ranks * round_len * sizeof(Entry));
    numbers = malloc(8 * items), results = malloc(8 * items), table = malloc(8 * TABLE);
    edges = malloc(4 * items), depths = malloc(4 * vertices);
    frontier = malloc(4 * vertices), reached = malloc(4 * vertices);
    uint64_t each = kernel == 'h' ? BINS : kernel == 'g' ? TABLE : kernel == 's' ? vertices : 0;
    for (size_t i = 0; i < items; i++) {
        numbers[i] = each ? scramble(me * items + i) % (each * ranks) : scramble(me * items + i);
        edges[i] = numbers[i], results[i] = kernel != 'h';
    }
    for (size_t i = 0; i < TABLE; i++) table[i] = scramble((size_t)me * TABLE + i);
    memset(depths, 0xff, 4 * vertices);
    if (kernel == 'l') {
        size_t wanted = round_len;
        round_len = least(round_len, 1024);
        in_rounds(insert);
        round_len = wanted;
    }

    FILE *reset = fopen("/proc/self/clear_refs", "w");
    fputs("5", reset), fclose(reset);
    long before = peak_memory();
    double best = 1e9;
    uint64_t sum = 0;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double time = -MPI_Wtime();
        if (kernel == 's') search();
        else in_rounds(kernel == 'h' ? histogram : kernel == 'g' ? gather : kernel == 'i' ? insert : lookup);
        time += MPI_Wtime();
        MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        best = time < best ? time : best, sum = 0;
        if (kernel == 's') {
            for (size_t i = 0; i < vertices; i++) sum += (i + 1) * depths[i], depths[i] = UINT32_MAX;
        } else if (kernel == 'i') {
            for (size_t slot = 0; slot < slots; slot++) sum += entries[slot].value;
            munmap(entries, slots * sizeof(Entry)), entries = NULL;
        } else {
            for (size_t i = 0; i < items; i++) sum += (i + 1) * results[i], results[i] = 0;
        }
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    }
    long bytes = peak_memory() - before;
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
    if (me == 0) printf("%f %ld %lu\n", best * 1e9 / items, bytes, sum);
    return MPI_Finalize();
}
