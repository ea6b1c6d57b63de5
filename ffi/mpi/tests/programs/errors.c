/* Misuse gets its error class through the right handler, and leaves the window usable.
 * With an argument, the program makes one mistake under the default handler. */
#include "check.h"

static MPI_Win win;
static int raised, cell, value = 1;

#define FAILS(class, call)                                \
    do {                                                  \
        raised = MPI_SUCCESS;                             \
        CHECK((call) == (class) && raised == (class));    \
    } while (0)

static void on_window(MPI_Win *culprit, int *code, ...) {
    CHECK(*culprit == win);
    raised = *code;
}

static void on_communicator(MPI_Comm *culprit, int *code, ...) {
    (void)culprit;
    raised = *code;
}

static void user_op(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)in, (void)inout, (void)count, (void)type;
}

static void outside_an_epoch(void) {
    MPI_Group everyone;
    int flag;
    MPI_Comm_group(MPI_COMM_WORLD, &everyone);
    FAILS(MPI_ERR_RMA_SYNC, MPI_Put(&value, 1, MPI_INT, next, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Get(NULL, 0, MPI_INT, next, 0, 0, MPI_INT, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_unlock(next, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_flush(next, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_complete(win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_test(win, &flag));
    FAILS(MPI_ERR_LOCKTYPE, MPI_Win_lock(-7, next, 0, win));
    FAILS(MPI_ERR_RANK, MPI_Win_lock(MPI_LOCK_SHARED, ranks, 0, win));
    FAILS(MPI_ERR_ASSERT, MPI_Win_lock_all(MPI_MODE_NOPUT, win));
    FAILS(MPI_ERR_ASSERT, MPI_Win_start(everyone, MPI_MODE_NOSUCCEED, win));
    FAILS(MPI_ERR_GROUP, MPI_Win_post(MPI_GROUP_NULL, 0, win));
    FAILS(MPI_ERR_RMA_FLAVOR, MPI_Win_attach(win, &value, sizeof value));
    FAILS(MPI_ERR_KEYVAL, MPI_Win_set_attr(win, MPI_WIN_BASE, &value));
    FAILS(MPI_ERR_KEYVAL, MPI_Win_get_attr(win, MPI_KEYVAL_INVALID, &everyone, &flag));
    FAILS(MPI_ERR_ARG, MPI_Win_get_group(win, NULL));
    FAILS(MPI_ERR_ARG, MPI_Win_set_errhandler(win, MPI_ERRHANDLER_NULL));
    MPI_Group_free(&everyone);
}

static void in_a_fence_epoch(void) {
    /* One rank's bad assertion fails the fence on all, and the next is in step. */
    int code = MPI_Win_fence(rank == 1 ? MPI_MODE_NOCHECK : 0, win);
    CHECK(code != MPI_SUCCESS && (rank != 1 || code == MPI_ERR_ASSERT));
    MPI_Win_fence(0, win);
    MPI_Get(NULL, 0, MPI_INT, next, 0, 0, MPI_INT, win);
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_flush_all(win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_lock_all(0, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_fence(MPI_MODE_NOPRECEDE, win));
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
}

static void bad_operations(void) {
    MPI_Datatype mixed;
    MPI_Op op;
    MPI_Request request;
    float real = 0;
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 2}, (MPI_Datatype[]){MPI_SHORT, MPI_CHAR}, &mixed);
    MPI_Type_commit(&mixed);
    MPI_Op_create(user_op, 1, &op);

    FAILS(MPI_ERR_RANK, MPI_Put(&value, 1, MPI_INT, ranks, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_RANK, MPI_Get(&value, 1, MPI_INT, -77, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_DISP, MPI_Put(&value, 1, MPI_INT, next, -1, 1, MPI_INT, win));
    FAILS(MPI_ERR_COUNT, MPI_Put(&value, -1, MPI_INT, next, 0, -1, MPI_INT, win));
    FAILS(MPI_ERR_BUFFER, MPI_Put(NULL, 1, MPI_INT, next, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_BUFFER, MPI_Fetch_and_op(&value, NULL, MPI_INT, next, 0, MPI_SUM, win));
    FAILS(MPI_ERR_TYPE, MPI_Put(&value, 1, MPI_DATATYPE_NULL, next, 0, 1, MPI_DATATYPE_NULL, win));
    FAILS(MPI_ERR_TYPE, MPI_Accumulate(&real, 1, MPI_FLOAT, next, 0, 1, MPI_INT, MPI_SUM, win));
    FAILS(MPI_ERR_TYPE, MPI_Accumulate(&value, 1, mixed, next, 0, 1, mixed, MPI_SUM, win));
    FAILS(MPI_ERR_TYPE, MPI_Compare_and_swap(&real, &real, &real, MPI_FLOAT, next, 0, win));
    FAILS(MPI_ERR_OP, MPI_Accumulate(&real, 1, MPI_FLOAT, next, 0, 1, MPI_FLOAT, MPI_BXOR, win));
    FAILS(MPI_ERR_OP, MPI_Accumulate(&value, 1, MPI_INT, next, 0, 1, MPI_INT, op, win));
    FAILS(MPI_ERR_OP, MPI_Accumulate(&value, 1, MPI_INT, next, 0, 1, MPI_INT, MPI_NO_OP, win));
    FAILS(MPI_ERR_ARG, MPI_Rput(&value, 1, MPI_INT, next, 0, 1, MPI_INT, win, NULL));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_free(&win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_fence(0, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_start(MPI_GROUP_EMPTY, 0, win));
    FAILS(MPI_ERR_TYPE, MPI_Accumulate(&value, 4, MPI_BYTE, next, 0, 1, MPI_INT, MPI_REPLACE, win));
    FAILS(MPI_ERR_TYPE, MPI_Fetch_and_op(&value, &real, mixed, next, 0, MPI_REPLACE, win));
    FAILS(MPI_ERR_OP, MPI_Accumulate(&value, 1, MPI_C_BOOL, next, 0, 1, MPI_C_BOOL, MPI_BOR, win));
    FAILS(MPI_ERR_RMA_RANGE, MPI_Rput(&value, 1, MPI_INT, next, 1, 1, MPI_INT, win, &request));
    CHECK(request == MPI_REQUEST_NULL);
    MPI_Error_string(MPI_ERR_RMA_RANGE, text, &length);
    CHECK(strstr(text, "MPI_Rput: ") && length == (int)strlen(text));
    MPI_Op_free(&op);
    MPI_Type_free(&mixed);
}

/* Four bytes go to a side that has `count` of `type`, which is less. */
static void no_room(int count, MPI_Datatype type) {
    MPI_Request request;
    char data[4] = {1}, old[4];
#define SENT data, 4, MPI_CHAR
#define WHOLE 4, MPI_CHAR
#define BOTH_FAIL(call, with_request, ...)             \
    FAILS(MPI_ERR_TRUNCATE, call(__VA_ARGS__, win)); \
    FAILS(MPI_ERR_TRUNCATE, with_request(__VA_ARGS__, win, &request))
    BOTH_FAIL(MPI_Put, MPI_Rput, SENT, next, 0, count, type);
    BOTH_FAIL(MPI_Get, MPI_Rget, old, count, type, next, 0, WHOLE);
    BOTH_FAIL(MPI_Accumulate, MPI_Raccumulate, SENT, next, 0, count, type, MPI_REPLACE);
    BOTH_FAIL(MPI_Get_accumulate, MPI_Rget_accumulate, SENT, old, WHOLE, next, 0, count, type, MPI_REPLACE);
    BOTH_FAIL(MPI_Get_accumulate, MPI_Rget_accumulate, SENT, old, count, type, next, 0, WHOLE, MPI_REPLACE);
    BOTH_FAIL(MPI_Get_accumulate, MPI_Rget_accumulate, SENT, old, count, type, next, 0, WHOLE, MPI_NO_OP);
}

/* One rank's bad argument fails the creation on all, through the communicator's handler. */
static void bad_creations(void) {
    MPI_Win made, stale;
    void *base;
    raised = MPI_SUCCESS;
    int code = MPI_Win_allocate(rank == 1 ? -1 : 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &made);
    CHECK(code != MPI_SUCCESS && code == raised && (rank != 1 || code == MPI_ERR_SIZE) && made == MPI_WIN_NULL);
    CHECK(MPI_Win_create(&cell, 4, rank, MPI_INFO_NULL, MPI_COMM_WORLD, &made) != MPI_SUCCESS);
    CHECK(MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, rank ? &base : NULL, &made) != MPI_SUCCESS);
    CHECK(MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, rank ? &made : NULL) != MPI_SUCCESS);
    FAILS(MPI_ERR_NO_MEM, MPI_Win_allocate((MPI_Aint)(rank == 0) << 60, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &made));
    FAILS(MPI_ERR_DISP, MPI_Win_create(&cell, 4, 0, MPI_INFO_NULL, MPI_COMM_WORLD, &made));
    FAILS(MPI_ERR_ARG, MPI_Win_create(NULL, 4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &made));
    FAILS(MPI_ERR_COMM, MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_NULL, &made));
    FAILS(MPI_ERR_SIZE, MPI_Alloc_mem(-1, MPI_INFO_NULL, &base));
    allocate(8, 1, &made);
    stale = made;
    MPI_Win_free(&made);
    FAILS(MPI_ERR_WIN, MPI_Win_fence(0, stale));
    FAILS(MPI_ERR_WIN, MPI_Win_free(&made));
    FAILS(MPI_ERR_ARG, MPI_Win_free(NULL));
}

static int fail_once(MPI_Win freed, int key, void *value, void *state) {
    static int calls;
    (void)freed, (void)key, (void)value, (void)state;
    return calls++ == 0 ? MPI_ERR_OTHER : MPI_SUCCESS;
}

/* One rank's attribute keeps the window on all. */
static void bad_free(void) {
    int key;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, fail_once, &key, NULL);
    if (rank == 1) MPI_Win_set_attr(win, key, NULL);
    CHECK(MPI_Win_free(&win) != MPI_SUCCESS && MPI_Win_free(&win) == MPI_SUCCESS);
}

/* Only the target knows what is attached, so the error may come as late as the request's end. */
static void unattached_address(MPI_Errhandler handler) {
    MPI_Request request;
    MPI_Status status;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, handler);
    FAILS(MPI_ERR_RMA_ATTACH, MPI_Win_detach(win, &cell));
    MPI_Win_attach(win, &cell, sizeof cell);
    FAILS(MPI_ERR_RMA_ATTACH, MPI_Win_attach(win, &cell, 1));
    MPI_Win_lock_all(0, win);
    raised = MPI_SUCCESS;
    if (MPI_Rget(&cell, 1, MPI_INT, next, 4096, 1, MPI_INT, win, &request) == MPI_SUCCESS)
        CHECK(MPI_Waitall(1, &request, &status) == MPI_ERR_IN_STATUS && status.MPI_ERROR == MPI_ERR_RMA_RANGE);
    CHECK(raised == MPI_ERR_RMA_RANGE && request == MPI_REQUEST_NULL);
    MPI_Win_unlock_all(win);
    CHECK(MPI_Win_free(&win) == MPI_SUCCESS);
}

int main(int argc, char **argv) {
    MPI_Errhandler handler;
    (void)argv;
    start();
    MPI_Win_create(&cell, sizeof cell, sizeof cell, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (argc > 1) {
        MPI_Win_fence(0, win);
        if (rank == 0) MPI_Put(&value, 1, MPI_INT, 1, 0, 0, MPI_INT, win);
        MPI_Win_fence(0, win);
        MPI_Win_free(&win);
        return MPI_Finalize();
    }
    for (int i = 0; i < 10; i++) { /* each reference is the program's to free */
        MPI_Win_get_errhandler(win, &handler);
        CHECK(handler == MPI_ERRORS_ARE_FATAL && MPI_Errhandler_free(&handler) == MPI_SUCCESS);
    }
    MPI_Comm_create_errhandler(on_communicator, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Errhandler_free(&handler);
    MPI_Win_create_errhandler(on_window, &handler);
    MPI_Win_set_errhandler(win, handler);
    MPI_Errhandler_free(&handler);

    outside_an_epoch();
    in_a_fence_epoch();
    bad_creations();
    MPI_Win_lock_all(0, win);
    bad_operations();
    MPI_Datatype empty;
    MPI_Type_contiguous(0, MPI_CHAR, &empty), MPI_Type_commit(&empty);
    no_room(3, MPI_CHAR), no_room(0, MPI_CHAR), no_room(1, empty);
    CHECK(MPI_Accumulate(&value, 1, MPI_INT, next, 0, 1, MPI_INT, MPI_SUM, win) == MPI_SUCCESS);
    settle(win);
    CHECK(cell == 1);
    MPI_Win_unlock_all(win);

    CHECK(MPI_Win_call_errhandler(win, MPI_ERR_OTHER) == MPI_SUCCESS && raised == MPI_ERR_OTHER);
    MPI_Win_get_errhandler(win, &handler);
    bad_free();
    unattached_address(handler);
    MPI_Errhandler_free(&handler);
    return MPI_Finalize();
}
