/* One origin's operations on one location take effect in order, which ARMCI-MPI relies on. */
#include "check.h"

static const long one = 1;

static void a_get_sees_an_earlier_accumulate(void) {
    MPI_Win win;
    allocate(sizeof one, sizeof one, &win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    for (long round = 1, got; round <= 200; round++) {
        MPI_Accumulate(&one, 1, MPI_LONG, next, 0, 1, MPI_LONG, MPI_SUM, win);
        MPI_Win_flush_local(next, win);
        MPI_Get(&got, 1, MPI_LONG, next, 0, 1, MPI_LONG, win);
        MPI_Win_flush(next, win);
        CHECK(got == round);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static void many_windows_are_busy_at_once(void) {
    enum { WINDOWS = 300 };
    static MPI_Win wins[WINDOWS];
    static long got[WINDOWS];
    for (int i = 0; i < WINDOWS; i++) *(long *)allocate(sizeof one, sizeof one, wins + i) = i;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < WINDOWS; i++) {
        MPI_Win_lock_all(0, wins[i]);
        MPI_Accumulate(&one, 1, MPI_LONG, next, 0, 1, MPI_LONG, MPI_SUM, wins[i]);
        MPI_Get(got + i, 1, MPI_LONG, next, 0, 1, MPI_LONG, wins[i]);
    }
    for (int i = 0; i < WINDOWS; i++) {
        MPI_Win_unlock_all(wins[i]);
        CHECK(got[i] == i + 1);
    }
    for (int i = 0; i < WINDOWS; i++) MPI_Win_free(wins + i);
}

int main(void) {
    start();
    a_get_sees_an_earlier_accumulate();
    many_windows_are_busy_at_once();
    MPI_Finalize();
    return 0;
}
