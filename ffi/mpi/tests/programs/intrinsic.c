/* Open MPI runs any accumulate under acc_single_intrinsic, so the shim must too.
 * An argument is the key's value, and asks for one fetch-and-op alone. */
#include "check.h"

#include <complex.h>
#include <stddef.h>

enum { ROUNDS = 20, ROW = 1100, UNIT = 16 };

/* The window ends with its last byte, which no whole word encloses. */
struct cells {
    _Alignas(UNIT) long counter;
    _Alignas(UNIT) long mixed;
    _Alignas(UNIT) double real;
    _Alignas(UNIT) long double wide;
    _Alignas(UNIT) double complex pair;
    _Alignas(UNIT) int row[ROW];
    _Alignas(UNIT) char unaligned[1 + sizeof(long)];
    _Alignas(UNIT) short shorts[3];
    _Alignas(UNIT) short owner;
    _Alignas(UNIT) unsigned char last;
};

#define AT(field) ((MPI_Aint)offsetof(struct cells, field) / UNIT)

static MPI_Info hint(const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "acc_single_intrinsic", value);
    return info;
}

static long total(long mine) {
    MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    return mine;
}

/* All ranks work on the cells of rank 0. */
static void contend(struct cells *cells, MPI_Win win) {
    static int ones[ROW], before[ROW];
    const long one = 1, lowest = 0, updates = (long)ranks * ROUNDS;
    const double half = 0.5;
    const long double wide = 1;
    const double complex pair = 1 + 2 * I;
    const short shorts[] = {1, 2, 3}, nobody = 0, me = rank + 1;
    const unsigned char byte = 1;
    long tickets = 0, ticket;
    double real;
    short owner;
    MPI_Datatype odd, skewed;
    MPI_Request request;
    MPI_Type_vector(ROW / 2, 1, 2, MPI_INT, &odd);
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){1}, MPI_LONG, &skewed);
    MPI_Type_commit(&odd), MPI_Type_commit(&skewed);
    for (int i = 0; i < ROW; i++) ones[i] = 1;

    MPI_Win_lock_all(0, win);
    MPI_Compare_and_swap(&me, &nobody, &owner, MPI_SHORT, 0, AT(owner), win);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, AT(counter), MPI_SUM, win);
        MPI_Accumulate(&one, 1, MPI_LONG, 0, AT(mixed), 1, MPI_LONG, MPI_SUM, win);
        MPI_Accumulate(&lowest, 1, MPI_LONG, 0, AT(mixed), 1, MPI_LONG, MPI_MAX, win);
        MPI_Fetch_and_op(&half, &real, MPI_DOUBLE, 0, AT(real), MPI_SUM, win);
        MPI_Accumulate(&wide, 1, MPI_LONG_DOUBLE, 0, AT(wide), 1, MPI_LONG_DOUBLE, MPI_SUM, win);
        MPI_Accumulate(&pair, 1, MPI_C_DOUBLE_COMPLEX, 0, AT(pair), 1, MPI_C_DOUBLE_COMPLEX, MPI_SUM, win);
        MPI_Accumulate(&one, 1, MPI_LONG, 0, AT(unaligned), 1, skewed, MPI_SUM, win);
        MPI_Accumulate(shorts, 3, MPI_SHORT, 0, AT(shorts), 3, MPI_SHORT, MPI_SUM, win);
        MPI_Accumulate(&byte, 1, MPI_UNSIGNED_CHAR, 0, AT(last), 1, MPI_UNSIGNED_CHAR, MPI_SUM, win);
        MPI_Accumulate(&half, 0, MPI_DOUBLE, 0, AT(real), 0, MPI_DOUBLE, MPI_SUM, win);
        MPI_Accumulate(ones, 1, MPI_INT, 0, AT(row), 1, MPI_INT, MPI_SUM, win);
        MPI_Accumulate(ones, 4, MPI_INT, 0, AT(row), 4, MPI_INT, MPI_SUM, win);
        MPI_Win_flush(0, win);
        tickets += ticket + (long)(2 * real);
    }
    MPI_Raccumulate(ones, ROW / 2, MPI_INT, 0, AT(row), 1, odd, MPI_SUM, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    settle(win);
    MPI_Get_accumulate(NULL, 0, MPI_INT, before, ROW, MPI_INT, 0, AT(row), ROW, MPI_INT, MPI_NO_OP, win);
    MPI_Win_unlock_all(win);

    for (int i = 0; i < ROW; i++) CHECK(before[i] == ((i == 0) + (i < 4)) * updates + (i % 2 ? 0 : ranks));
    CHECK(total(tickets) == updates * (updates - 1));
    CHECK(total(owner == nobody) == 1);
    if (rank == 0) {
        long unaligned;
        memcpy(&unaligned, cells->unaligned + 1, sizeof unaligned);
        CHECK(cells->counter == updates && cells->mixed == updates && unaligned == updates);
        CHECK(cells->real == updates * half && cells->wide == updates && cells->pair == updates * pair);
        CHECK(cells->shorts[0] == updates && cells->shorts[2] == 3 * updates && cells->last == updates);
    }
    MPI_Type_free(&odd), MPI_Type_free(&skewed);
}

static void every_epoch_works(struct cells *cells, MPI_Win win) {
    const long double wide = 1;
    const double high = 1000 + rank;
    MPI_Win_fence(0, win);
    cells->wide = 0;
    MPI_Win_fence(0, win);
    MPI_Accumulate(&wide, 1, MPI_LONG_DOUBLE, next, AT(wide), 1, MPI_LONG_DOUBLE, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_post(group_of(previous), 0, win);
    MPI_Win_start(group_of(next), 0, win);
    MPI_Accumulate(&high, 1, MPI_DOUBLE, next, AT(real), 1, MPI_DOUBLE, MPI_MAX, win);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
    CHECK(cells->wide == 1 && cells->real == 1000 + previous);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Accumulate(&wide, 1, MPI_LONG_DOUBLE, 0, AT(wide), 1, MPI_LONG_DOUBLE, MPI_SUM, win);
        MPI_Win_unlock(0, win);
    }
    MPI_Win_fence(0, win);
    CHECK(rank != 0 || cells->wide == 1 + ranks * ROUNDS);
}

int main(int argc, char **argv) {
    static struct cells own;
    const MPI_Aint size = offsetof(struct cells, last) + 1;
    struct cells *cells = &own;
    MPI_Win win;
    start();
    MPI_Info info = hint(argc > 1 ? argv[1] : "true");
    for (int is_allocated = 0; is_allocated < 2; is_allocated++) {
        if (is_allocated) MPI_Win_allocate(size, UNIT, info, MPI_COMM_WORLD, &cells, &win);
        else MPI_Win_create(cells, size, UNIT, info, MPI_COMM_WORLD, &win);
        memset(cells, 0, size);
        MPI_Barrier(MPI_COMM_WORLD);
        if (argc > 1) {
            MPI_Win_fence(0, win);
            MPI_Fetch_and_op(&ranks, &cells->row[1], MPI_INT, next, AT(row), MPI_SUM, win);
            MPI_Win_fence(0, win);
            CHECK(cells->row[0] == ranks);
        } else {
            contend(cells, win);
            every_epoch_works(cells, win);
        }
        MPI_Win_free(&win);
    }
    MPI_Finalize();
    return 0;
}
