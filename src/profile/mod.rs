//! Records where a rank's time and bytes go, in bounded memory, and writes that to a file.

mod call;
mod file;
pub mod format;
mod recorder;
mod sums;
mod timeline;
mod window;

pub(crate) use call::Call;
pub(crate) use file::{ProfileFile, wall_clock};
pub(crate) use recorder::{Profile, Span};
pub(crate) use window::{Link, WindowProfile};
