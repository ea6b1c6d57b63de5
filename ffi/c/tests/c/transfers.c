// Transfers and notifications between two agents of one process.

#include <string.h>

#include "check.h"

static onesided_agent *start(const char *name) {
    onesided_config *config;
    onesided_agent *agent;
    OK(onesided_config_new(&config));
    OK(onesided_config_set(config, "ONESIDED_NAME", name));
    OK(onesided_agent_start(config, &agent));
    onesided_config_free(config);
    return agent;
}

static void expect(onesided_agent *agent, const char *text) {
    onesided_notification *notification;
    const char *sender;
    const void *payload;
    size_t len;
    OK(onesided_agent_wait_notification(agent, NULL, &notification));
    OK(onesided_notification_query(notification, &sender, &payload, &len));
    CHECK(strcmp(sender, "decode") == 0 && len == strlen(text) && memcmp(payload, text, len) == 0);
    onesided_notification_free(notification);
}

// It learns of the first region, and then of all.
static onesided_peer *connect_to(onesided_agent *owner, const onesided_exposed *first,
                                 onesided_agent *origin) {
    onesided_metadata *metadata;
    onesided_peer *peer;
    onesided_range range;
    const void *bytes;
    const char *name;
    size_t len, count;
    OK(onesided_agent_metadata(owner, &first, 1, &metadata));
    OK(onesided_metadata_bytes(metadata, &bytes, &len));
    FAILS(HANDLE, "truncated", onesided_agent_connect(origin, bytes, len - 1, NULL, &peer));
    OK(onesided_agent_connect(origin, bytes, len, NULL, &peer));
    onesided_metadata_free(metadata);
    OK(onesided_peer_regions(peer, &range, 1, &count));
    OK(onesided_peer_query(peer, &name, NULL));
    CHECK(count == 1 && range.len == 4 && strcmp(name, "prefill") == 0);

    OK(onesided_agent_metadata(owner, NULL, 0, &metadata));
    OK(onesided_metadata_bytes(metadata, &bytes, &len));
    OK(onesided_peer_update(peer, bytes, len, NULL));
    onesided_metadata_free(metadata);
    OK(onesided_peer_regions(peer, NULL, 0, &count));
    CHECK(count == 2);
    return peer;
}

void test_transfers(void) {
    onesided_agent *owner = start("prefill"), *origin = start("decode");
    char keys[] = "abcd", values[] = "wxyz", room[] = "....";
    onesided_exposed *regions[3];
    OK(onesided_agent_expose(owner, keys, 4, ONESIDED_ACCESS_READ_WRITE, &regions[0]));
    OK(onesided_agent_expose(owner, values, 4, ONESIDED_ACCESS_READ_WRITE, &regions[1]));
    OK(onesided_agent_expose(origin, room, 4, ONESIDED_ACCESS_READ_WRITE, &regions[2]));
    onesided_peer *peer = connect_to(owner, regions[0], origin);

    onesided_blocks *ours, *theirs;
    onesided_block_run here = {(uintptr_t)room, 2, 2, 2};
    onesided_block_run there[] = {{(uintptr_t)keys, 2, 2, 2}, {(uintptr_t)values, 2, 2, 2}};
    FAILS(RANGE, "no known region", onesided_peer_blocks(peer, &here, 1, &theirs));
    OK(onesided_agent_blocks(origin, &here, 1, &ours));
    OK(onesided_peer_blocks(peer, there, 2, &theirs));

    onesided_transfer *read, *write;
    size_t rows[] = {0, 1}, picks[] = {3, 0}, bytes, pieces;
    uint64_t post_ns, finish_ns;
    bool done;
    FAILS(ARGUMENT, "direction", onesided_transfer_new(0, ours, rows, theirs, picks, 2, &read));
    OK(onesided_transfer_new(ONESIDED_DIRECTION_READ, ours, rows, theirs, picks, 2, &read));
    OK(onesided_transfer_new(ONESIDED_DIRECTION_WRITE, ours, rows, theirs, rows, 2, &write));
    onesided_blocks_free(ours);
    onesided_blocks_free(theirs);
    OK(onesided_transfer_post(read, NULL, 0));
    OK(onesided_transfer_wait(read, NULL));
    OK(onesided_transfer_stats(read, &bytes, &pieces, &post_ns, &finish_ns));
    OK(onesided_transfer_cancel(read, NULL, &done));
    CHECK(done && strcmp(room, "yzab") == 0 && bytes == 4 && pieces == 2 && post_ns <= finish_ns);

    OK(onesided_transfer_post(write, "written", 7));
    expect(owner, "written");
    CHECK(strcmp(keys, "yzab") == 0);
    do OK(onesided_transfer_test(write, &done));
    while (!done);

    onesided_notification *none;
    OK(onesided_agent_take_notification(owner, &none));
    CHECK(none == NULL);
    OK(onesided_peer_notify(peer, "bye", 3, NULL));
    OK(onesided_peer_flush(peer, NULL));
    expect(owner, "bye");
    OK(onesided_peer_close(peer, NULL));
    OK(onesided_peer_abort(peer));
    FAILS(ARGUMENT, "closed", onesided_transfer_post(read, NULL, 0));

    onesided_transfer_free(read);
    onesided_transfer_free(write);
    onesided_peer_free(peer);
    for (size_t i = 0; i < 3; i++) OK(onesided_exposed_free(regions[i]));
    onesided_agent_free(origin);
    onesided_agent_free(owner);
}
