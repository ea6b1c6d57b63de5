//! A hash table over all ranks.
//!
//! Each rank's part is a table in a window, which changes only inside a sync, so peers read it with
//! plain gets. Writes travel by a mailbox, and gather at their owner in a second table. A sync merges
//! that into the first. If some rank lacks the room, all merge the other way, and expose the result
//! in a new window.

mod changes;
mod lifecycle;
mod lookup;
mod sizes;
mod table;
mod write;

pub use self::changes::Write;
pub use self::lifecycle::Map;
pub use self::lookup::Answers;
pub use self::sizes::Sizes;
