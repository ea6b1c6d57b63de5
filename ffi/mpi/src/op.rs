//! The host's predefined operators as the runtime's.

use std::sync::Once;

use onesided::raw::Op;

use crate::directory::Directory;
use crate::failure::{Result, failure};
use crate::host::HANDLES;
use crate::host::sys::MPI_Op;

/// In the order of `ops` in handles.c.
static REDUCTIONS: [Op; 14] = {
    use Op::*;
    [
        Sum, Product, Min, Max, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor, MinLoc,
        MaxLoc, Replace, NoOp,
    ]
};

static KNOWN: Directory<Op, 64> = Directory::new();

pub fn prepare() {
    static SEEDED: Once = Once::new();
    SEEDED.call_once(|| KNOWN.seed(&HANDLES.ops.into_iter().zip(&REDUCTIONS).collect::<Vec<_>>()));
}

#[inline(always)]
pub fn translate(op: MPI_Op) -> Result<Op> {
    KNOWN
        .get(op)
        .copied()
        .ok_or_else(|| failure!(OP, "one-sided calls take only predefined operators"))
}
