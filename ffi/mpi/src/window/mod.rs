//! Windows: what MPI attaches to one, their handles, and the calls that make and query them.

mod attachment;
pub mod attribute;
mod bent;
mod calls;
mod create;
pub mod handler;
mod hints;
mod state;
pub mod table;

pub use bent::Epoch;
pub use state::Window;
pub use table::{OnWindow, window};
