//! A window with one index space.
//!
//! Its epoch is open from creation to `free`, and takes no lock: nothing else can ask for one.
//! Operations copy what they cannot finish at once, so no buffer is borrowed beyond its call.

mod atomics;
mod bucket;
mod coordinates;
mod flight;
mod indexed;
mod lifecycle;
mod partition;
mod share;
#[cfg(test)]
mod tests;
mod tile;
mod whole;

pub use self::coordinates::Coordinates;
pub(crate) use self::coordinates::PerAxis;
pub use self::flight::Fetch;
pub use self::lifecycle::Array;
pub use self::partition::{Distribution, Partition};
