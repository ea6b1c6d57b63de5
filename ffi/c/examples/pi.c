// Integrates 4 / (1 + x^2) over [0, 1], which is pi. Ranks draw slices from a shared counter, so
// faster ones take more, and add their sums on rank 0.
//
//     cc pi.c $(pkg-config --cflags --libs onesided) -o pi && mpirun -n 4 ./pi

#include <onesided.h>
#include <stdio.h>
#include <stdlib.h>

enum { SLICES = 200, STEPS_PER_SLICE = 10000 };

// What rank 0 exposes.
struct board {
    int64_t next_slice;
    double sum;
};

static onesided_world *world;

static void check(onesided_status status) {
    if (status == ONESIDED_OK) return;
    fprintf(stderr, "pi: %s\n", onesided_error_message());
    onesided_abort(world, EXIT_FAILURE, NULL); // returns only if there is no world yet
    exit(EXIT_FAILURE);
}

static int64_t draw_slice(onesided_window *window) {
    int64_t one = 1, slice;
    check(onesided_fetch_and_op(window, &one, &slice, 0, offsetof(struct board, next_slice),
                                ONESIDED_I64, ONESIDED_SUM));
    check(onesided_flush(window, 0));
    return slice;
}

static double integrate(int64_t slice) {
    double width = 1.0 / (SLICES * STEPS_PER_SLICE), sum = 0;
    for (int64_t step = slice * STEPS_PER_SLICE; step < (slice + 1) * STEPS_PER_SLICE; step++) {
        double x = ((double)step + 0.5) * width;
        sum += 4 * width / (1 + x * x);
    }
    return sum;
}

int main(void) {
    size_t rank;
    onesided_window *window;
    check(onesided_init(NULL, &world));
    check(onesided_rank(world, &rank));
    check(onesided_window_allocate(world, rank == 0 ? sizeof(struct board) : 0, NULL, &window));

    double sum = 0, pi;
    check(onesided_lock_all(window, 0));
    for (int64_t slice; (slice = draw_slice(window)) < SLICES;) sum += integrate(slice);
    check(onesided_accumulate(window, &sum, sizeof sum, 0, offsetof(struct board, sum),
                              ONESIDED_F64, ONESIDED_SUM, NULL));
    check(onesided_flush(window, 0));
    check(onesided_barrier(world));
    check(onesided_get(window, &pi, sizeof pi, 0, offsetof(struct board, sum), NULL));
    check(onesided_unlock_all(window));

    check(onesided_window_free(window));
    check(onesided_finalize(world));
    if (rank == 0) printf("pi = %.9f\n", pi);
    return pi > 3.141592653 && pi < 3.141592654 ? EXIT_SUCCESS : EXIT_FAILURE;
}
