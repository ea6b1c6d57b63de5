// Collectives, groups, reports, waits and callbacks.

#include <stdlib.h>
#include <string.h>

#include "check.h"

static void collectives(void) {
    size_t *all = calloc(ranks, sizeof *all), word = me + 40;
    OK(onesided_broadcast(world, &word, sizeof word, ranks - 1));
    CHECK(word == ranks + 39);
    all[me] = me * me;
    OK(onesided_allgather(world, &all[me], sizeof *all, all));
    for (size_t rank = 0; rank < ranks; rank++) CHECK(all[rank] == rank * rank);
    if (ranks > 1) FAILS(ARGUMENT, "gives", onesided_allgather(world, &word, me ? 8 : 4, all));
    free(all);
}

static void a_window_outlives_the_handle_of_its_group(void) {
    size_t members[] = {ranks - 1, 0}, rank, len;
    if (ranks < 2 || (me != members[0] && me != members[1])) return;
    onesided_world *pair;
    onesided_window *window;
    OK(onesided_subgroup(world, members, 2, 7, &pair));
    OK(onesided_rank(pair, &rank));
    CHECK(members[rank] == me);
    OK(onesided_window_allocate(pair, 100 + me, NULL, &window));
    onesided_world_free(pair);
    OK(onesided_window_segment_of(window, 1 - rank, &len, NULL, NULL));
    CHECK(len == 100 + members[1 - rank]);
    OK(onesided_window_free(window));
}

static void reports(void) {
    const char *text;
    uint64_t count;
    onesided_route route;
    CHECK(strchr(onesided_version(), '.'));
    OK(onesided_info(world, "ucx_version", &text));
    CHECK(strncmp(text, "1.", 2) == 0);
    OK(onesided_info(world, "settings", &text));
    CHECK(strstr(text, "ONESIDED_IN_FLIGHT=1"));
    FAILS(ARGUMENT, "launcher", onesided_info(world, "colour", &text));
    OK(onesided_stat(world, "frames", &count));
    FAILS(ARGUMENT, "frames", onesided_stat(world, "colour", &count));

    OK(onesided_route_to(world, next, &route, &text));
    CHECK(route == expected_route() && *text);
}

static bool count_down(void *remaining) { return --*(int *)remaining <= 0; }
static bool never(void *unused) { return (void)unused, false; }
static bool is_unset(void *flag) { return !*(bool *)flag; }

static void waits(void) {
    int remaining = 5;
    OK(onesided_wait_until(world, "five calls", count_down, &remaining, NULL));
    CHECK(remaining == 0);
    OK(onesided_progress(world, NULL));

    onesided_wait_options brief = {.struct_size = sizeof brief, .timeout_ns = 2000000};
    for (brief.mode = ONESIDED_WAIT_DEFAULT; brief.mode <= ONESIDED_WAIT_BLOCK; brief.mode++)
        FAILS(TIMEOUT, "a miracle", onesided_wait_until(world, "a miracle", never, NULL, &brief));

    static bool interrupt;
    OK(onesided_set_idle_hook(world, 1000000, is_unset, &interrupt));
    interrupt = true;
    FAILS(INTERRUPTED, "", onesided_wait_until(world, "a miracle", never, NULL, NULL));
    interrupt = false;
}

static int gather_over(void *group, const void *mine, void *all, size_t len) {
    return onesided_allgather(group, mine, len, all);
}

static int fail_to_gather(void *unused, const void *mine, void *all, size_t len) {
    return (void)unused, (void)mine, (void)all, (void)len, 42;
}

static void a_second_runtime_starts_from_an_allgather(void) {
    onesided_world *second;
    size_t word = me;
    FAILS(BOOTSTRAP, "42", onesided_init_with(NULL, me, ranks, fail_to_gather, NULL, &second));
    CHECK(second == NULL);
    OK(onesided_init_with(NULL, me, ranks, gather_over, world, &second));
    OK(onesided_broadcast(second, &word, sizeof word, ranks - 1));
    CHECK(word == ranks - 1);
    OK(onesided_finalize(second));
}

void test_world(void) {
    collectives();
    a_window_outlives_the_handle_of_its_group();
    reports();
    waits();
    a_second_runtime_starts_from_an_allgather();
}
