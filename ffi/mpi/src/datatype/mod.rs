//! The host's datatypes as layouts.

mod basic;
mod cache;
mod flatten;
mod form;
mod recent;
mod recipe;

pub use cache::{prepare, translate};
pub use form::{Content, Form, Translation, known};
