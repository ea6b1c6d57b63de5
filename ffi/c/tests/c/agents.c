// Agents, whose handles go round the ring of ranks as any other bytes would.

#include <string.h>

#include "check.h"

enum { WORDS = 8, WORD = sizeof(int64_t) };

typedef struct {
    size_t len;
    unsigned char bytes[256];
} handle;

static handle handle_of_next(const onesided_exposed *exposed) {
    handle mine = {0}, all[8];
    const void *bytes;
    CHECK(ranks <= 8);
    OK(onesided_exposed_handle(exposed, &bytes, &mine.len));
    memcpy(mine.bytes, bytes, mine.len);
    OK(onesided_allgather(world, &mine, sizeof mine, all));
    return all[next];
}

static void test_operations_on(onesided_remote *remote) {
    onesided_request *request;
    int64_t pair[2] = {5, 6}, seen[4] = {0};
    OK(onesided_remote_put(remote, pair, sizeof pair, WORD, NULL));
    OK(onesided_remote_accumulate(remote, pair, WORD, WORD, ONESIDED_I64, ONESIDED_SUM, NULL));
    OK(onesided_remote_get_accumulate(remote, NULL, seen, sizeof pair, WORD, ONESIDED_I64,
                                      ONESIDED_NO_OP, &request));
    OK(onesided_request_wait(&request, NULL));
    CHECK(seen[0] == 10 && seen[1] == 6);

    onesided_batch *batch;
    size_t local[] = {0, 1}, offsets[] = {7, 4};
    onesided_batch_options words = {.struct_size = sizeof words, .unit = WORD, .length = 1};
    OK(onesided_remote_prepare(remote, 2, local, offsets, NULL, sizeof pair, &words, &batch));
    OK(onesided_remote_put_batch(remote, batch, pair, NULL));
    OK(onesided_remote_accumulate_batch(remote, batch, pair, ONESIDED_I64, ONESIDED_PRODUCT, NULL));
    OK(onesided_remote_get_batch(remote, batch, seen, NULL));
    onesided_batch_free(batch);
    OK(onesided_remote_flush(remote, NULL));
    CHECK(seen[0] == 25 && seen[1] == 36);

    onesided_layout *word, *thirds;
    OK(onesided_layout_bytes(WORD, &word));
    OK(onesided_layout_strided(3, 1, 3 * WORD, word, &thirds));
    onesided_shape dense = {.count = 3 * WORD}, spread = {.layout = thirds, .count = 1};
    OK(onesided_remote_get_shaped(remote, seen, &dense, WORD, &spread, &request));
    OK(onesided_request_wait(&request, NULL));
    CHECK(seen[0] == 10 && seen[1] == 36 && seen[2] == 25);
    const int64_t zeros[3] = {0};
    int64_t old[3];
    OK(onesided_remote_get_accumulate_shaped(remote, zeros, &dense, old, &dense, WORD, &spread,
                                             ONESIDED_I64, ONESIDED_SUM, NULL));
    OK(onesided_remote_fetch_and_op(remote, &pair[0], &seen[0], 0, ONESIDED_I64, ONESIDED_SUM));
    OK(onesided_remote_compare_and_swap(remote, &pair[0], &pair[1], &seen[1], 0, ONESIDED_I64));
    OK(onesided_remote_fetch_and_op(remote, NULL, &seen[2], 0, ONESIDED_I64, ONESIDED_NO_OP));
    OK(onesided_remote_flush(remote, NULL));
    CHECK(old[0] == 10 && old[2] == 25 && seen[0] == 0 && seen[1] == 5 && seen[2] == 6);
    onesided_layout_free(thirds);
    onesided_layout_free(word);

    FAILS(RANGE, "outside", onesided_remote_get(remote, seen, WORD, WORDS * WORD, &request));
    FAILS(ARGUMENT, "`result`", onesided_remote_get(remote, NULL, WORD, 0, NULL));
    OK(onesided_remote_notify(remote, 2));
    OK(onesided_remote_flush(remote, NULL));
}

// Neither put has a request or a flush, so only a close can vouch for it.
static void a_close_completes_what_was_issued(void) {
    enum { LONG = 1 << 20 };
    static unsigned char memory[2 * LONG], sevens[LONG];
    onesided_agent *owner, *origin;
    onesided_exposed *exposed;
    onesided_remote *first, *second;
    const void *bytes;
    size_t len;
    memset(sevens, 7, LONG);
    OK(onesided_agent_start(NULL, &owner));
    OK(onesided_agent_start(NULL, &origin));
    OK(onesided_agent_expose(owner, memory, sizeof memory, ONESIDED_ACCESS_READ_WRITE, &exposed));
    OK(onesided_exposed_handle(exposed, &bytes, &len));
    OK(onesided_agent_open(origin, bytes, len, NULL, &first));
    OK(onesided_agent_open(origin, bytes, len, NULL, &second));

    OK(onesided_remote_put(first, sevens, LONG, 0, NULL));
    OK(onesided_remote_close(first, NULL));
    CHECK(memcmp(memory, sevens, LONG) == 0);
    CHECK(onesided_remote_put(first, sevens, 1, 0, NULL) != ONESIDED_OK);
    OK(onesided_remote_put(second, sevens, LONG, LONG, NULL));
    OK(onesided_agent_close(origin, NULL));
    CHECK(memcmp(memory + LONG, sevens, LONG) == 0);
    CHECK(onesided_remote_get(second, sevens, 1, 0, NULL) != ONESIDED_OK);

    OK(onesided_agent_close(owner, NULL));
    onesided_remote_free(first);
    onesided_remote_free(second);
    OK(onesided_exposed_free(exposed));
    onesided_agent_free(origin);
    onesided_agent_free(owner);
}

void test_agents(void) {
    a_close_completes_what_was_issued();

    static const int64_t constants[2] = {41, 42};
    onesided_agent *agent;
    onesided_exposed *writable, *readable;
    onesided_remote *remote, *constant, *none;
    void *base;
    OK(onesided_agent_start(NULL, &agent));
    OK(onesided_agent_allocate(agent, WORDS * WORD, ONESIDED_ACCESS_READ_WRITE, &base, &writable));
    FAILS(ARGUMENT, "onesided_access", onesided_agent_expose(agent, constants, 1, 0, &readable));
    OK(onesided_agent_expose(agent, constants, sizeof constants, ONESIDED_ACCESS_READ, &readable));
    handle first = handle_of_next(writable), second = handle_of_next(readable);
    FAILS(HANDLE, "truncated", onesided_agent_open(agent, first.bytes, 20, NULL, &none));
    OK(onesided_agent_open(agent, first.bytes, first.len, NULL, &remote));
    OK(onesided_agent_open(agent, second.bytes, second.len, NULL, &constant));

    size_t len;
    onesided_access access;
    onesided_route route;
    OK(onesided_remote_query(remote, &len, &access, &route));
    CHECK(len == WORDS * WORD && access == ONESIDED_ACCESS_READ_WRITE && route == expected_route());
    test_operations_on(remote);
    uint64_t count;
    OK(onesided_exposed_wait_notifications(writable, 2, 1, NULL, NULL));
    OK(onesided_exposed_notifications(writable, 2, &count));
    CHECK(count == 1 && ((int64_t *)base)[7] == 25);

    int64_t seen = 0;
    FAILS(ACCESS, "only be read", onesided_remote_put(constant, &seen, WORD, 0, NULL));
    OK(onesided_remote_get(constant, &seen, WORD, WORD, NULL));
    OK(onesided_remote_flush(constant, NULL));
    CHECK(seen == 42);

    OK(onesided_barrier(world));
    OK(onesided_exposed_revoke(writable, NULL));
    CHECK(((int64_t *)base)[4] == 36);
    OK(onesided_barrier(world));
    FAILS(REVOKED, "stale", onesided_agent_open(agent, first.bytes, first.len, NULL, &none));
    FAILS(REVOKED, "revoked", onesided_remote_put(remote, &seen, WORD, 0, NULL));
    OK(onesided_barrier(world));
    onesided_agent_free(agent);
    onesided_remote_free(remote);
    onesided_remote_free(constant);
    OK(onesided_exposed_free(writable));
    OK(onesided_exposed_free(readable));
}
