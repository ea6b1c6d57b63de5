//! Small items for any rank, which travel in letters of the transport's mail.
//!
//! A rank has a *lane* to each of a few neighbours, and to itself. A lane has credit for so many
//! letters that have not been handled. What the program sends is of generation 0, and what a rank
//! sends or passes on while it handles a letter is one generation deeper. [`outbox::Pressure`] says
//! how that bounds memory without a deadlock, and [`poll`] how the ranks find the end.

mod drain;
mod grid;
mod outbox;
mod poll;
mod post;

pub use self::drain::{Handler, Mailbox};
pub use self::outbox::Outbox;
