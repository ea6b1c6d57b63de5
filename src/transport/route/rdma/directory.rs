//! Finds the remote key for a range of the target.

use std::sync::Arc;

use super::port::Port;
use super::task::{Course, Task};
use crate::memory::RangeMap;
use crate::protocol::Ticket;
use crate::transport::control::ControlBlock;
use crate::transport::link::Link;
use crate::transport::link::posts::{Done, Key, RemoteAddress, Work};
use crate::transport::route::framed::Frames;

pub(super) enum Directory {
    Fixed(RemoteAddress),
    Dynamic(Cache),
}

/// Keys of what is attached to a dynamic region. They hold while the owner's generation word is
/// unchanged, which is read again for every operation, or for all that queued up meanwhile.
#[derive(Default)]
pub(super) struct Cache {
    attachments: RangeMap<Arc<Key>>,
    generation: u64,
    checked: Ticket,
    checking: bool,
    /// Whether a question to the owner is open.
    asking: bool,
}

impl Directory {
    /// Takes the next step towards the task's way. `last` is the channel's latest ticket.
    pub fn resolve(
        &mut self,
        (task, last): (&Task, Ticket),
        port: &mut Port,
        frames: &mut Frames,
        link: &mut Link,
    ) -> Course {
        let cache = match self {
            Self::Fixed(base) => return Course::Direct(base.clone()),
            Self::Dynamic(cache) => cache,
        };
        if cache.checked < task.ticket {
            if !std::mem::replace(&mut cache.checking, true) {
                let read =
                    Work::GetWord(Box::default(), port.control_word(ControlBlock::GENERATION));
                port.post(read, Done::Generation { covers: last }, link);
            }
            return Course::Unresolved;
        }
        if let Some((attached, key)) = cache.attachments.find(task.bounds.start) {
            // The target alone can tell if the rest lies in another attachment, or is an error.
            return match task.bounds.end <= attached.end {
                true => Course::Direct(RemoteAddress { address: 0, key: key.clone() }),
                false => Course::Frames,
            };
        }
        let Some(location) = frames.take_location() else {
            if !std::mem::replace(&mut cache.asking, true) {
                frames.locate(task.bounds.start, link);
            }
            return Course::Unresolved;
        };
        cache.asking = false;
        let Some(key) = location.key.get(..location.key_len as usize).filter(|key| !key.is_empty())
        else {
            return Course::Frames;
        };
        let key = Key::new(key);
        if cache.attachments.insert(location.start as usize, location.len as usize, key).is_err() {
            // It overlaps memory that was detached after the generation was read.
            cache.attachments = RangeMap::default();
        }
        self.resolve((task, last), port, frames, link)
    }

    pub fn observe(&mut self, generation: u64, covers: Ticket) {
        let Self::Dynamic(cache) = self else { return };
        if std::mem::replace(&mut cache.generation, generation) != generation {
            cache.attachments = RangeMap::default();
        }
        (cache.checked, cache.checking) = (covers, false);
    }
}
