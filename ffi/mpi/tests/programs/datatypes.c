/* Every datatype constructor and every predefined type, against the host's own packing and
 * reducing. */
#include <complex.h>
#include <stdbool.h>
#include <stdint.h>

#include "check.h"

enum { BYTES = 16384, MIDDLE = BYTES / 4, COUNT = 2 }; /* from MIDDLE, offsets may be negative */

static MPI_Win win;
static unsigned char *memory, pattern[BYTES];

static void copy_by_host(const void *from, MPI_Datatype from_type, int from_count, void *to, MPI_Datatype to_type,
                         int to_count) {
    char packed[BYTES];
    int written = 0, read = 0;
    MPI_Pack(from, from_count, from_type, packed, BYTES, &written, MPI_COMM_SELF);
    MPI_Unpack(packed, written, &read, to, to_count, to_type, MPI_COMM_SELF);
}

/* Moves COUNT of a type, as origin and as target, with plain bytes on the other side. */
static void moves_as_the_host_packs(MPI_Datatype type) {
    unsigned char expected[BYTES] = {0}, fetched[BYTES] = {0}, packed[BYTES] = {0}, expected_packed[BYTES] = {0};
    int size;
    MPI_Type_size(type, &size);
    size *= COUNT;
    copy_by_host(pattern, MPI_BYTE, size, expected + MIDDLE, type, COUNT);
    copy_by_host(expected + MIDDLE, type, COUNT, expected_packed, MPI_BYTE, size);

    memset(memory, 0, BYTES);
    MPI_Win_fence(0, win);
    MPI_Put(pattern, size, MPI_BYTE, next, MIDDLE, COUNT, type, win);
    MPI_Win_fence(0, win);
    CHECK(memcmp(memory, expected, BYTES) == 0);
    MPI_Get(fetched + MIDDLE, COUNT, type, next, MIDDLE, COUNT, type, win);
    MPI_Get(packed, size, MPI_BYTE, next, MIDDLE, COUNT, type, win);
    MPI_Win_fence(0, win);
    CHECK(memcmp(fetched, expected, BYTES) == 0);
    CHECK(memcmp(packed, expected_packed, BYTES) == 0);
}

/* Freeing each type at once lets the host reuse its handle for the next. */
static void try(MPI_Datatype *type) {
    MPI_Type_commit(type);
    moves_as_the_host_packs(*type);
    MPI_Type_free(type);
}

static void constructors(MPI_Datatype of) {
    MPI_Datatype type;
    MPI_Aint lower, step;
    MPI_Type_get_extent(of, &lower, &step);
    int blocks[] = {2, 0, 1}, indices[] = {5, 9, -2};
    MPI_Aint offsets[] = {3 * step, 7 * step, -step};

    MPI_Type_dup(of, &type), try(&type);
    MPI_Type_contiguous(3, of, &type), try(&type);
    MPI_Type_contiguous(0, of, &type), try(&type);
    MPI_Type_vector(3, 2, 4, of, &type), try(&type);
    MPI_Type_vector(3, 1, -2, of, &type), try(&type);
    MPI_Type_create_hvector(2, 2, 3 * step, of, &type), try(&type);
    MPI_Type_indexed(3, blocks, indices, of, &type), try(&type);
    MPI_Type_create_hindexed(3, blocks, offsets, of, &type), try(&type);
    MPI_Type_create_indexed_block(3, 2, indices, of, &type), try(&type);
    MPI_Type_create_indexed_block(2, 1, (int[]){1, 0}, of, &type), try(&type); /* dense, yet permuted */
    MPI_Type_create_hindexed_block(3, 1, offsets, of, &type), try(&type);
    MPI_Type_create_struct(3, blocks, offsets, (MPI_Datatype[]){of, MPI_DOUBLE, MPI_CHAR}, &type), try(&type);
    MPI_Type_create_resized(of, -step, 3 * step, &type), try(&type);

    int orders[] = {MPI_ORDER_C, MPI_ORDER_FORTRAN};
    int distributions[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_NONE};
    int arguments[] = {2, MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG};
    for (int i = 0; i < LENGTH(orders); i++) {
        MPI_Type_create_subarray(3, (int[]){4, 3, 5}, (int[]){2, 2, 3}, (int[]){1, 0, 2}, orders[i], of, &type);
        try(&type);
#ifdef I_MPI_VERSION
        /* Intel MPI 2021.18 packs elements 0 to 11 for process 0, which owns 0 to 5 and 10 to 15. */
        if (orders[i] == MPI_ORDER_C) continue;
#endif
        for (int process = 0; process < 4; process++) {
            MPI_Type_create_darray(4, process, 3, (int[]){7, 5, 2}, distributions, arguments, (int[]){2, 2, 1},
                                   orders[i], of, &type);
            try(&type);
        }
    }
#if MPI_VERSION >= 4
    typedef MPI_Count Counts[];
    MPI_Type_vector_c(3, 2, 4, of, &type), try(&type);
    MPI_Type_create_hindexed_c(2, (Counts){1, 2}, (Counts){4 * step, step}, of, &type), try(&type);
    MPI_Type_create_subarray_c(2, (Counts){4, 3}, (Counts){2, 2}, (Counts){1, 0}, MPI_ORDER_C, of, &type), try(&type);
    MPI_Type_create_darray_c(2, 1, 1, (Counts){7}, distributions, arguments, (int[]){2}, MPI_ORDER_C, of, &type);
    try(&type);
#endif
}

static void reduces_as_the_host_does(const void *origin, const void *start, size_t bytes, int count,
                                     MPI_Datatype type, MPI_Op op) {
    _Alignas(64) unsigned char expected[256], fetched[256] = {0}, packed[2][256] = {{0}};
    int size;
    MPI_Type_size(type, &size);
#ifdef I_MPI_VERSION
    /* For a type from MPI_Type_create_f90_*, Intel MPI 2021.18 takes the maximum instead. */
    int unused, combiner;
    MPI_Type_get_envelope(type, &unused, &unused, &unused, &combiner);
    if (op == MPI_MIN && (combiner == MPI_COMBINER_F90_INTEGER || combiner == MPI_COMBINER_F90_REAL)) return;
#endif
    memcpy(expected, start, bytes);
    MPI_Reduce_local(origin, expected, count, type, op);

    memcpy(memory, start, bytes);
    MPI_Win_fence(0, win);
    MPI_Get_accumulate(origin, count, type, fetched, count, type, next, 0, count, type, op, win);
    MPI_Win_fence(0, win);
    CHECK(memcmp(memory, expected, bytes) == 0);
    copy_by_host(fetched, type, count, packed[0], MPI_BYTE, size * count);
    copy_by_host(start, type, count, packed[1], MPI_BYTE, size * count);
    CHECK(memcmp(packed[0], packed[1], sizeof *packed) == 0);
}

/* The arrays are static so that their padding is zero. */
#define REDUCES(T, type, origin_values, start_values, ...)                                \
    do {                                                                                  \
        static const T origin[] = origin_values, start[] = start_values;                  \
        MPI_Op ops[] = {__VA_ARGS__};                                                     \
        for (int i = 0; i < LENGTH(ops); i++)                                             \
            reduces_as_the_host_does(origin, start, sizeof start, LENGTH(start), type, ops[i]); \
    } while (0)
#define VALUES(...) {__VA_ARGS__}
#define INTEGER(T, type)                                                                                    \
    REDUCES(T, type, VALUES(6, 0, 3), VALUES(3, 5, 7), MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_LAND, MPI_LOR, \
            MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR)
#define SIGNED(T, type) INTEGER(T, type); REDUCES(T, type, VALUES(-1), VALUES(1), MPI_MIN)
#define FORTRAN_INTEGER(T, type) \
    REDUCES(T, type, VALUES(6, -1, 3), VALUES(3, 5, 7), MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR)
#define REAL(T, type) REDUCES(T, type, VALUES(1.5, -2), VALUES(4, 0.25), MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX)
#define COMPLEX(T, type) REDUCES(T, type, VALUES(1 + 2 * I, -3), VALUES(4 - I, 2 + I), MPI_SUM, MPI_PROD)
#define LOCATED(T, Index, type)                                                                               \
    do {                                                                                                      \
        typedef struct { T value; Index index; } Pair;                                                        \
        REDUCES(Pair, type, VALUES({1, 7}, {5, 1}, {-2, 3}), VALUES({2, 4}, {5, 6}, {-3, 0}), MPI_MINLOC, MPI_MAXLOC); \
    } while (0)

static void predefined_types(void) {
    SIGNED(signed char, MPI_SIGNED_CHAR);
    SIGNED(short, MPI_SHORT);
    SIGNED(int, MPI_INT);
    SIGNED(long, MPI_LONG);
    SIGNED(int64_t, MPI_INT64_T);
    INTEGER(unsigned char, MPI_UNSIGNED_CHAR);
    INTEGER(uint16_t, MPI_UINT16_T);
    INTEGER(unsigned, MPI_UNSIGNED);
    INTEGER(unsigned long long, MPI_UNSIGNED_LONG_LONG);
    REDUCES(bool, MPI_C_BOOL, VALUES(1, 1, 0), VALUES(1, 0, 0), MPI_LAND, MPI_LOR, MPI_LXOR);
    REAL(float, MPI_FLOAT);
    REAL(double, MPI_DOUBLE);
    REAL(double, MPI_DOUBLE_PRECISION);
    REAL(long double, MPI_LONG_DOUBLE);
    COMPLEX(float complex, MPI_C_FLOAT_COMPLEX);
    COMPLEX(double complex, MPI_C_DOUBLE_COMPLEX);
    COMPLEX(long double complex, MPI_C_LONG_DOUBLE_COMPLEX);
    LOCATED(short, int, MPI_SHORT_INT);
    LOCATED(int, int, MPI_2INT);
    LOCATED(long, int, MPI_LONG_INT);
    LOCATED(float, int, MPI_FLOAT_INT);
    LOCATED(double, int, MPI_DOUBLE_INT);
    LOCATED(long double, int, MPI_LONG_DOUBLE_INT);
    LOCATED(double, double, MPI_2DOUBLE_PRECISION);
}

/* Only Open MPI has a kind for long double. */
static void fortran_types(void) {
    MPI_Datatype kind;
    FORTRAN_INTEGER(int8_t, MPI_INTEGER1);
    FORTRAN_INTEGER(int16_t, MPI_INTEGER2);
    FORTRAN_INTEGER(int32_t, MPI_INTEGER4);
    FORTRAN_INTEGER(int64_t, MPI_INTEGER8);
    REAL(float, MPI_REAL4);
    REAL(double, MPI_REAL8);
    COMPLEX(float complex, MPI_COMPLEX8);
    COMPLEX(double complex, MPI_COMPLEX16);
    LOCATED(int, int, MPI_2INTEGER);
    LOCATED(float, float, MPI_2REAL);
    REDUCES(int, MPI_LOGICAL, VALUES(1, 1, 0), VALUES(1, 0, 0), MPI_LAND, MPI_LOR, MPI_LXOR);

    MPI_Type_create_f90_integer(4, &kind);
    FORTRAN_INTEGER(int16_t, kind);
    MPI_Type_create_f90_integer(18, &kind);
    FORTRAN_INTEGER(int64_t, kind);
    MPI_Type_create_f90_real(6, MPI_UNDEFINED, &kind);
    REAL(float, kind);
    MPI_Type_create_f90_real(MPI_UNDEFINED, 300, &kind);
    REAL(double, kind);
    MPI_Type_create_f90_complex(6, 30, &kind);
    COMPLEX(float complex, kind);
    MPI_Type_create_f90_complex(15, MPI_UNDEFINED, &kind);
    COMPLEX(double complex, kind);
    MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &kind);
    REAL(double, kind);
#ifdef OPEN_MPI
    MPI_Type_create_f90_real(18, MPI_UNDEFINED, &kind);
    REAL(long double, kind);
    MPI_Type_create_f90_real(MPI_UNDEFINED, 4000, &kind);
    REAL(long double, kind);
    MPI_Type_create_f90_complex(18, MPI_UNDEFINED, &kind);
    COMPLEX(long double complex, kind);
#endif
}

/* The receiving side may have more room than is sent, and a type may be freed while in use. */
static void partial_transfers(void) {
    int *cells = (int *)memory, sent[] = {1, 2}, fetched[4] = {-1, -1, -1, -1};
    MPI_Datatype alternate;
    MPI_Type_vector(3, 1, 2, MPI_INT, &alternate);
    MPI_Type_commit(&alternate);
    memcpy(cells, (int[]){10, 11, 12, 13, 14}, 5 * sizeof(int));
    MPI_Win_fence(0, win);
    MPI_Put(sent, 2, MPI_INT, next, 0, 1, alternate, win);
    MPI_Win_fence(0, win);
    MPI_Get_accumulate(sent, 2, MPI_INT, fetched, 4, MPI_INT, next, 0, 1, alternate, MPI_SUM, win);
    MPI_Type_free(&alternate);
    MPI_Win_fence(0, win);
    CHECK(memcmp(cells, (int[]){2, 11, 4, 13, 14}, 5 * sizeof(int)) == 0);
    CHECK(memcmp(fetched, (int[]){1, 2, 14, -1}, sizeof fetched) == 0);
}

static void absolute_addresses(void) {
    static int first = 41;
    int second = 42;
    MPI_Aint addresses[2];
    MPI_Datatype scattered;
    MPI_Get_address(&first, &addresses[0]);
    MPI_Get_address(&second, &addresses[1]);
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &scattered);
    MPI_Type_commit(&scattered);
    MPI_Win_fence(0, win);
    MPI_Put(MPI_BOTTOM, 1, scattered, next, 0, 2, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK(memcmp(memory, (int[]){41, 42}, 2 * sizeof(int)) == 0);
    MPI_Type_free(&scattered);
}

int main(void) {
    MPI_Datatype gapped, fortran_real;
    start();
    memory = allocate(BYTES, 1, &win);
    for (int i = 0; i < BYTES; i++) pattern[i] = 1 + i % 251;

    MPI_Type_vector(2, 1, 3, MPI_SHORT, &gapped);
    MPI_Type_commit(&gapped);
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &fortran_real);
    MPI_Datatype parts[] = {MPI_INT, MPI_SHORT_INT, MPI_DOUBLE_INT, gapped};
    for (int i = 0; i < LENGTH(parts); i++) moves_as_the_host_packs(parts[i]), constructors(parts[i]);
    moves_as_the_host_packs(fortran_real);
    MPI_Type_free(&gapped);

    predefined_types();
    fortran_types();
    partial_transfers();
    absolute_addresses();
    MPI_Win_free(&win);
    return MPI_Finalize();
}
