/* Each kind of window, over any communicator, and what MPI attaches to a window. */
#include <stdint.h>

#include "check.h"

/* Each member of `comm` puts its rank to the next one, whose `cell` is at `displacement`. */
static void pass_round(MPI_Win win, MPI_Comm comm, int *cell, MPI_Aint displacement) {
    int me, size, comparison;
    MPI_Group of_window, of_comm;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &size);
    *cell = -1;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    MPI_Put(&me, 1, MPI_INT, (me + 1) % size, displacement, 1, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSTORE | MPI_MODE_NOSUCCEED, win);
    CHECK(*cell == (me + size - 1) % size);

    MPI_Win_get_group(win, &of_window);
    MPI_Comm_group(comm, &of_comm);
    MPI_Group_compare(of_window, of_comm, &comparison);
    CHECK(comparison == MPI_IDENT);
    MPI_Group_free(&of_window), MPI_Group_free(&of_comm);
}

static void *attribute(MPI_Win win, int key) {
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    return found ? value : NULL;
}

static void check_facts_and_free(MPI_Win *win, void *base, MPI_Aint size, int unit, int flavor) {
    CHECK(attribute(*win, MPI_WIN_BASE) == base && *(MPI_Aint *)attribute(*win, MPI_WIN_SIZE) == size);
    CHECK(*(int *)attribute(*win, MPI_WIN_DISP_UNIT) == unit);
    CHECK(*(int *)attribute(*win, MPI_WIN_CREATE_FLAVOR) == flavor);
    CHECK(*(int *)attribute(*win, MPI_WIN_MODEL) == MPI_WIN_UNIFIED);
    MPI_Win_free(win);
    CHECK(*win == MPI_WIN_NULL);
}

static void flavors(void) {
    MPI_Win win;
    MPI_Info aligned;
    MPI_Aint address, theirs, size;
    int *cells, *empty, *first, *second, unit;
    MPI_Info_create(&aligned);
    MPI_Info_set(aligned, "mpi_minimum_memory_alignment", "8192");

    MPI_Win_allocate(8, 4, aligned, MPI_COMM_WORLD, &cells, &win);
    CHECK((uintptr_t)cells % 8192 == 0);
    pass_round(win, MPI_COMM_WORLD, cells + 1, 1);
    check_facts_and_free(&win, cells, 8, 4, MPI_WIN_FLAVOR_ALLOCATE);

    MPI_Alloc_mem(12, aligned, &cells);
    CHECK((uintptr_t)cells % 8192 == 0);
    MPI_Win_create(cells, 12, 2, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    pass_round(win, MPI_COMM_WORLD, cells + 2, 4);
    check_facts_and_free(&win, cells, 12, 2, MPI_WIN_FLAVOR_CREATE);

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, cells, 0); /* an empty row of a ragged array, before the next row */
    MPI_Win_attach(win, cells, 12);
    MPI_Win_attach(win, cells + 1, 0);
    MPI_Win_detach(win, cells), MPI_Win_detach(win, cells + 1);
    MPI_Get_address(cells, &address);
    MPI_Sendrecv(&address, 1, MPI_AINT, previous, 0, &theirs, 1, MPI_AINT, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    pass_round(win, MPI_COMM_WORLD, cells, theirs);
    MPI_Win_detach(win, cells);
    check_facts_and_free(&win, MPI_BOTTOM, 0, 1, MPI_WIN_FLAVOR_DYNAMIC);
    MPI_Free_mem(cells);

    MPI_Win_allocate_shared(4 * rank, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &cells, &win);
    MPI_Win_shared_query(win, 0, &size, &unit, &empty);
    CHECK(size == 0);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, &first);
    CHECK(size == 4 && unit == 4 && first == empty);
    MPI_Win_shared_query(win, 2, &size, &unit, &second);
    CHECK(size == 8 && second == first + 1);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    if (rank == 0) *second = 77;
    settle(win);
    CHECK(rank != 2 || *cells == 77);
    MPI_Win_unlock_all(win);
    check_facts_and_free(&win, cells, 4 * rank, 4, MPI_WIN_FLAVOR_SHARED);

    MPI_Info_free(&aligned);
}

/* Beyond a page, an address that is aligned in one rank's mapping need not be in another's. */
static void aligned_segments(const char *alignment) {
    MPI_Win win;
    MPI_Info hints;
    MPI_Aint size;
    int *cells, *theirs, unit;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "mpi_minimum_memory_alignment", alignment);
    MPI_Info_set(hints, "alloc_shared_noncontig", "true");
    MPI_Win_allocate_shared(5000, 4, hints, MPI_COMM_WORLD, &cells, &win);
    MPI_Win_shared_query(win, next, &size, &unit, &theirs);
    CHECK((uintptr_t)cells % atoi(alignment) == 0 && (uintptr_t)theirs % atoi(alignment) == 0);
    pass_round(win, MPI_COMM_WORLD, cells, 0);
    CHECK(*theirs == rank);
    check_facts_and_free(&win, cells, 5000, 4, MPI_WIN_FLAVOR_SHARED);

    /* Among segments that lie apart, an empty one has no place. */
    MPI_Win_allocate_shared(4 * rank, 4, hints, MPI_COMM_WORLD, &cells, &win);
    MPI_Win_shared_query(win, 0, &size, &unit, &theirs);
    CHECK(size == 0 && theirs == NULL);
    MPI_Win_free(&win);
    MPI_Info_free(&hints);
}

/* A window outlives its communicator, whose handle the host then reuses for other members. */
static void communicators(void) {
    for (int round = 0; round < 3; round++) {
        MPI_Comm comm, twin;
        MPI_Win first, second;
        int cells[2];
        MPI_Comm_split(MPI_COMM_WORLD, round == 0 ? 0 : rank == round, -rank, &comm);
        MPI_Win_create(&cells[0], 4, 4, MPI_INFO_NULL, comm, &first);
        MPI_Win_create(&cells[1], 4, 4, MPI_INFO_NULL, comm, &second);
        MPI_Comm_dup(comm, &twin);
        MPI_Comm_free(&comm);
        pass_round(second, twin, &cells[1], 0);
        MPI_Win_free(&second);
        pass_round(first, twin, &cells[0], 0);
        MPI_Win_free(&first);
        MPI_Comm_free(&twin);
    }
}

/* The two groups swap members each round, under handles that the host reuses. */
static void changing_groups(void) {
    MPI_Win win;
    MPI_Group everyone, origin, target;
    int *cell = allocate(sizeof(int), sizeof(int), &win);
    MPI_Comm_group(MPI_COMM_WORLD, &everyone);
    MPI_Win_post(MPI_GROUP_EMPTY, 0, win), MPI_Win_start(MPI_GROUP_EMPTY, 0, win);
    MPI_Win_complete(win), MPI_Win_wait(win);
    for (int round = 0; round < 4; round++) {
        int from = round % 2 ? next : previous, to = round % 2 ? previous : next;
        MPI_Group_incl(everyone, 1, &from, &origin);
        MPI_Group_incl(everyone, 1, &to, &target);
        MPI_Win_post(origin, 0, win), MPI_Win_start(target, 0, win);
        MPI_Put(&rank, 1, MPI_INT, to, 0, 1, MPI_INT, win);
        MPI_Win_complete(win);
        for (int done = 0; !done;) MPI_Win_test(win, &done);
        CHECK(*cell == from);
        MPI_Group_free(&target), MPI_Group_free(&origin);
    }
    MPI_Group_free(&everyone);
    MPI_Win_free(&win);
}

/* Some runtimes send a window's Fortran handle to other ranks. */
static void handles_agree_between_ranks(void) {
    MPI_Win wins[3];
    for (int i = 0; i < 3; i++) allocate(1, 1, &wins[i]);
    MPI_Win_free(&wins[1]);
    allocate(1, 1, &wins[1]);
    for (int i = 0; i < 3; i++) {
        MPI_Fint first = MPI_Win_c2f(wins[i]);
        MPI_Bcast(&first, 1, MPI_INT, 0, MPI_COMM_WORLD);
        CHECK(MPI_Win_f2c(first) == wins[i]);
        MPI_Win_free(&wins[i]);
    }
    CHECK(MPI_Win_f2c(MPI_Win_c2f(MPI_WIN_NULL)) == MPI_WIN_NULL);
}

static int count_deletion(MPI_Win win, int key, void *counter, void *step) {
    CHECK(attribute(win, key) == counter);
    *(int *)counter += *(int *)step;
    return MPI_SUCCESS;
}

static int hint_is(MPI_Win win, const char *key, const char *expected) {
    MPI_Info info;
    char value[64];
    int found;
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, key, sizeof value - 1, value, &found);
    MPI_Info_free(&info);
    return found && strcmp(value, expected) == 0;
}

static void attributes_names_and_hints(void) {
    MPI_Win win;
    MPI_Info info;
    int key, deleted[3] = {0}, step = 5, length;
    char name[MPI_MAX_OBJECT_NAME], long_name[2 * MPI_MAX_OBJECT_NAME] = {0};
    MPI_Info_create(&info);
    MPI_Info_set(info, "accumulate_ordering", "none");
    MPI_Win_create(NULL, 0, 1, info, MPI_COMM_WORLD, &win);

    CHECK(hint_is(win, "accumulate_ordering", "none") && hint_is(win, "no_locks", "false"));
    MPI_Info_set(info, "no_locks", "true");
    MPI_Win_set_info(win, info);
    CHECK(hint_is(win, "no_locks", "true"));
    MPI_Info_free(&info);

    MPI_Win_get_name(win, name, &length);
    CHECK(length == 0 && name[0] == 0);
    MPI_Win_set_name(win, memset(long_name, 'w', sizeof long_name - 1));
    MPI_Win_get_name(win, name, &length);
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && (int)strspn(name, "w") == length && name[length] == 0);

    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, &step);
    MPI_Win_set_attr(win, key, &deleted[0]);
    MPI_Win_set_attr(win, key, &deleted[1]);
    MPI_Win_delete_attr(win, key);
    CHECK(attribute(win, key) == NULL);
    MPI_Win_set_attr(win, key, &deleted[2]);
    MPI_Win_free_keyval(&key);
    CHECK(key == MPI_KEYVAL_INVALID && deleted[0] == step && deleted[1] == step && deleted[2] == 0);
    MPI_Win_free(&win);
    CHECK(deleted[2] == step);
}

/* Libraries clean up from attribute callbacks, of any communicator. Each uses the window that it
 * was given, if any, and makes one of its own over the communicator that is going. */
struct library {
    MPI_Win win;
    int *cell, ended;
};

static int clean_up(MPI_Comm comm, int key, void *value, void *state) {
    struct library *library = value;
    MPI_Win own;
    int *cell;
    (void)key, (void)state;
    if (library->cell) {
        MPI_Win_unlock_all(library->win);
        pass_round(library->win, MPI_COMM_WORLD, library->cell, 0);
        MPI_Win_free(&library->win);
    }
    MPI_Win_allocate(4, 4, MPI_INFO_NULL, comm, &cell, &own);
    pass_round(own, comm, cell, 0);
    library->ended++;
    return MPI_Win_free(&own);
}

static void load(struct library *library, MPI_Comm comm) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, clean_up, &key, NULL);
    MPI_Comm_set_attr(comm, key, library);
    MPI_Comm_free_keyval(&key);
}

/* One library is loaded before the first window over `comm`, and one after it. */
static void load_two(struct library libraries[2], MPI_Comm comm) {
    MPI_Win first;
    load(&libraries[0], comm);
    MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &first);
    MPI_Win_free(&first);
    load(&libraries[1], comm);
    libraries[1].cell = allocate(4, 4, &libraries[1].win);
    MPI_Win_lock_all(0, libraries[1].win);
}

/* With an argument, the program's first windows are those of the callbacks. */
int main(int argc, char **argv) {
    static struct library libraries[6];
    MPI_Win never_freed;
    MPI_Comm twin;
    (void)argv;
    start();
    CHECK(ranks == 3);
    MPI_Comm_dup(MPI_COMM_WORLD, &twin);
    MPI_Comm comms[] = {MPI_COMM_SELF, MPI_COMM_WORLD, twin};
    if (argc > 1) {
        for (int i = 0; i < LENGTH(libraries); i++) load(&libraries[i], comms[i / 2]);
    } else {
        for (int i = 0; i < LENGTH(comms); i++) load_two(&libraries[2 * i], comms[i]);
        flavors();
        aligned_segments("4096"), aligned_segments("32768"), aligned_segments("2097152");
            communicators();
        changing_groups();
        handles_agree_between_ranks();
        attributes_names_and_hints();
        allocate(1, 1, &never_freed);
    }
    MPI_Comm_free(&twin);
    MPI_Finalize();
    for (int i = 0; i < LENGTH(libraries); i++) CHECK(libraries[i].ended == 1);
    return 0;
}
