/* Arithmetic on C's long double, which Rust has no type for. */

_Static_assert(sizeof(long double) == 16, "a long double element takes 16 bytes");

typedef long double unaligned __attribute__((aligned(1), may_alias));

void onesided_long_double_add(unaligned *a, const unaligned *b) { *a += *b; }

void onesided_long_double_sub(unaligned *a, const unaligned *b) { *a -= *b; }

void onesided_long_double_mul(unaligned *a, const unaligned *b) { *a *= *b; }

/* -1, 0 or 1 for less, equal or greater; 2 if either is NaN. */
int onesided_long_double_compare(const unaligned *a, const unaligned *b)
{
    return *a < *b ? -1 : *a == *b ? 0 : *a > *b ? 1 : 2;
}

void onesided_long_double_from(unaligned *a, double value) { *a = value; }

double onesided_long_double_round(const unaligned *a) { return (double)*a; }
