// Bad arguments give a status and a message, and harm nothing.

#include <pthread.h>

#include "check.h"

#define REFUSES(name, call) FAILS(ARGUMENT, "`" name "` is a null pointer", call)

static void null_handles(void) {
    REFUSES("config", onesided_config_new(NULL));
    REFUSES("config", onesided_config_set(NULL, "ONESIDED_WAIT", "spin"));
    REFUSES("world", onesided_init(NULL, NULL));
    REFUSES("world", onesided_init_with(NULL, 0, 1, NULL, NULL, NULL));
    REFUSES("world", onesided_finalize(NULL));
    REFUSES("world", onesided_abort(NULL, 1, NULL));
    REFUSES("world", onesided_rank(NULL, NULL));
    REFUSES("world", onesided_barrier(NULL));
    REFUSES("world", onesided_progress(NULL, NULL));
    REFUSES("world", onesided_window_allocate(NULL, 0, NULL, NULL));
    REFUSES("window", onesided_window_free(NULL));
    REFUSES("window", onesided_put(NULL, NULL, 0, 0, 0, NULL));
    REFUSES("window", onesided_get_batch(NULL, NULL, NULL, NULL));
    REFUSES("window", onesided_fetch_and_op(NULL, NULL, NULL, 0, 0, 0, 0));
    REFUSES("window", onesided_flush(NULL, 0));
    REFUSES("layout", onesided_layout_bytes(8, NULL));
    REFUSES("layout", onesided_layout_query(NULL, NULL, NULL, NULL, NULL));
    REFUSES("request", onesided_request_test(NULL, NULL));
    REFUSES("request", onesided_request_wait(NULL, NULL));
    REFUSES("requests", onesided_request_wait_all(NULL, 1, NULL));
    onesided_config_free(NULL);
    onesided_world_free(NULL);
    onesided_window_abandon(NULL);
    onesided_memory_free(NULL);
    onesided_layout_free(NULL);
    onesided_batch_free(NULL);
    onesided_request_free(NULL);
}

static void null_arguments(onesided_window *window) {
    int64_t word = 0;
    size_t zero = 0;
    onesided_shape shape = {.count = 8};
    onesided_world *group;
    onesided_layout *layout;
    onesided_batch *batch;
    onesided_memory *memory;
    REFUSES("allgather", onesided_init_with(NULL, 0, 1, NULL, NULL, &group));
    REFUSES("size", onesided_size(world, NULL));
    REFUSES("ranks", onesided_subgroup(world, NULL, 1, 0, &group));
    REFUSES("data", onesided_broadcast(world, NULL, 8, 0));
    REFUSES("mine", onesided_allgather(world, NULL, 8, &word));
    REFUSES("done", onesided_wait_until(world, "", NULL, NULL, NULL));
    REFUSES("hook", onesided_set_idle_hook(world, 0, NULL, NULL));
    REFUSES("name", onesided_stat(world, NULL, NULL));
    REFUSES("base", onesided_memory_allocate(world, 8, NULL, &memory));
    REFUSES("base", onesided_window_base(window, NULL));
    REFUSES("origin", onesided_put(window, NULL, 8, next, 0, NULL));
    REFUSES("result", onesided_get(window, NULL, 8, next, 0, NULL));
    REFUSES("target_shape", onesided_put_shaped(window, &word, &shape, next, 0, NULL, NULL));
    REFUSES("origin", onesided_put_notify(window, NULL, 8, next, 0, 0));
    REFUSES("origin",
            onesided_fetch_and_op(window, NULL, &word, next, 0, ONESIDED_I64, ONESIDED_SUM));
    REFUSES("expected",
            onesided_compare_and_swap(window, NULL, &word, &word, next, 0, ONESIDED_I64));
    REFUSES("batch", onesided_put_batch(window, NULL, &word, NULL));
    REFUSES("remote", onesided_batch_prepare(window, 0, 1, &zero, NULL, &zero, 0, NULL, &batch));
    REFUSES("of", onesided_layout_strided(1, 1, 1, NULL, &layout));
    REFUSES("parts[i]", onesided_layout_composite(1, &(ptrdiff_t){0}, &zero,
                                                  &(const onesided_layout *){NULL}, &layout));
    REFUSES("ranks", onesided_post(window, NULL, 1, 0));
    REFUSES("done", onesided_test(window, NULL));
    OK(onesided_put(window, NULL, 0, next, 0, NULL));
}

static void bad_values(onesided_window *window) {
    double word = 1;
    onesided_shape four = {.count = 4}, eight = {.count = 8};
    onesided_request *request = (onesided_request *)&word;
    FAILS(RANK, "", onesided_put(window, &word, 8, ranks, 0, &request));
    CHECK(request == NULL);
    FAILS(RANK, "", onesided_flush(window, (size_t)-1));
    FAILS(RANGE, "", onesided_put(window, &word, 8, next, 1, NULL));
    FAILS(RANGE, "", onesided_put(window, &word, 8, next, SIZE_MAX / 8 + 1, NULL));
    FAILS(RANGE, "", onesided_get(window, &word, SIZE_MAX, next, 0, NULL));
    FAILS(LAYOUT, "", onesided_put_shaped(window, &word, &four, next, 0, &eight, NULL));
    FAILS(TYPE, "256", onesided_accumulate(window, &word, 8, next, 0, 256, ONESIDED_SUM, NULL));
    FAILS(TYPE, "",
          onesided_accumulate(window, &word, 7, next, 0, ONESIDED_F64, ONESIDED_SUM, NULL));
    FAILS(OP, "99", onesided_accumulate(window, &word, 8, next, 0, ONESIDED_F64, 99, NULL));
    FAILS(OP, "",
          onesided_accumulate(window, &word, 8, next, 0, ONESIDED_F64, ONESIDED_BIT_OR, NULL));
    FAILS(ARGUMENT, "onesided_lock_kind", onesided_lock(window, 2, next, 0));
    FAILS(ARGUMENT, "onesided_assert", onesided_fence(window, 1024));
    FAILS(ARGUMENT, "cannot have", onesided_start(window, &next, SIZE_MAX, 0));
    FAILS(ARGUMENT, "", onesided_put_notify(window, &word, 8, next, 0, ONESIDED_NOTIFY_COUNTERS));
    FAILS(EPOCH, "", onesided_lock_all(window, 0));
    FAILS(EPOCH, "", onesided_window_free(window));
    CHECK(onesided_error_rank() == -1);
}

static void options_of_other_versions(onesided_window *window) {
    struct {
        onesided_wait_options known;
        uint64_t future;
    } newer = {.known.struct_size = sizeof newer};
    OK(onesided_flush_with(window, next, false, &newer.known));
    newer.future = 1;
    FAILS(ARGUMENT, "this version", onesided_flush_with(window, next, false, &newer.known));

    onesided_wait_options options = {.mode = 99};
    FAILS(ARGUMENT, "struct_size", onesided_flush_with(window, next, false, &options));
    options.struct_size = offsetof(onesided_wait_options, mode);
    OK(onesided_flush_with(window, next, false, &options));
    options.struct_size = sizeof options;
    FAILS(ARGUMENT, "onesided_wait_mode", onesided_flush_with(window, next, false, &options));
}

static void one_ranks_mistake_fails_a_creation_on_all(void) {
    bool culprit = me == ranks - 1;
    onesided_window_options options = {.struct_size = sizeof options, .hints = culprit ? 1024 : 0};
    onesided_window *window;
    CHECK(onesided_window_allocate(world, 8, &options, &window) != ONESIDED_OK && window == NULL);
    CHECK(onesided_window_allocate(world, 8, NULL, culprit ? NULL : &window) != ONESIDED_OK);
    CHECK(onesided_window_allocate(world, culprit ? SIZE_MAX : 8, NULL, &window) != ONESIDED_OK);
    CHECK(onesided_window_expose(world, NULL, culprit ? 8 : 0, NULL, &window) != ONESIDED_OK);
    if (culprit) {
        FAILS(ARGUMENT, "not today", onesided_window_refuse(world, "not today"));
    } else {
        CHECK(onesided_window_dynamic(world, NULL, &window) != ONESIDED_OK);
    }
}

static void *fail_on_another_thread(void *unused) {
    CHECK(*onesided_error_message() == '\0');
    REFUSES("window", onesided_sync(NULL));
    return unused;
}

static void each_thread_has_its_own_message(void) {
    pthread_t thread;
    REFUSES("world", onesided_barrier(NULL));
    CHECK(pthread_create(&thread, NULL, fail_on_another_thread, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(last_error_says("`world`"));
}

static void a_name_appears_in_errors(void) {
    int64_t *words;
    onesided_window *window = allocate_words(1, &words);
    FAILS(ARGUMENT, "name", onesided_window_set_name(window, NULL));
    OK(onesided_window_set_name(window, "my\nwords"));
    FAILS(EPOCH, "on window \"my\\nwords\"", onesided_unlock_all(window));
    OK(onesided_window_free(window));
}

void test_bad_input(void) {
    a_name_appears_in_errors();
    null_handles();
    each_thread_has_its_own_message();
    one_ranks_mistake_fails_a_creation_on_all();

    int64_t *words, seven = 7;
    onesided_window *window = allocate_words(1, &words);
    FAILS(EPOCH, "", onesided_put(window, &seven, 8, next, 0, NULL));
    open_epoch(window);
    null_arguments(window);
    bad_values(window);
    options_of_other_versions(window);
    OK(onesided_accumulate(window, &seven, 8, next, 0, ONESIDED_I64, ONESIDED_SUM, NULL));
    close_epoch(window);
    CHECK(words[0] == 7);
    OK(onesided_window_free(window));
}
