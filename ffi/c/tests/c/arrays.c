// Arrays and collectives.

#include <stdlib.h>

#include "check.h"

enum { MOST_RANKS = 8, ROWS = 5, COLUMNS = 7 };

static void reductions(void) {
    int64_t sums[] = {1, (int64_t)me};
    OK(onesided_allreduce(world, sums, sizeof sums, ONESIDED_I64, ONESIDED_SUM));
    CHECK(sums[0] == (int64_t)ranks && sums[1] == (int64_t)(ranks * (ranks - 1) / 2));

    double last = (double)me;
    OK(onesided_reduce(world, &last, sizeof last, ONESIDED_F64, ONESIDED_MAX, 0));
    CHECK(last == (double)(me == 0 ? ranks - 1 : me));

    uint32_t count = 2;
    OK(onesided_scan(world, &count, sizeof count, ONESIDED_U32, ONESIDED_SUM));
    CHECK(count == 2 * (me + 1));

    FAILS(TYPE, "whole", onesided_allreduce(world, sums, 12, ONESIDED_I64, ONESIDED_SUM));
    FAILS(OP, "BitOr", onesided_scan(world, &last, sizeof last, ONESIDED_F64, ONESIDED_BIT_OR));
    // One rank's bad argument fails the call on all.
    FAILS(ARGUMENT, "`data`",
          onesided_allreduce(world, me == 0 ? NULL : sums, 8, ONESIDED_I64, ONESIDED_SUM));
}

static void exchanges(void) {
    size_t words[MOST_RANKS], result[MOST_RANKS], lens[MOST_RANKS], result_lens[MOST_RANKS];
    OK(onesided_gather(world, &me, sizeof me, me == 0 ? result : NULL, 0));
    for (size_t rank = 0; me == 0 && rank < ranks; rank++) CHECK(result[rank] == rank);

    for (size_t rank = 0; rank < ranks; rank++) words[rank] = 10 * me + rank;
    OK(onesided_alltoall(world, words, sizeof *words, result));
    for (size_t rank = 0; rank < ranks; rank++) CHECK(result[rank] == 10 * rank + me);
    OK(onesided_alltoall(world, words, sizeof *words, words));
    for (size_t rank = 0; rank < ranks; rank++) CHECK(words[rank] == result[rank]);

    // Rank `i` gives `i` bytes to each, so the last byte is that of the last rank.
    unsigned char bytes[MOST_RANKS * MOST_RANKS], all[3][MOST_RANKS * MOST_RANKS] = {{0}};
    for (size_t at = 0; at < sizeof bytes; at++) bytes[at] = (unsigned char)me;
    for (size_t rank = 0; rank < ranks; rank++) lens[rank] = me, result_lens[rank] = rank;
    OK(onesided_allgatherv(world, bytes, me, all[0], result_lens));
    OK(onesided_alltoallv(world, bytes, lens, all[1], result_lens));
    OK(onesided_gatherv(world, bytes, me, all[2], me == 0 ? result_lens : NULL, 0));
    for (size_t rank = 0, at = 0; rank < ranks; rank++) {
        for (size_t end = at + rank; at < end; at++) {
            CHECK(all[0][at] == rank && all[1][at] == rank && all[2][at] == (me == 0 ? rank : 0));
        }
    }
    FAILS(ARGUMENT, "expects", onesided_allgatherv(world, bytes, me + 1, all[0], result_lens));
}

static void array_of(onesided_distribution distribution) {
    const size_t shape[] = {ROWS, COLUMNS}, origin[] = {0, 0}, corner[] = {3, 5}, pair[] = {2, 2};
    onesided_array *array;
    OK(onesided_array_create(world, 2, shape, ONESIDED_I64, distribution, &array));

    // Each element starts as its own index.
    size_t starts[2], counts[2], steps[2], owner, offset;
    void *base;
    OK(onesided_array_local(array, &base, starts, counts, steps));
    for (size_t at = 0; at < counts[0] * counts[1]; at++) {
        size_t row = starts[0] + at / counts[1] * steps[0];
        size_t index = row * COLUMNS + starts[1] + at % counts[1] * steps[1];
        ((int64_t *)base)[at] = (int64_t)index;
        OK(onesided_array_locate(array, index, &owner, &offset));
        CHECK(owner == me && offset == at);
    }
    OK(onesided_array_sync(array));
    int64_t all[ROWS * COLUMNS], picked[3] = {0};
    OK(onesided_array_get(array, origin, shape, all));
    for (int index = 0; index < ROWS * COLUMNS; index++) CHECK(all[index] == index);
    OK(onesided_array_sync(array));

    const int64_t values[] = {100, 200, 300, 400};
    const size_t twice[] = {1, 1}, wanted[] = {34, 1, 8}, beyond[] = {2, 35};
    if (me == 0) OK(onesided_array_put(array, origin, pair, values));
    OK(onesided_array_flush(array));
    OK(onesided_barrier(world));
    OK(onesided_array_accumulate(array, corner, pair, values, ONESIDED_SUM));
    OK(onesided_array_scatter(array, twice, 2, values, ONESIDED_SUM));
    FAILS(RANGE, "entry 1", onesided_array_scatter(array, beyond, 2, values, ONESIDED_SUM));
    FAILS(RANGE, "35", onesided_array_gather(array, beyond, 2, picked));
    CHECK(picked[0] == 0);
    FAILS(RANGE, "3..8", onesided_array_put(array, corner, shape, all));
    FAILS(ARGUMENT, "`result`", onesided_array_get(array, origin, pair, NULL));
    OK(onesided_array_sync(array));
    OK(onesided_array_gather(array, wanted, 3, picked));
    int64_t each = (int64_t)ranks;
    CHECK(picked[0] == 34 + 400 * each && picked[1] == 200 + 300 * each && picked[2] == 400);
    OK(onesided_array_free(array));

    FAILS(ARGUMENT, "9 is not",
          onesided_array_create(world, 2, shape, ONESIDED_I64, me == 0 ? 9 : 0, &array));
    CHECK(array == NULL);
}

static void notified_get(void) {
    int64_t *words, word = 0;
    onesided_window *window = allocate_words(1, &words);
    words[0] = 7;
    open_epoch(window);
    OK(onesided_get_notify(window, &word, sizeof word, next, 0, 2));
    OK(onesided_wait_notifications(window, 2, 1, NULL, NULL));
    words[0] = 8;
    close_epoch(window);
    CHECK(word == 7);
    OK(onesided_window_free(window));
}

void test_arrays(void) {
    CHECK(ranks <= MOST_RANKS);
    reductions();
    exchanges();
    array_of(ONESIDED_DISTRIBUTION_BLOCK);
    array_of(ONESIDED_DISTRIBUTION_CYCLIC);
    notified_get();
}
