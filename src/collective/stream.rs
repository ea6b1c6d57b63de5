//! Large data between ranks that have agreed on a call. It is sent from where it lies, and copied or
//! reduced straight from the link into its place.

use super::circle::{Circle, out_of_step};
use crate::data::{Element, LentMut, Op};
use crate::error::Result;
use crate::wait::{Awaited, Wait};

/// Gives up the rooms that the mailbox still has, however the transfer ends.
struct Rooms<'a> {
    circle: &'a Circle,
    /// The ranks whose streams have yet to end.
    senders: Vec<usize>,
}

impl Drop for Rooms<'_> {
    fn drop(&mut self) {
        self.senders.iter().for_each(|&from| self.circle.with_mail(from, |it| it.withdraw_room()));
    }
}

/// Sends each of `sends` to its rank in turn, while each of `receives` is filled by its rank, or
/// has that rank's data reduced into it. No rank is listed twice in either.
pub(super) fn transfer<'a>(
    circle: &Circle,
    name: &str,
    sends: impl IntoIterator<Item = (usize, &'a [u8])>,
    receives: impl IntoIterator<Item = (usize, &'a mut [u8])>,
    reduction: Option<(Element, Op)>,
) -> Result<()> {
    let (runtime, grain) = (&circle.runtime, reduction.map_or(1, |(element, _)| element.size()));
    let mut rooms = Rooms { circle, senders: Vec::new() };
    for (from, room) in receives.into_iter().filter(|(_, room)| !room.is_empty()) {
        rooms.senders.push(from);
        // SAFETY: the room is borrowed for this call, before whose end it is full or withdrawn.
        let room = unsafe { LentMut::new(room.as_mut_ptr(), room.len()) };
        circle.with_mail(from, |mail| mail.offer_room(room, reduction));
    }

    // Each step ends a wait, so that a long stream is not taken for silence.
    let mut departures = Vec::new();
    for (to, mut data) in sends {
        // A ring that its reader empties rings no bell.
        let (peer, awaited) =
            (circle.peer(to), Awaited { silent: true, ..circle.awaited(name, to) });
        while let left @ 1.. = data.len() {
            runtime.wait(awaited, Wait::new(), || {
                circle.with_mail(to, |mail| mail.send_stream(&mut data, grain));
                if data.is_empty() && !runtime.transport.has_sent(peer, None) {
                    departures.push((to, runtime.transport.last_position(peer)));
                }
                (data.len() < left).then_some(())
            })?;
            if !data.is_empty() {
                runtime.progress();
            }
        }
    }
    while let Some(&from) = rooms.senders.last() {
        let mut missing = usize::MAX;
        while missing > 0 {
            let step = || {
                let mut farewell = Vec::new();
                circle.with_mail(from, |mail| match mail.missing() {
                    less if less < missing => Some(Ok(less)),
                    _ => mail.take_letter(&mut farewell).map(|_| Err(farewell)),
                })
            };
            let stepped = runtime.wait(circle.awaited(name, from), Wait::new(), step)?;
            missing = stepped.map_err(|farewell| out_of_step(&farewell).during(name))?;
        }
        rooms.senders.pop();
    }
    circle.await_departures(&mut departures, name, Wait::new())
}
