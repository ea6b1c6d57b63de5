//! Requests of one-sided operations, and the calls that complete them.

mod arrays;
mod single;
mod table;

pub use table::{Started, tracked};
