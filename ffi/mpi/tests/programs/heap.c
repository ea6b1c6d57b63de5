/* Under `onesided run --share-heap`, malloc behaves as ever, and neighbours map what it gives. */
#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "heap.h"

enum { MIB = 1 << 20, BYTES = 100000 };

static int holds(const char *bytes, size_t size, char byte) {
    return size == 0 || (bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

/* In whole MiB, of which it looks at one at least. Addresses that are not mapped have none. */
static long committed(uintptr_t start, size_t size) {
    static unsigned char states[MIB / 4096];
    long page = sysconf(_SC_PAGESIZE), count = 0;
    for (uintptr_t at = start & -page; at < start + size; at += MIB)
        if (mincore((void *)at, MIB, states) == 0)
            for (int i = 0; i < MIB / page; i++) count += states[i] & 1;
    return count * page / MIB;
}

static void every_way_to_allocate_is_mapped(void) {
    static char in_data[BYTES];
    char on_stack[BYTES];
    void *aligned = NULL, *small = malloc(100);
    CHECK(posix_memalign(&aligned, 4 * MIB, BYTES) == 0 && (uintptr_t)aligned % (4 * MIB) == 0);
    void *blocks[] = {malloc(BYTES), calloc(BYTES, 1), realloc(malloc(10), BYTES), aligned, valloc(BYTES),
                      memalign(256, BYTES), aligned_alloc(32, BYTES), reallocarray(NULL, BYTES, 1), malloc(50 * MIB)};
    CHECK((uintptr_t)blocks[4] % sysconf(_SC_PAGESIZE) == 0 && (uintptr_t)blocks[5] % 256 == 0);
    for (int i = 0; i < LENGTH(blocks); i++) {
        CHECK(malloc_usable_size(blocks[i]) >= BYTES && is_mapped((char *)blocks[i] + 8, BYTES - 8));
        free(blocks[i]);
    }
    CHECK(!is_mapped(in_data, BYTES) && !is_mapped(on_stack, BYTES) && !is_mapped(small, 100));
    free(small);
}

static void bad_requests_fail_as_ever(void) {
    volatile size_t absurd = (size_t)1 << 60;
    void *block = malloc(BYTES);
    errno = 0;
    CHECK(!malloc(absurd) && errno == ENOMEM && !calloc(absurd, 16) && !malloc(absurd * 16 - 1));
    CHECK(posix_memalign(&block, 24, BYTES) == EINVAL && posix_memalign(&block, 2, BYTES) == EINVAL);
    void *volatile same = block;
    CHECK(!realloc(same, absurd) && malloc_usable_size(block) >= BYTES);
    errno = EDOM;
    CHECK(!realloc(block, 0) && errno == EDOM);
}

static void contents_survive_realloc_and_calloc_clears(void) {
    const size_t sizes[] = {100, 9000, 9100, 300000, 5 * MIB, 4 * MIB, 400000, 20000, 50};
    char *block = NULL;
    for (int i = 0; i < LENGTH(sizes); i++) {
        block = realloc(block, sizes[i]);
        CHECK(i == 0 || holds(block, sizes[i] < sizes[i - 1] ? sizes[i] : sizes[i - 1], i));
        memset(block, i + 1, sizes[i]);
        for (int round = 0; round < 2; round++) {
            char *zeroed = calloc(sizes[i], 1);
            CHECK(holds(zeroed, sizes[i], 0));
            free(memset(zeroed, 1, sizes[i]));
        }
    }
    free(block);
}

static void only_touched_pages_exist_until_they_are_freed(void) {
    char *sparse = calloc(256, MIB), *many[64];
    uintptr_t places[LENGTH(many)];
    sparse[100 * MIB] = 1;
    sparse = realloc(sparse, 300 * MIB);
    if (fork() == 0) _exit(committed((uintptr_t)sparse, 300 * MIB) > 8 || sparse[100 * MIB] != 1);
    int status;
    CHECK(wait(&status) > 0 && status == 0 && committed((uintptr_t)sparse, 300 * MIB) <= 8);
    free(sparse);

    long before = 0, after = 0;
    for (int i = 0; i < LENGTH(many); i++) places[i] = (uintptr_t)(many[i] = memset(malloc(MIB), 1, MIB));
    for (int i = 0; i < LENGTH(many); i++) before += committed(places[i], 1);
    for (int i = 0; i < LENGTH(many); i++) free(many[i]);
    for (int i = 0; i < LENGTH(many); i++) after += committed(places[i], 1);
    CHECK(before == LENGTH(many) && after < before / 4);
}

static _Atomic(char *) passed_around;
static atomic_int is_over;

/* Each block says its own size, and is freed by whichever thread comes next. */
static void *churn(void *seed) {
    unsigned state = (uintptr_t)seed;
    for (int round = 0; round < 2000 || !is_over; round++) {
        char pages = 1 + rand_r(&state) % 100;
        char *other = atomic_exchange(&passed_around, memset(malloc(pages * 4096), pages, pages * 4096));
        CHECK(!other || holds(other, other[0] * 4096, other[0]));
        free(other);
    }
    return NULL;
}

static void a_child_has_its_own_heap(void) {
    char *block = memset(malloc(BYTES), 1, BYTES), *other = memset(malloc(BYTES), 1, BYTES), byte;
    int turn[2], status;
    CHECK(pipe(turn) == 0);
    if (fork() == 0) {
        CHECK(read(turn[0], &byte, 1) == 1 && holds(block, BYTES, 1));
        free(memset(other, 3, BYTES));
        block = realloc(block, 2 * BYTES);
        _exit(!holds(block, BYTES, 1) || !holds(calloc(BYTES, 1), BYTES, 0));
    }
    memset(block, 2, BYTES);
    CHECK(write(turn[1], "", 1) == 1 && wait(&status) > 0 && status == 0);
    CHECK(holds(block, BYTES, 2) && holds(other, BYTES, 1));
    free(block), free(other), close(turn[0]), close(turn[1]);
}

static void threads_allocate_while_one_forks(void) {
    pthread_t threads[3];
    for (long i = 0; i < LENGTH(threads); i++) pthread_create(&threads[i], NULL, churn, (void *)i);
    for (int i = 0; i < 5; i++) a_child_has_its_own_heap();
    is_over = 1;
    for (int i = 0; i < LENGTH(threads); i++) pthread_join(threads[i], NULL);
}

/* A daemon closes all descriptors, and its files may then get their numbers. */
static void a_file_in_the_place_of_the_heaps_is_left_alone(void) {
    char *large = memset(malloc(40 * MIB), 1, MIB), found;
    int file = fileno(tmpfile());
    for (long at = 0; at < 128; at++) CHECK(pwrite(file, "x", 1, at * MIB) == 1);
    for (int number = 3; number < 300; number++) dup2(file, number);
    a_child_has_its_own_heap();
    large = realloc(large, 50 * MIB);
    CHECK(holds(large, MIB, 1));
    free(large);
    for (long at = 0; at < 128; at++) CHECK(pread(file, &found, 1, at * MIB) == 1 && found == 'x');
}

int main(int count, char **words) {
    if (count > 1 && strcmp(words[1], "alone") == 0) {
        only_touched_pages_exist_until_they_are_freed();
        bad_requests_fail_as_ever();
        contents_survive_realloc_and_calloc_clears();
        threads_allocate_while_one_forks();
        a_file_in_the_place_of_the_heaps_is_left_alone();
        return 0;
    }
    char *volatile early = malloc(BYTES);
    if (count > 1 && strcmp(words[1], "twice") == 0) free(early), free(early);
    start();
    if (count > 1) {
        CHECK(!is_mapped(early, BYTES));
    } else {
        CHECK(is_mapped(early, BYTES) && is_mapped_when_attached(early, BYTES));
        every_way_to_allocate_is_mapped();
        a_child_has_its_own_heap();
    }
    MPI_Finalize();
    return 0;
}
