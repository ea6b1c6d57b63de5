//! The host's `mpi.h`, and `handles.h`. Of its functions, only the types are of use.

#![allow(nonstandard_style, dead_code, clippy::all)]

mod header {
    include!(concat!(env!("OUT_DIR"), "/mpi.rs"));
}

pub use header::*;
// These take the place of any in the header.
#[cfg(mpich)]
pub use later::{
    MPI_Accumulate_c, MPI_Get_accumulate_c, MPI_Get_c, MPI_Put_c, MPI_Raccumulate_c,
    MPI_Request_get_status_all, MPI_Request_get_status_any, MPI_Request_get_status_some,
    MPI_Rget_accumulate_c, MPI_Rget_c, MPI_Rput_c, MPI_Session, MPI_Session_finalize,
    MPI_Session_init, MPI_Win_allocate_c, MPI_Win_allocate_shared_c, MPI_Win_create_c,
    MPI_Win_shared_query_c, PMPI_Request_get_status_all, PMPI_Request_get_status_any,
    PMPI_Request_get_status_some, PMPI_Session_finalize, PMPI_Session_init,
    PMPI_Type_get_contents_c, PMPI_Type_get_envelope_c, PMPIX_Async_start,
};

/// Open MPI has only a macro for it, and the standard ABI nothing.
#[cfg(not(mpich))]
pub type MPI_Fint = std::ffi::c_int;

/// What MPICH's family has gained since MPI 3.1. The shim may run on a later member than it was
/// built with.
#[cfg(mpich)]
#[allow(clashing_extern_declarations, reason = "Intel's header leaves out a `const`")]
mod later {
    use std::ffi::{c_int, c_void};

    use super::header::{
        MPI_Aint as Aint, MPI_Comm as Comm, MPI_Count as Count, MPI_Datatype as Type,
        MPI_Errhandler, MPI_Info as Info, MPI_Op as Op, MPI_Request as Request,
        MPI_Status as Status, MPI_Win as Win,
    };

    pub type MPI_Session = c_int;
    type In = *const c_void;
    type Out = *mut c_void;

    /// Declares functions by their names and the types of their arguments.
    macro_rules! declare {
        ($($($name:ident)|+: $arguments:tt;)*) => { $($(declare!($name $arguments);)+)* };
        ($name:ident($($type:ty),*)) => {
            unsafe extern "C" {
                pub fn $name($(_: $type),*) -> c_int;
            }
        };
    }

    declare! {
        MPI_Put_c: (In, Count, Type, c_int, Aint, Count, Type, Win);
        MPI_Rput_c: (In, Count, Type, c_int, Aint, Count, Type, Win, *mut Request);
        MPI_Get_c: (Out, Count, Type, c_int, Aint, Count, Type, Win);
        MPI_Rget_c: (Out, Count, Type, c_int, Aint, Count, Type, Win, *mut Request);
        MPI_Accumulate_c: (In, Count, Type, c_int, Aint, Count, Type, Op, Win);
        MPI_Raccumulate_c: (In, Count, Type, c_int, Aint, Count, Type, Op, Win, *mut Request);
        MPI_Get_accumulate_c: (In, Count, Type, Out, Count, Type, c_int, Aint, Count, Type, Op, Win);
        MPI_Rget_accumulate_c: (
            In, Count, Type, Out, Count, Type, c_int, Aint, Count, Type, Op, Win, *mut Request
        );
        MPI_Win_create_c: (Out, Aint, Aint, Info, Comm, *mut Win);
        MPI_Win_allocate_c | MPI_Win_allocate_shared_c: (Aint, Aint, Info, Comm, Out, *mut Win);
        MPI_Win_shared_query_c: (Win, c_int, *mut Aint, *mut Aint, Out);
        MPI_Session_init | PMPI_Session_init: (Info, MPI_Errhandler, *mut MPI_Session);
        MPI_Session_finalize | PMPI_Session_finalize: (*mut MPI_Session);
        MPI_Request_get_status_all | PMPI_Request_get_status_all: (
            c_int, *const Request, *mut c_int, *mut Status
        );
        MPI_Request_get_status_any | PMPI_Request_get_status_any
            | MPI_Request_get_status_some | PMPI_Request_get_status_some: (
            c_int, *const Request, *mut c_int, *mut c_int, *mut Status
        );
        PMPI_Type_get_envelope_c: (Type, *mut Count, *mut Count, *mut Count, *mut Count, *mut c_int);
        PMPI_Type_get_contents_c: (
            Type, Count, Count, Count, Count, *mut c_int, *mut Aint, *mut Count, *mut Type
        );
        PMPIX_Async_start: (extern "C" fn(Out) -> c_int, Out, c_int);
    }
}
