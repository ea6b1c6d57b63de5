//! The four Fortran calls whose bindings, in both hosts, go round the C functions.
//!
//! `mpif.h`, `use mpi` and `use mpi_f08` all pass a handle as one integer by reference, so one
//! function serves the three, under gfortran's names for them. Only `mpi_f08` may omit `ierror`.

use std::ffi::c_void;

use crate::entry::attempt;
use crate::failure::{Blame, Failure};
use crate::host::handles::Handle;
use crate::host::sys::*;
use crate::window::attribute::{Delete, FortranDelete, Value, create_key};
use crate::window::handler::{self, Callback};
use crate::window::table::{from_fortran, window};

macro_rules! subroutine {
    ($(#[blame($($blame:tt)+)] fn $name:ident $arguments:tt $body:block)*) => {$(
        subroutine!(@named "mpi_", "_", ($($blame)+) $name $arguments $body);
        subroutine!(@named "pmpi_", "_", ($($blame)+) $name $arguments $body);
        subroutine!(@named "mpi_", "_f08_", ($($blame)+) $name $arguments $body);
        subroutine!(@named "pmpi_", "_f08_", ($($blame)+) $name $arguments $body);
        subroutine!(@named "pmpir_", "_f08_", ($($blame)+) $name $arguments $body);
    )*};
    (
        @named $prefix:literal, $suffix:literal,
        ($($blame:tt)+) $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block
    ) => {
        const _: () = {
            #[unsafe(export_name = concat!($prefix, stringify!($name), $suffix))]
            extern "C" fn $name($($argument: $type,)* ierror: Option<&mut MPI_Fint>) {
                let raise = |failure: Failure| {
                    failure.raise(concat!("mpi_", stringify!($name)), Blame::$($blame)+)
                };
                let code = attempt(|| $body).map_or_else(raise, |()| MPI_SUCCESS);
                if let Some(ierror) = ierror {
                    *ierror = code;
                }
            }
        };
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

    #[blame(Window(from_fortran(*win)))]
    fn win_set_attr(win: &MPI_Fint, keyval: &MPI_Fint, value: &MPI_Aint) {
        let win = from_fortran(*win);
        window(win)?.set_attribute(win, *keyval, Value::Fortran(Box::new(*value)))
    }

    #[blame(Window(from_fortran(*win)))]
    fn win_get_attr(win: &MPI_Fint, keyval: &MPI_Fint, value: &mut MPI_Aint, flag: &mut MPI_Fint) {
        let found = window(from_fortran(*win))?.attribute(*keyval)?;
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
    let handler = unsafe { PMPI_Errhandler_c2f(handler) };
    #[cfg(standard_abi)]
    // SAFETY: the handle is the host's, and live.
    let handler = unsafe { PMPI_Errhandler_toint(handler) };
    handler.bits() as MPI_Fint
}
