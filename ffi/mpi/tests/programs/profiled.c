/* A job with three runtimes, which ends by MPI_Abort once its profile has been saved. The test
 * finds the lines that it expects by the words in their comments. */
#include <glob.h>
#include <unistd.h>

#include "check.h"

static long one = 1;

static void exchange(MPI_Win win, MPI_Aint at) {
    MPI_Win_fence(0, win);
    MPI_Put(&one, 1, MPI_LONG, next, at, 1, MPI_LONG, win); /* the put */
    MPI_Win_fence(0, win);
}

/* Whether both ranks have saved the last call on their common window. */
static int is_saved(void) {
    static char text[1 << 20];
    glob_t files;
    int saved = 0;
    CHECK(glob("*.jsonl", 0, NULL, &files) == 0);
    for (size_t nth = 0; nth < files.gl_pathc; nth++) {
        FILE *file = fopen(files.gl_pathv[nth], "r");
        text[fread(text, 1, sizeof text - 1, file)] = 0;
        saved += strstr(text, "\"unlock_all\":") != NULL;
        fclose(file);
    }
    globfree(&files);
    return saved == ranks;
}

int main(void) {
    MPI_Win own, common, dynamic;
    long *memory;
    start();
    MPI_Win_allocate(8, 8, MPI_INFO_NULL, MPI_COMM_SELF, &memory, &own);
    MPI_Alloc_mem(8, MPI_INFO_NULL, &memory);
    MPI_Win_create(memory, 8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &common); /* the window */
    exchange(common, 0);
    MPI_Aint mine = (MPI_Aint)memory, all[2];
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    MPI_Win_attach(dynamic, memory, 8);
    MPI_Allgather(&mine, 1, MPI_AINT, all, 1, MPI_AINT, MPI_COMM_WORLD);
    exchange(dynamic, all[next]);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, common);
    MPI_Win_lock_all(0, common);
    MPI_Win_unlock_all(common);
    CHECK(chdir(getenv("ONESIDED_PROFILE")) == 0);
    while (rank != 0 || !is_saved()) usleep(10000);
    MPI_Abort(MPI_COMM_WORLD, 3);
}
