// What the C tests share. Every rank runs every test, and the first failure ends the job.

#pragma once

#include <onesided.h>

extern onesided_world *world;
// Ranks form a ring: each works on `next`, and sees the work of `previous`.
extern size_t me, ranks, next, previous;

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == ONESIDED_OK)
// The call returns this status, and its message holds these words.
#define FAILS(status, words, call) CHECK((call) == ONESIDED_ERR_##status && last_error_says(words))

void check(bool holds, const char *text, const char *file, int line);
bool last_error_says(const char *words);

// The route to `next` in the environment that the harness has set.
onesided_route expected_route(void);
// A window of `count` zeroed int64_t, with displacements that count them.
onesided_window *allocate_words(size_t count, int64_t **words);
// Starts the epoch in which most tests run, once every rank has set its memory up.
void open_epoch(onesided_window *window);
// Ends it, once the operations of every rank are visible.
void close_epoch(onesided_window *window);

void test_world(void);
void test_windows(void);
void test_operations(void);
void test_arrays(void);
void test_agents(void);
void test_transfers(void);
void test_bad_input(void);
void test_whole_calls(void);
