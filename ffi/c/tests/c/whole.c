// One rank's bad argument fails a collective call on all, and buffers may overlap.

#include <stdint.h>

#include "check.h"

enum { MOST_RANKS = 8, WORD = sizeof(int64_t), LONG = 20000 };

// The call fails on every rank, and the next one is in step.
#define FAILS_ON_ALL(call) (CHECK((call) != ONESIDED_OK), in_step())
// `bad` on the last rank, and `good` on the others.
#define ONE(bad, good) (me == ranks - 1 ? (bad) : (good))

static void in_step(void) {
    static int64_t calls;
    int64_t sum = ++calls;
    OK(onesided_allreduce(world, &sum, WORD, ONESIDED_I64, ONESIDED_SUM));
    CHECK(sum == calls * (int64_t)ranks);
}

static void collectives(void) {
    int64_t in[MOST_RANKS] = {0}, out[MOST_RANKS];
    size_t lens[MOST_RANKS], wrong[MOST_RANKS], huge[MOST_RANKS], last = ranks - 1;
    for (size_t rank = 0; rank < ranks; rank++)
        lens[rank] = WORD, wrong[rank] = 1, huge[rank] = SIZE_MAX;
    const size_t overflowing[] = {SIZE_MAX, SIZE_MAX / 4};
    for (size_t nth = 0; nth < 2; nth++) {
        size_t len = ONE(overflowing[nth], WORD);
        FAILS_ON_ALL(onesided_broadcast(world, in, len, 0));
        FAILS_ON_ALL(onesided_scan(world, in, len, ONESIDED_U8, ONESIDED_SUM));
        FAILS_ON_ALL(onesided_allgather(world, in, len, out));
        FAILS_ON_ALL(onesided_gather(world, in, len, out, 0));
        FAILS_ON_ALL(onesided_allgatherv(world, in, len, out, lens));
        FAILS_ON_ALL(onesided_alltoall(world, in, len, out));
    }
    FAILS_ON_ALL(onesided_broadcast(world, ONE(NULL, in), WORD, 0));
    FAILS_ON_ALL(onesided_broadcast(world, in, WORD, ONE(ranks, 0)));
    FAILS_ON_ALL(onesided_allgather(world, ONE(NULL, in), WORD, out));
    FAILS_ON_ALL(onesided_allgather(world, in, WORD, ONE(NULL, out)));
    FAILS_ON_ALL(onesided_gather(world, in, WORD, NULL, last));
    FAILS_ON_ALL(onesided_reduce(world, in, WORD, ONE(999u, ONESIDED_I64), ONESIDED_SUM, 0));
    FAILS_ON_ALL(onesided_reduce(world, in, WORD, ONESIDED_I64, ONE(999u, ONESIDED_SUM), 0));
    FAILS_ON_ALL(onesided_gatherv(world, in, WORD, out, wrong, last));
    FAILS_ON_ALL(onesided_allgatherv(world, in, WORD, out, ONE(wrong, lens)));
    FAILS_ON_ALL(onesided_alltoallv(world, in, ONE(huge, lens), out, lens));
    FAILS_ON_ALL(onesided_alltoallv(world, in, lens, out, ONE(wrong, lens)));
    FAILS_ON_ALL(onesided_alltoallv(world, in, lens, out, ONE(NULL, lens)));
    if (ranks > 1) FAILS_ON_ALL(onesided_broadcast(world, in, ONE(2 * WORD, WORD), 0));
}

static void fence_and_overlap(void) {
    int64_t *words;
    onesided_window *window = allocate_words(LONG + 1, &words);
    for (int at = 0; at <= LONG; at++) words[at] = at;
    FAILS_ON_ALL(onesided_fence(window, ONE(1u << 20, 0u)));
    OK(onesided_fence(window, 0));
    OK(onesided_accumulate(window, words, LONG * WORD, me, 1, ONESIDED_I64, ONESIDED_SUM, NULL));
    OK(onesided_fence(window, ONESIDED_ASSERT_NO_SUCCEED));
    for (int at = 1; at <= LONG; at++) CHECK(words[at] == 2 * at - 1);
    OK(onesided_window_free(window));
}

static void a_gather_may_overwrite_its_indices(void) {
    const size_t len = 64 * ranks;
    size_t indices[LONG + 1];
    onesided_array *array;
    void *base;
    OK(onesided_array_create(world, 1, &len, ONESIDED_U64, ONESIDED_DISTRIBUTION_BLOCK, &array));
    OK(onesided_array_local(array, &base, NULL, NULL, NULL));
    for (size_t at = 0; at < 64; at++) ((size_t *)base)[at] = 1000 + 64 * me + at;
    OK(onesided_array_sync(array));
    for (size_t at = 0; at < LONG; at++) indices[at] = at % len;
    OK(onesided_array_gather(array, indices, LONG, indices + 1));
    for (size_t at = 0; at < LONG; at++) CHECK(indices[at + 1] == 1000 + at % len);
    OK(onesided_array_free(array));
}

void test_whole_calls(void) {
    CHECK(ranks <= MOST_RANKS);
    collectives();
    fence_and_overlap();
    a_gather_may_overwrite_its_indices();
}
