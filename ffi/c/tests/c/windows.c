// Each kind of window, and each kind of epoch.

#include <stdlib.h>

#include "check.h"

// Passes each rank's number to the next under a fence.
static void pass_on(onesided_window *window, size_t displacement, const size_t *arrival) {
    OK(onesided_fence(window, ONESIDED_ASSERT_NO_PRECEDE));
    OK(onesided_put(window, &next, sizeof next, next, displacement, NULL));
    OK(onesided_fence(window, ONESIDED_ASSERT_NO_SUCCEED));
    CHECK(*arrival == me);
}

static void over_own_memory(void) {
    size_t *word = malloc(sizeof *word);
    onesided_window *window;
    *word = SIZE_MAX;
    OK(onesided_window_expose(world, word, sizeof *word, NULL, &window));
    pass_on(window, 0, word);
    FAILS(WINDOW_KIND, "", onesided_window_attach(window, &window, 8));
    OK(onesided_window_free(window));
    free(word);
}

static void over_the_runtimes_memory(void) {
    onesided_memory *memory;
    onesided_window *window;
    onesided_route allocated, created;
    void *base;
    OK(onesided_memory_allocate(world, 256, &base, &memory));
    size_t *word = (size_t *)base + 3;
    CHECK((uintptr_t)base % 64 == 0 && *word == 0);
    *word = SIZE_MAX;
    OK(onesided_window_expose(world, word, sizeof *word, NULL, &window));
    OK(onesided_route_to(world, next, &allocated, NULL));
    OK(onesided_window_route_to(window, next, &created));
    CHECK(created == allocated);
    pass_on(window, 0, word);
    OK(onesided_window_free(window));
    onesided_memory_free(memory);
}

static void dynamic(void) {
    size_t word = SIZE_MAX, address = (size_t)&word, *addresses = calloc(ranks, sizeof address);
    onesided_window *window;
    OK(onesided_window_dynamic(world, NULL, &window));
    OK(onesided_window_attach(window, &word, sizeof word));
    FAILS(ATTACH, "", onesided_window_attach(window, &word, 1));
    OK(onesided_allgather(world, &address, sizeof address, addresses));
    pass_on(window, addresses[next], &word);
    OK(onesided_window_detach(window, &word));
    FAILS(ATTACH, "", onesided_window_detach(window, &word));
    OK(onesided_window_free(window));
    free(addresses);
}

static void shared(onesided_hints hints, size_t step) {
    onesided_window_options options = {.struct_size = sizeof options, .unit = 4, .hints = hints};
    onesided_window *window;
    size_t len, unit;
    void *first, *theirs, *mine;
    OK(onesided_window_allocate_shared(world, 12, &options, &window));
    OK(onesided_window_segment_of(window, 0, NULL, NULL, &first));
    OK(onesided_window_segment_of(window, next, &len, &unit, &theirs));
    OK(onesided_window_base(window, &mine));
    CHECK(len == 12 && unit == 4);
    CHECK(step ? theirs == (char *)first + step * next : (uintptr_t)theirs % 64 == 0);
    open_epoch(window);
    *(int32_t *)theirs = (int32_t)next + 1;
    close_epoch(window);
    CHECK(*(int32_t *)mine == (int32_t)me + 1);
    OK(onesided_window_free(window));
}

// On every route, also where operations travel as messages and loads do not.
static void epochs_order_the_loads_of_a_shared_window(void) {
    onesided_window *window;
    void *theirs, *mine;
    OK(onesided_window_allocate_shared(world, sizeof(int), NULL, &window));
    OK(onesided_window_segment_of(window, next, NULL, NULL, &theirs));
    OK(onesided_window_base(window, &mine));
    for (int round = 1; round <= 50; round++) {
        OK(onesided_fence(window, 0));
        OK(onesided_put(window, &round, sizeof round, next, 0, NULL));
        OK(onesided_fence(window, 0));
        CHECK(*(int *)theirs == round);
    }
    OK(onesided_fence(window, ONESIDED_ASSERT_NO_SUCCEED));
    for (int round = -1; round >= -50; round--) {
        *(int *)mine = round;
        OK(onesided_post(window, &previous, 1, 0));
        OK(onesided_start(window, &next, 1, 0));
        CHECK(*(int *)theirs == round);
        OK(onesided_complete(window));
        OK(onesided_wait(window));
    }
    OK(onesided_window_free(window));
}

static void an_exclusive_lock_guards_a_counter(void) {
    int64_t *words, value;
    onesided_window *window = allocate_words(1, &words);
    for (int round = 0; round < 10; round++) {
        OK(onesided_lock(window, ONESIDED_LOCK_EXCLUSIVE, 0, 0));
        OK(onesided_get(window, &value, sizeof value, 0, 0, NULL));
        OK(onesided_flush_local(window, 0));
        value++;
        OK(onesided_put(window, &value, sizeof value, 0, 0, NULL));
        OK(onesided_unlock(window, 0));
    }
    OK(onesided_barrier(world));
    OK(onesided_lock(window, ONESIDED_LOCK_SHARED, me, 0));
    CHECK(words[0] == (me == 0 ? 10 * (int64_t)ranks : 0));
    OK(onesided_unlock(window, me));
    OK(onesided_window_free(window));
}

static bool exposure_has_ended(void *window) {
    bool done;
    OK(onesided_test(window, &done));
    return done;
}

static void post_start_complete_wait(void) {
    int64_t *words;
    onesided_window *window = allocate_words(1, &words);
    for (int64_t round = 1; round <= 2; round++) {
        OK(onesided_post(window, &previous, 1, 0));
        OK(onesided_start(window, &next, 1, 0));
        OK(onesided_put(window, &round, sizeof round, next, 0, NULL));
        OK(onesided_complete(window));
        OK(round == 1 ? onesided_wait(window)
                      : onesided_wait_until(world, "a put", exposure_has_ended, window, NULL));
        CHECK(words[0] == round);
    }
    OK(onesided_post(window, NULL, 0, 0));
    OK(onesided_wait(window));
    OK(onesided_window_free(window));
}

void test_windows(void) {
    over_own_memory();
    over_the_runtimes_memory();
    dynamic();
    shared(0, 12);
    shared(ONESIDED_HINT_PADDED_SEGMENTS, 0);
    epochs_order_the_loads_of_a_shared_window();
    an_exclusive_lock_guards_a_counter();
    post_start_complete_wait();
}
