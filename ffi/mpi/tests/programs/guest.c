/* MPI_Alloc_mem behaves as malloc does, and windows live within the limits of their process. */
#include "check.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void a_child_has_its_own_copy(MPI_Aint bytes) {
    volatile int *memory;
    int turn[2], status;
    MPI_Alloc_mem(bytes, MPI_INFO_NULL, (void *)&memory);
    memory[0] = memory[1] = 1;
    CHECK(pipe(turn) == 0);
    pid_t child = fork();
    if (child == 0) {
        int unchanged = read(turn[0], &status, 1) == 1 && memory[0] == 1;
        memory[1] = 3;
        _exit(!unchanged);
    }
    memory[0] = 2;
    CHECK(write(turn[1], "", 1) == 1);
    CHECK(waitpid(child, &status, 0) == child && status == 0 && memory[1] == 1);
    MPI_Free_mem((void *)memory);
}

static void pages_are_committed_when_touched(void) {
    enum { PAGES = 16384 };
    static unsigned char resident[PAGES];
    long page = sysconf(_SC_PAGESIZE), count = 0;
    char *memory;
    MPI_Alloc_mem(PAGES * page, MPI_INFO_NULL, &memory);
    memory[0] = 1;
    CHECK(mincore(memory - (size_t)memory % page, PAGES * page, resident) == 0);
    for (int i = 0; i < PAGES; i++) count += resident[i] & 1;
    CHECK(0 < count && count < PAGES / 16);
    MPI_Free_mem(memory);
}

/* Counts faults, since the time to fill memory is theirs. */
static long faults_in_filling(char *memory, size_t bytes) {
    struct rusage before, after;
    size_t page = sysconf(_SC_PAGESIZE);
    getrusage(RUSAGE_THREAD, &before);
    for (size_t at = 0; at < bytes; at += page) ((volatile char *)memory)[at] = 1;
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_minflt - before.ru_minflt;
}

static void a_buffer_for_each_step_is_faulted_in_once(void) {
    for (int step = 0; step < 3; step++) {
        char *memory;
        MPI_Alloc_mem(20 << 20, MPI_INFO_NULL, &memory);
        long faults = faults_in_filling(memory, 20 << 20);
        CHECK(step == 0 ? faults >= 9 : faults < 9);
        MPI_Free_mem(memory);
    }
}

/* Whether the system has one to spare is luck, but whether it would give one is not. */
static int may_have_huge_pages(char *memory) {
    char line[512];
    size_t start, end, at = (size_t)memory + (8 << 20);
    int is_there = 0, is_eligible = 0;
    CHECK(madvise((void *)(at & -(2 << 20)), 4 << 20, MADV_HUGEPAGE) == 0 || errno == EINVAL);
    FILE *maps = fopen("/proc/self/smaps", "r");
    while (fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%zx-%zx ", &start, &end) == 2) is_there = start <= at && at < end;
        else if (is_there) sscanf(line, "THPeligible: %d", &is_eligible);
    }
    fclose(maps);
    return is_eligible;
}

static void huge_pages_come_as_for_malloc(void) {
    char *plain = malloc(64 << 20), *special;
    MPI_Alloc_mem(64 << 20, MPI_INFO_NULL, &special);
    int may_mount = system("unshare -Urm mount -t tmpfs -o huge=advise none /tmp 2> /dev/null") == 0;
    CHECK(!may_mount || may_have_huge_pages(special) >= may_have_huge_pages(plain));
    MPI_Free_mem(special);
    free(plain);
}

static void windows_come_and_go_under_a_file_size_limit(void) {
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 26, 1 << 26}) == 0);
    for (int i = 0; i < 20; i++) {
        MPI_Win win;
        allocate(8 << 20, 1, &win);
        MPI_Win_free(&win);
    }
}

/* No runtime has started yet, and a neighbour that may map memory at all can still map this. */
static void memory_from_before_the_first_window_is_shared(void) {
    MPI_Win windows[2];
    MPI_Aint size;
    int unit, *early, *theirs[2];
    MPI_Alloc_mem(sizeof *early, MPI_INFO_NULL, &early);
    *early = rank;
    MPI_Win_create(early, sizeof *early, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &windows[0]);
    allocate(sizeof *early, 1, &windows[1]);
    for (int i = 0; i < 2; i++) MPI_Win_shared_query(windows[i], next, &size, &unit, &theirs[i]);
    CHECK(!theirs[0] == !theirs[1] && (!theirs[0] || *theirs[0] == next));
    for (int i = 0; i < 2; i++) MPI_Win_free(&windows[i]);
    MPI_Free_mem(early);
}

int main(void) {
    start();
    memory_from_before_the_first_window_is_shared();
    a_child_has_its_own_copy(8);
    a_child_has_its_own_copy(1 << 20);
    pages_are_committed_when_touched();
    a_buffer_for_each_step_is_faulted_in_once();
    huge_pages_come_as_for_malloc();
    windows_come_and_go_under_a_file_size_limit();
    MPI_Finalize();
    return 0;
}
