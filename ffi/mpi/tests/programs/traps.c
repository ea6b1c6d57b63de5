/* Floating-point traps are on from the first line. They stay so for the program, and are off in UCX. */
#include "exchange.h"

#include <fenv.h>
#include <sys/epoll.h>
#include <unistd.h>

/* Counted only on the main thread, and where the host has no UCX of its own. */
static int calls_of_ucx, calls_with_traps;

static int has_traps(void) {
#ifdef __x86_64__
    return (~__builtin_ia32_stmxcsr() & 0x1f80) != 0;
#else
    return fegetexcept() != 0;
#endif
}

/* Not every UCX divides by zero, but each calls this as it drives TCP. */
int epoll_wait(int set, struct epoll_event *events, int most, int timeout) {
    Dl_info caller;
    if (gettid() == getpid() && dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libucs"))
        calls_of_ucx++, calls_with_traps += has_traps();
    return epoll_pwait(set, events, most, timeout, NULL);
}

int main(int argc, char **argv) {
    (void)argv;
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    int had_traps = has_traps();
    start();
    exchange(MPI_COMM_WORLD);
    CHECK(has_traps() == had_traps);
    if (argc > 1) CHECK(calls_of_ucx > 0 && calls_with_traps == 0);
    return MPI_Finalize();
}
