// Every operation, with requests, layouts and batches.

#include <complex.h>
#include <string.h>

#include "check.h"

#define HOLDS(words, ...) \
    CHECK(memcmp(words, (int64_t[]){__VA_ARGS__}, sizeof(int64_t[]){__VA_ARGS__}) == 0)

static const int64_t digits[] = {1, 2, 3, 4, 5, 6, 7, 8};

static void requests(void) {
    int64_t *words, back[8] = {0};
    onesided_window *window = allocate_words(8, &words);
    onesided_request *requests[8];
    open_epoch(window);

    for (size_t i = 0; i < 8; i++) OK(onesided_put(window, &digits[i], 8, next, i, &requests[i]));
    CHECK(onesided_request_is_done(requests[7]) || expected_route() != ONESIDED_ROUTE_MAPPED);
    onesided_request_free(requests[7]);
    OK(onesided_request_wait_all(requests, 7, NULL));
    for (size_t i = 0; i < 7; i++) CHECK(requests[i] == NULL);
    OK(onesided_flush_with(window, ONESIDED_ALL_RANKS, false, NULL));

    for (size_t i = 0; i < 8; i++) OK(onesided_get(window, &back[i], 8, next, i, &requests[i]));
    for (bool done = false; !done;) OK(onesided_request_test(&requests[0], &done));
    OK(onesided_request_wait(&requests[1], NULL));
    HOLDS(back, 1, 2);
    size_t index, seen = 0;
    for (;;) {
        OK(onesided_request_wait_any(requests, 8, &index, NULL));
        if (index == 8) break;
        CHECK(back[index] == digits[index] && requests[index] == NULL);
        seen++;
    }
    CHECK(seen == 6);

    bool holds;
    OK(onesided_drain(window, next));
    OK(onesided_holds_buffers(window, &holds));
    CHECK(!holds);
    close_epoch(window);
    OK(onesided_window_free(window));
}

static void accumulates_and_atomics(void) {
    int64_t *words, old[2], swapped[2], now;
    onesided_window *window = allocate_words(3, &words);
    onesided_request *request;
    open_epoch(window);
    OK(onesided_accumulate(window, &digits[2], 16, next, 0, ONESIDED_I64, ONESIDED_REPLACE, NULL));
    OK(onesided_get_accumulate(window, &digits[4], old, 16, next, 0, ONESIDED_I64, ONESIDED_PRODUCT,
                               &request));
    OK(onesided_request_wait(&request, NULL));
    HOLDS(old, 3, 4);
    OK(onesided_get_accumulate(window, NULL, old, 16, next, 0, ONESIDED_I64, ONESIDED_NO_OP, NULL));
    for (size_t i = 0; i < 2; i++)
        OK(onesided_compare_and_swap(window, &(int64_t){0}, &digits[6 + i], &swapped[i], next, 2,
                                     ONESIDED_I64));
    OK(onesided_fetch_and_op(window, NULL, &now, next, 2, ONESIDED_I64, ONESIDED_NO_OP));
    OK(onesided_flush_local_all(window));
    HOLDS(old, 15, 24);
    HOLDS(swapped, 0, 7);
    CHECK(now == 7);
    close_epoch(window);
    HOLDS(words, 15, 24, 7);
    OK(onesided_window_free(window));
}

// The element types are laid out as the C compiler lays out its own.
static void c_types(void) {
    // Static, so that the padding of the long double, which is sent too, is initialised.
    static struct mixed {
        long double wide;
        double complex product;
        struct { double value; int index; } best;
    } *all, mine = {0.5L, I, {0, 0}};
    mine.best.value = mine.best.index = (int)me;
    onesided_window *window;
    void *base;
    OK(onesided_window_allocate(world, sizeof mine, NULL, &window));
    OK(onesided_window_base(window, &base));
    all = base;
    *all = (struct mixed){1, 2, {-1, -1}};
    open_epoch(window);
    OK(onesided_accumulate(window, &mine.wide, sizeof mine.wide, next, offsetof(struct mixed, wide),
                           ONESIDED_LONG_DOUBLE, ONESIDED_SUM, NULL));
    OK(onesided_accumulate(window, &mine.product, 16, next, offsetof(struct mixed, product),
                           ONESIDED_COMPLEX_F64, ONESIDED_PRODUCT, NULL));
    OK(onesided_accumulate(window, &mine.best, 12, 0, offsetof(struct mixed, best),
                           ONESIDED_F64_INDEX, ONESIDED_MAX_LOC, NULL));
    close_epoch(window);
    CHECK(all->wide == 1.5L && all->product == 2 * I);
    CHECK(all->best.index == (me == 0 ? (int)ranks - 1 : -1));
    CHECK(onesided_element_supports(ONESIDED_F64, ONESIDED_MAX));
    CHECK(!onesided_element_supports(ONESIDED_F64, ONESIDED_BIT_OR));
    OK(onesided_window_free(window));
}

// Gets from the digits 1 to 8 through a layout, which it frees while the get is in flight.
static const int64_t *pick(onesided_window *window, size_t displacement, onesided_layout *layout,
                           size_t count, size_t limit) {
    static int64_t picked[8];
    size_t size;
    memset(picked, 0, sizeof picked);
    OK(onesided_layout_query(layout, &size, NULL, NULL, NULL));
    onesided_shape packed = {.count = limit ? limit : count * size};
    onesided_shape spread = {layout, count, limit};
    OK(onesided_get_shaped(window, picked, &packed, next, displacement, &spread, NULL));
    onesided_layout_free(layout);
    OK(onesided_flush(window, next));
    return picked;
}

static void layout_constructors(void) {
    int64_t *words;
    onesided_window *window = allocate_words(8, &words);
    onesided_layout *word, *pair, *made;
    memcpy(words, digits, sizeof digits);
    OK(onesided_layout_bytes(8, &word));
    OK(onesided_layout_bytes(16, &pair));
    open_epoch(window);

    OK(onesided_layout_strided(2, 2, 32, word, &made));
    HOLDS(pick(window, 1, made, 1, 0), 2, 3, 6, 7, 0);
    OK(onesided_layout_subarray(2, (size_t[]){2, 4}, (size_t[]){2, 1}, (size_t[]){0, 3}, word,
                                &made));
    HOLDS(pick(window, 0, made, 1, 0), 4, 8, 0);
    OK(onesided_layout_composite(2, (ptrdiff_t[]){48, 0}, (size_t[]){1, 1},
                                 (const onesided_layout *[]){pair, word}, &made));
    HOLDS(pick(window, 0, made, 1, 0), 7, 8, 1, 0);
    OK(onesided_layout_resized(word, 0, 24, &made));
    HOLDS(pick(window, 0, made, 3, 16), 1, 4, 0);

    size_t size;
    ptrdiff_t extent, start, end;
    OK(onesided_layout_indexed(2, (ptrdiff_t[]){16, -8}, (size_t[]){2, 1}, word, &made));
    OK(onesided_layout_query(made, &size, &extent, &start, &end));
    CHECK(size == 24 && extent == 40 && start == -8 && end == 32);
    HOLDS(pick(window, 1, made, 1, 0), 4, 5, 1, 0);

    close_epoch(window);
    onesided_layout_free(word);
    onesided_layout_free(pair);
    OK(onesided_window_free(window));
}

static void shaped_operations(void) {
    int64_t *words, old[4] = {0};
    onesided_window *window = allocate_words(4, &words);
    onesided_layout *word, *every_other, *absolute;
    OK(onesided_layout_bytes(8, &word));
    OK(onesided_layout_resized(word, 0, 16, &every_other));
    OK(onesided_layout_indexed(1, &(ptrdiff_t){(ptrdiff_t)&digits[6]}, &(size_t){2}, word,
                               &absolute));
    onesided_shape packed = {.count = 16};
    onesided_shape spread = {every_other, 2, 0}, by_address = {absolute, 1, 0};
    open_epoch(window);
    OK(onesided_put_shaped(window, NULL, &by_address, next, 0, &spread, NULL));
    OK(onesided_accumulate_shaped(window, digits, &spread, next, 1, &spread, ONESIDED_I64,
                                  ONESIDED_SUM, NULL));
    OK(onesided_flush(window, next));
    OK(onesided_get_accumulate_shaped(window, digits, &packed, old, &spread, next, 0, &spread,
                                      ONESIDED_I64, ONESIDED_SUM, NULL));
    close_epoch(window);
    HOLDS(old, 7, 0, 8, 0);
    HOLDS(words, 8, 1, 10, 3);
    onesided_layout_free(absolute);
    onesided_layout_free(every_other);
    onesided_layout_free(word);
    OK(onesided_window_free(window));
}

static void batches(void) {
    int64_t *words, back[4] = {0};
    onesided_window *window = allocate_words(6, &words);
    size_t local[] = {0, 2, 3}, remote[] = {4, 0, 2}, lengths[] = {2, 1, 1};
    onesided_batch_options options = {.struct_size = sizeof options, .unit = 8, .post_size = 2};
    onesided_batch *batch;
    onesided_request *request;
    FAILS(RANGE, "entry 2",
          onesided_batch_prepare(window, next, 3, local, remote, lengths, 24, &options, &batch));
    OK(onesided_batch_prepare(window, next, 3, local, remote, lengths, 32, &options, &batch));
    open_epoch(window);
    FAILS(ARGUMENT, "`origin`", onesided_put_batch(window, batch, NULL, NULL));
    OK(onesided_put_batch(window, batch, digits, NULL));
    OK(onesided_flush(window, next));
    OK(onesided_accumulate_batch(window, batch, &digits[4], ONESIDED_I64, ONESIDED_SUM, NULL));
    OK(onesided_flush(window, next));
    OK(onesided_get_batch(window, batch, back, &request));
    onesided_batch_free(batch);
    OK(onesided_request_wait(&request, NULL));
    HOLDS(back, 6, 8, 10, 12);
    close_epoch(window);
    HOLDS(words, 10, 0, 12, 0, 6, 8);
    OK(onesided_window_free(window));
}

static void notifications(void) {
    enum { COUNTER = ONESIDED_NOTIFY_COUNTERS - 1 };
    int64_t *words;
    uint64_t count;
    onesided_window *window = allocate_words(2, &words);
    onesided_shape word = {.count = 8};
    open_epoch(window);
    OK(onesided_put_notify(window, &digits[0], 8, next, 0, COUNTER));
    OK(onesided_put_notify_shaped(window, &digits[1], &word, next, 1, &word, COUNTER));
    OK(onesided_wait_notifications(window, COUNTER, 2, &count, NULL));
    CHECK(count == 2);
    HOLDS(words, 1, 2);
    OK(onesided_notifications(window, 0, &count));
    CHECK(count == 0);
    close_epoch(window);
    OK(onesided_window_free(window));
}

void test_operations(void) {
    requests();
    accumulates_and_atomics();
    c_types();
    layout_constructors();
    shaped_operations();
    batches();
    notifications();
}
