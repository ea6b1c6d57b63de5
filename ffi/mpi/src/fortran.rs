//! The four Fortran calls whose bindings, in both hosts, go round the C functions.
//!
//! `mpif.h`, `use mpi` and `use mpi_f08` all pass a handle as one integer by reference, so one
//! function serves the three, under gfortran's names for them. Only `mpi_f08` may omit `ierror`.

use std::ffi::c_void;

use crate::blame::Nobody;
use crate::entry::{attempt, through_tool};
use crate::failure::Failure;
#[cfg(not(mpich))]
use crate::host::host;
use crate::host::sys::*;
use crate::host::{Handle, from_fortran};
use crate::window::attribute::{Delete, FortranDelete, Value, create_key};
use crate::window::handler::{self, Callback};
use crate::window::{OnWindow, window};

macro_rules! subroutine {
    ($(
        #[blame($blame:expr)]
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block
    )*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("pmpi_", stringify!($name), "_"))]
            extern "C" fn own($($argument: $type,)* ierror: Option<&mut MPI_Fint>) {
                let raise = |failure: Failure| failure.raise(concat!("mpi_", stringify!($name)), $blame);
                let code = attempt(|| $body).map_or_else(raise, |()| MPI_SUCCESS);
                if let Some(ierror) = ierror {
                    *ierror = code;
                }
            }
            subroutine!(@names $name($($argument: $type,)* ierror: Option<&mut MPI_Fint>));
        };
    )*};
    (@names $name:ident($($argument:ident: $type:ty),*)) => {
        #[unsafe(export_name = concat!("pmpi_", stringify!($name), "_f08_"))]
        extern "C" fn open_mpi_f08($($argument: $type),*) {
            own($($argument),*)
        }

        #[unsafe(export_name = concat!("pmpir_", stringify!($name), "_f08_"))]
        extern "C" fn mpich_f08($($argument: $type),*) {
            own($($argument),*)
        }

        through_tool!("mpi_", concat!(stringify!($name), "_"), ["pmpi_"], own($($argument: $type),*) -> ());
        through_tool! {
            "mpi_", concat!(stringify!($name), "_f08_"), ["pmpi_", "pmpir_"], own($($argument: $type),*) -> ()
        }
    };
}

subroutine! {
    #[blame(Nobody)]
    fn win_create_keyval(
        _copy: *const c_void, delete: FortranDelete, keyval: &mut MPI_Fint, state: &MPI_Aint,
    ) {
        *keyval = create_key(Delete::Fortran(delete), *state)?;
        Ok(())
    }

    #[blame(OnWindow(from_fortran(*win)))]
    fn win_set_attr(win: &MPI_Fint, keyval: &MPI_Fint, value: &MPI_Aint) {
        let win = from_fortran(*win);
        window(win)?.attributes.set(win, *keyval, Value::Fortran(Box::new(*value)))
    }

    #[blame(OnWindow(from_fortran(*win)))]
    fn win_get_attr(win: &MPI_Fint, keyval: &MPI_Fint, value: &mut MPI_Aint, flag: &mut MPI_Fint) {
        let found = window(from_fortran(*win))?.attributes.get(*keyval)?;
        *flag = found.inspect(|reading| *value = reading.fortran).is_some().into();
        Ok(())
    }

    #[blame(Nobody)]
    fn win_create_errhandler(
        function: unsafe extern "C" fn(*mut MPI_Fint, *mut MPI_Fint), handle: &mut MPI_Fint,
    ) {
        *handle = handler_to_fortran(handler::create(Callback::Fortran(function))?);
        Ok(())
    }
}

fn handler_to_fortran(handler: MPI_Errhandler) -> MPI_Fint {
    #[cfg(open_mpi)]
    // SAFETY: the handle is the host's, and live.
    let handler = unsafe { host!(PMPI_Errhandler_c2f(handler)) };
    #[cfg(standard_abi)]
    // SAFETY: the handle is the host's, and live.
    let handler = unsafe { host!(PMPI_Errhandler_toint(handler)) };
    handler.bits() as MPI_Fint
}
