/* Loading UCX never shows other threads half of a jump at the start of mmap. */
#include "check.h"

static void *mmap_code;
static int torn_writes;

/* The libraries call this in place of the C library's, which may write a jump in two stores. */
void *memcpy(void *to, const void *from, size_t len) {
    Dl_info caller;
    if (to == mmap_code && len > 0 && dladdr(__builtin_return_address(0), &caller))
        torn_writes += strstr(caller.dli_fname, "libucm") != NULL;
    void *(*volatile move)(void *, const void *, size_t) = memmove;
    return move(to, from, len);
}

int main(void) {
    mmap_code = dlsym(RTLD_NEXT, "mmap");
    CHECK(dlsym(RTLD_DEFAULT, "memcpy") == (void *)memcpy);
    start();
    MPI_Win win;
    allocate(8, 1, &win);
    CHECK(dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD));
    CHECK(torn_writes == 0);
    MPI_Win_free(&win);
    MPI_Finalize();
    return 0;
}
