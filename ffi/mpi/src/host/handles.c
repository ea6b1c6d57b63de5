#include "handles.h"

#include <float.h>

/* The shim is not linked with its host, and so cannot name the variables behind Open MPI's handles. */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)find(#global))

#ifndef MPI_ERRORS_ABORT
#define MPI_ERRORS_ABORT MPI_ERRORS_ARE_FATAL
#endif

struct Handles onesided_handles(void *(*find)(const char *name)) {
    (void)find;
    return (struct Handles){
        .comm_null = MPI_COMM_NULL, .comm_self = MPI_COMM_SELF, .comm_world = MPI_COMM_WORLD,
        .byte = MPI_BYTE, .datatype_null = MPI_DATATYPE_NULL, .int64_t = MPI_INT64_T,
        .errors_abort = MPI_ERRORS_ABORT, .errors_are_fatal = MPI_ERRORS_ARE_FATAL,
        .errors_return = MPI_ERRORS_RETURN, .errhandler_null = MPI_ERRHANDLER_NULL,
        .group_empty = MPI_GROUP_EMPTY, .group_null = MPI_GROUP_NULL, .info_null = MPI_INFO_NULL, .max = MPI_MAX,
        .request_null = MPI_REQUEST_NULL, .status_ignore = MPI_STATUS_IGNORE, .win_null = MPI_WIN_NULL,
#ifdef MPI_SESSION_NULL
        .session_null = MPI_SESSION_NULL,
#endif
        .long_double_digits = LDBL_DIG,
        .ops = {MPI_SUM,  MPI_PROD, MPI_MIN,  MPI_MAX,    MPI_LAND,   MPI_LOR,     MPI_LXOR,
                MPI_BAND, MPI_BOR,  MPI_BXOR, MPI_MINLOC, MPI_MAXLOC, MPI_REPLACE, MPI_NO_OP},
        .predefined = {
        {MPI_CHAR, (char)-1 < 0 ? Signed : Unsigned},
        {MPI_SIGNED_CHAR, Signed}, {MPI_WCHAR, Signed}, {MPI_SHORT, Signed}, {MPI_INT, Signed}, {MPI_LONG, Signed},
        {MPI_LONG_LONG, Signed}, {MPI_INT8_T, Signed}, {MPI_INT16_T, Signed}, {MPI_INT32_T, Signed},
        {MPI_INT64_T, Signed}, {MPI_AINT, Signed}, {MPI_OFFSET, Signed}, {MPI_COUNT, Signed},
        {MPI_BYTE, Unsigned}, {MPI_PACKED, Unsigned}, {MPI_UNSIGNED_CHAR, Unsigned}, {MPI_UNSIGNED_SHORT, Unsigned},
        {MPI_UNSIGNED, Unsigned}, {MPI_UNSIGNED_LONG, Unsigned}, {MPI_UNSIGNED_LONG_LONG, Unsigned},
        {MPI_UINT8_T, Unsigned}, {MPI_UINT16_T, Unsigned}, {MPI_UINT32_T, Unsigned}, {MPI_UINT64_T, Unsigned},
        {MPI_C_BOOL, Boolean}, {MPI_CXX_BOOL, Boolean},
        {MPI_FLOAT, Real}, {MPI_DOUBLE, Real}, {MPI_LONG_DOUBLE, LongReal},
        {MPI_C_FLOAT_COMPLEX, Complex}, {MPI_C_DOUBLE_COMPLEX, Complex}, {MPI_C_LONG_DOUBLE_COMPLEX, LongComplex},
        {MPI_CXX_FLOAT_COMPLEX, Complex}, {MPI_CXX_DOUBLE_COMPLEX, Complex}, {MPI_CXX_LONG_DOUBLE_COMPLEX, LongComplex},
        {MPI_SHORT_INT, IntegerIndex}, {MPI_2INT, IntegerIndex}, {MPI_LONG_INT, IntegerIndex},
        {MPI_FLOAT_INT, RealIndex}, {MPI_DOUBLE_INT, RealIndex}, {MPI_LONG_DOUBLE_INT, RealIndex},

#ifdef MPICH_FAMILY
        /* A member's header leaves out the types that its compilers lacked, but their numbers are fixed. */
        {0x4c000133, Boolean}, {0x4c000834, Complex}, {0x4c001035, Complex}, {0x4c002036, LongComplex}, /* C++ */
        {0x4c00011a, Unsigned}, {0x4c00041b, Signed}, {0x4c00041d, Signed}, /* CHARACTER, INTEGER, LOGICAL */
        {0x4c00041c, Real}, {0x4c00081f, Real}, {0x4c00081e, Complex}, {0x4c001022, Complex}, /* and doubles */
        {0x4c000820, IntegerIndex}, {0x4c000821, RealPair}, {0x4c001023, RealPair}, /* 2INTEGER and so on */
        {0x4c00012d, Signed}, {0x4c00022f, Signed}, {0x4c000430, Signed}, {0x4c000831, Signed}, /* INTEGERn */
        {0x4c001032, Signed},
        {0x4c000147, Signed}, {0x4c000248, Signed}, {0x4c000449, Signed}, {0x4c00084a, Signed}, /* LOGICALn */
        {0x4c000427, Real}, {0x4c000829, Real}, {0x4c000828, Complex}, {0x4c00102a, Complex}, /* REALn, COMPLEXn */
#endif
        {MPI_CHARACTER, Unsigned}, {MPI_INTEGER, Signed}, {MPI_LOGICAL, Signed}, {MPI_REAL, Real},
        {MPI_DOUBLE_PRECISION, Real}, {MPI_COMPLEX, Complex}, {MPI_DOUBLE_COMPLEX, Complex},
        {MPI_2INTEGER, IntegerIndex}, {MPI_2REAL, RealPair}, {MPI_2DOUBLE_PRECISION, RealPair},
#ifdef MPI_INTEGER8
        {MPI_INTEGER1, Signed}, {MPI_INTEGER2, Signed}, {MPI_INTEGER4, Signed}, {MPI_INTEGER8, Signed},
#endif
#ifdef MPI_INTEGER16
        {MPI_INTEGER16, Signed},
#endif
#ifdef MPI_LOGICAL8
        {MPI_LOGICAL1, Signed}, {MPI_LOGICAL2, Signed}, {MPI_LOGICAL4, Signed}, {MPI_LOGICAL8, Signed},
#endif
#ifdef MPI_REAL8
        {MPI_REAL4, Real}, {MPI_REAL8, Real}, {MPI_COMPLEX8, Complex}, {MPI_COMPLEX16, Complex},
#endif
        /* Real*16 has quadruple precision, which long double lacks on x86. */
#if defined MPI_REAL16 && LDBL_MANT_DIG == 113
        {MPI_REAL16, LongReal}, {MPI_COMPLEX32, LongComplex},
#endif
        },
    };
}
