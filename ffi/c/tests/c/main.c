#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

onesided_world *world;
size_t me, ranks, next, previous;

void check(bool holds, const char *text, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: rank %zu: failed: %s\n  latest error: %s\n", file, line, me, text,
            onesided_error_message());
    onesided_abort(world, EXIT_FAILURE, "a check failed");
    exit(EXIT_FAILURE);
}

bool last_error_says(const char *words) { return strstr(onesided_error_message(), words) != NULL; }

onesided_route expected_route(void) {
    const char *forced = getenv("ONESIDED_ROUTE");
    if (forced) return strcmp(forced, "rdma") == 0 ? ONESIDED_ROUTE_RDMA : ONESIDED_ROUTE_FRAMED;
    if (!getenv("ONESIDED_SHM")) return ONESIDED_ROUTE_MAPPED;
    const char *transports = getenv("UCX_TLS");
    return transports && strstr(transports, "tcp") ? ONESIDED_ROUTE_FRAMED : ONESIDED_ROUTE_RDMA;
}

onesided_window *allocate_words(size_t count, int64_t **words) {
    onesided_window_options options = {.struct_size = sizeof options, .unit = sizeof **words};
    onesided_window *window;
    void *base;
    OK(onesided_window_allocate(world, count * sizeof **words, &options, &window));
    OK(onesided_window_base(window, &base));
    *words = base;
    return window;
}

void open_epoch(onesided_window *window) {
    OK(onesided_barrier(world));
    OK(onesided_lock_all(window, 0));
}

void close_epoch(onesided_window *window) {
    OK(onesided_flush_all(window));
    OK(onesided_barrier(world));
    OK(onesided_sync(window));
    OK(onesided_unlock_all(window));
}

int main(void) {
    CHECK(*onesided_error_message() == '\0');

    onesided_config *config;
    OK(onesided_config_new(&config));
    FAILS(SETTING, "adaptive", onesided_config_set(config, "ONESIDED_WAIT", "sometimes"));
    OK(onesided_config_set(config, "ONESIDED_IN_FLIGHT", "1MiB"));
    OK(onesided_init(config, &world));
    onesided_config_free(config);

    OK(onesided_rank(world, &me));
    OK(onesided_size(world, &ranks));
    next = (me + 1) % ranks;
    previous = (me + ranks - 1) % ranks;

    test_world();
    test_windows();
    test_operations();
    test_arrays();
    test_agents();
    test_transfers();
    test_bad_input();
    test_whole_calls();

    OK(onesided_finalize(world));
    if (me == 0) printf("C tests passed on %zu ranks\n", ranks);
    return EXIT_SUCCESS;
}
