//! The host's predefined operators as the runtime's.

use std::sync::Once;

use onesided_c::*;

use crate::directory::Directory;
use crate::failure::{Result, failure};
use crate::host::handles::OPS;
use crate::host::sys::MPI_Op;

/// In the order of `OPS` in handles.c.
static REDUCTIONS: [onesided_op; 14] = [
    ONESIDED_SUM,
    ONESIDED_PRODUCT,
    ONESIDED_MIN,
    ONESIDED_MAX,
    ONESIDED_LOGICAL_AND,
    ONESIDED_LOGICAL_OR,
    ONESIDED_LOGICAL_XOR,
    ONESIDED_BIT_AND,
    ONESIDED_BIT_OR,
    ONESIDED_BIT_XOR,
    ONESIDED_MIN_LOC,
    ONESIDED_MAX_LOC,
    ONESIDED_REPLACE,
    ONESIDED_NO_OP,
];

static KNOWN: Directory<onesided_op, 64> = Directory::new();

pub fn prepare() {
    static SEEDED: Once = Once::new();
    SEEDED.call_once(|| KNOWN.seed(&OPS.into_iter().zip(&REDUCTIONS).collect::<Vec<_>>()));
}

#[inline(always)]
pub fn translate(op: MPI_Op) -> Result<onesided_op> {
    KNOWN
        .get(op)
        .copied()
        .ok_or_else(|| failure!(OP, "one-sided calls take only predefined operators"))
}
