//! The operations under their MPI names.

use std::ffi::{c_int, c_void};

use super::issue::{Items, Place};
use super::plain::{self, Transfer};
use crate::entry::entry;
use crate::host::sys::*;
use crate::request::tracked;
use crate::window::OnWindow;

/// Exports an operation, and its form with a request, for one type of count. The parentheses
/// list what the function is to do, and the caller's own buffers with their counts and datatypes.
macro_rules! operation {
    (
        $call:ident, $request_call:ident, $Count:ty => $function:ident(
            $how:expr,
            $(($buffer:ident: $Buffer:ty, $count:ident, $datatype:ident)),+ $(; $op:ident)?
        )
    ) => {
        entry! {
            #[blame(OnWindow(win))]
            fn $call(
                $($buffer: $Buffer, $count: $Count, $datatype: MPI_Datatype,)+
                rank: c_int, displacement: MPI_Aint, count: $Count, datatype: MPI_Datatype,
                $($op: MPI_Op,)? win: MPI_Win,
            ) {
                plain::$function(
                    win, $($buffer, Items($count as isize, $datatype),)+
                    Place(rank, displacement), Items(count as isize, datatype), $how, None,
                )
            }

            #[blame(OnWindow(win))]
            fn $request_call(
                $($buffer: $Buffer, $count: $Count, $datatype: MPI_Datatype,)+
                rank: c_int, displacement: MPI_Aint, count: $Count, datatype: MPI_Datatype,
                $($op: MPI_Op,)? win: MPI_Win, request: *mut MPI_Request,
            ) {
                tracked(win, request, #[inline(always)] |started| plain::$function(
                    win, $($buffer, Items($count as isize, $datatype),)+
                    Place(rank, displacement), Items(count as isize, datatype), $how, Some(started),
                ))
            }
        }
    };
}

/// Exports an operation with `int` counts and, where the host has them, with large ones.
macro_rules! operations {
    ($(
        $call:ident, $request_call:ident, $large:ident, $large_request:ident =>
            $function:ident $arguments:tt;
    )*) => {$(
        operation!($call, $request_call, c_int => $function $arguments);
        #[cfg(large_counts)]
        operation!($large, $large_request, MPI_Count => $function $arguments);
    )*};
}

operations! {
    MPI_Put, MPI_Rput, MPI_Put_c, MPI_Rput_c =>
        transfer(Transfer::Put, (origin: *const c_void, origin_count, origin_type));
    MPI_Get, MPI_Rget, MPI_Get_c, MPI_Rget_c =>
        transfer(Transfer::Get, (result: *mut c_void, result_count, result_type));
    MPI_Accumulate, MPI_Raccumulate, MPI_Accumulate_c, MPI_Raccumulate_c =>
        transfer(Transfer::Accumulate(op), (origin: *const c_void, origin_count, origin_type); op);
    MPI_Get_accumulate, MPI_Rget_accumulate, MPI_Get_accumulate_c, MPI_Rget_accumulate_c =>
        get_accumulate(
            op, (origin: *const c_void, origin_count, origin_type),
            (result: *mut c_void, result_count, result_type); op
        );
}

entry! {
    #[blame(OnWindow(win))]
    fn MPI_Fetch_and_op(
        origin: *const c_void, result: *mut c_void, datatype: MPI_Datatype,
        rank: c_int, displacement: MPI_Aint, op: MPI_Op, win: MPI_Win,
    ) {
        plain::fetch_and_op(win, origin, result, datatype, Place(rank, displacement), op)
    }

    #[blame(OnWindow(win))]
    fn MPI_Compare_and_swap(
        desired: *const c_void, expected: *const c_void, result: *mut c_void,
        datatype: MPI_Datatype, rank: c_int, displacement: MPI_Aint, win: MPI_Win,
    ) {
        let (operands, place) = ([desired.cast(), expected.cast()], Place(rank, displacement));
        plain::compare_and_swap(win, operands, result.cast(), datatype, place)
    }
}
