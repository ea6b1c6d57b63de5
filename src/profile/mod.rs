//! Records where a rank's time and bytes go, in bounded memory, and writes that to a file.
//!
//! Statistics are the sums of the same counts. For them alone, nothing is timed or written.

mod call;
mod file;
pub mod format;
mod recorder;
mod sites;
mod stack;
mod sums;
mod timeline;
mod usual;
mod window;

pub(crate) use call::CallKind;
pub(crate) use file::wall_clock;
pub(crate) use recorder::{Profile, Span};
pub(crate) use window::{Link, Totals, WindowProfile};
