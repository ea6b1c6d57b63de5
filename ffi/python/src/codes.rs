//! The runtime's enums, as Python's.

use onesided::raw;
use pyo3::prelude::*;

/// Declares an enum with the variants of its namesake in the runtime, and the conversion.
macro_rules! mirror {
    ($(#[$doc:meta])* $name:ident { $($variant:ident),+ }) => {
        $(#[$doc])*
        #[pyclass(frozen, eq, hash, from_py_object, module = "onesided")]
        #[pyo3(rename_all = "SCREAMING_SNAKE_CASE")]
        #[derive(Clone, Copy, PartialEq, Hash)]
        pub(crate) enum $name { $($variant),+ }

        impl From<$name> for raw::$name {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),+ }
            }
        }
    };
}

mirror! {
    /// Who else may hold a window lock.
    Lock { Shared, Exclusive }
}

mirror! {
    /// How an accumulate combines the origin's value with the target's.
    #[allow(clippy::enum_variant_names)]
    Op {
        Sum, Product, Min, Max, LogicalAnd, LogicalOr, LogicalXor,
        BitAnd, BitOr, BitXor, Replace, NoOp
    }
}

mirror! {
    /// How an array's elements are dealt to the ranks: a tile for each, or in turn along each axis.
    Distribution { Block, Cyclic }
}

mirror! {
    /// What the peers that open an agent's region may do: get and notify, or put and accumulate too.
    Access { Read, ReadWrite }
}
