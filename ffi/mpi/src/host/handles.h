/* The handles that mpi.h offers only as macros: addresses in Open MPI, integers in MPICH. */
#include <mpi.h>

/* The shim for MPICH's family also runs on members that are later than this header. */
#if defined MPICH_NUMVERSION && !defined MPI_ABI_VERSION
#define MPICH_FAMILY
#ifndef MPI_SESSION_NULL
#define MPI_SESSION_NULL 0x38000000
#endif
#ifndef MPI_ERRORS_ABORT
#define MPI_ERRORS_ABORT 0x54000003
#endif
#endif

/* What a predefined datatype holds. The host tells its size. */
enum Family { Signed, Unsigned, Boolean, Real, LongReal, Complex, LongComplex, IntegerIndex, RealIndex, RealPair };

struct Predefined {
    MPI_Datatype handle;
    enum Family family;
};

struct Handles {
    MPI_Comm comm_null, comm_self, comm_world;
    MPI_Datatype byte, datatype_null, int64_t;
    MPI_Errhandler errors_abort, errors_are_fatal, errors_return, errhandler_null;
    MPI_Group group_empty, group_null;
    MPI_Info info_null;
    MPI_Op max;
    MPI_Request request_null;
    MPI_Status *status_ignore;
    MPI_Win win_null;
#ifdef MPICH_FAMILY
    int session_null;
#elif defined MPI_SESSION_NULL
    MPI_Session session_null;
#endif
    int long_double_digits;
    /* In the order of REDUCTIONS in op.rs. */
    MPI_Op ops[14];
    /* Zeros follow the last. */
    struct Predefined predefined[112];
};

/* `find` gives the address of one of the host's variables. */
struct Handles onesided_handles(void *(*find)(const char *name));
