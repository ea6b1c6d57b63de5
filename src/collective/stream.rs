//! Large data between ranks that have agreed on a call. It is sent from where it lies, and copied or
//! reduced straight from the link into its place.

use super::circle::{Circle, out_of_step};
use crate::data::{Element, LentMut, Op};
use crate::error::Result;
use crate::wait::{Awaited, Core, Wait};

/// Gives up the rooms that the mailbox still has, however the transfer ends.
struct Rooms<'a> {
    circle: &'a Circle,
    /// The ranks whose streams have yet to end.
    senders: Vec<usize>,
}

impl Drop for Rooms<'_> {
    fn drop(&mut self) {
        if !self.senders.is_empty() {
            self.circle.runtime.with_transport(|engine| {
                for &from in &self.senders {
                    engine.mailbox().withdraw_room(self.circle.mail(from));
                }
            });
        }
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
    runtime.with_transport(|engine| {
        for (from, room) in receives.into_iter().filter(|(_, room)| !room.is_empty()) {
            rooms.senders.push(from);
            // SAFETY: the room is borrowed for this call, before whose end it is full or withdrawn.
            let room = unsafe { LentMut::new(room.as_mut_ptr(), room.len()) };
            engine.mailbox().offer_room(circle.mail(from), room, reduction);
        }
    });

    // Each step ends a wait, so that a long stream is not taken for silence.
    let mut departures = Vec::new();
    for (to, mut data) in sends {
        // A ring that its reader empties rings no bell.
        let (mail, awaited) =
            (circle.mail(to), Awaited { silent: true, ..circle.awaited(name, to) });
        while let left @ 1.. = data.len() {
            runtime.wait_on_core(awaited, Wait::new(), |Core { transport, .. }| {
                transport.send_stream(mail, &mut data, grain);
                if data.is_empty() && !transport.has_sent(mail.peer, None) {
                    departures.push((to, transport.last_position(mail.peer)));
                }
                (data.len() < left).then_some(())
            })?;
            if !data.is_empty() {
                runtime.progress();
            }
        }
    }
    while let Some(&from) = rooms.senders.last() {
        let (mail, mut missing) = (circle.mail(from), usize::MAX);
        while missing > 0 {
            let step = |core: &mut Core| {
                let (mailbox, mut farewell) = (core.transport.mailbox(), Vec::new());
                match mailbox.missing(mail) {
                    less if less < missing => Some(Ok(less)),
                    _ => mailbox.take_letter(mail, &mut farewell).map(|_| Err(farewell)),
                }
            };
            let stepped = runtime.wait_on_core(circle.awaited(name, from), Wait::new(), step)?;
            missing = stepped.map_err(|farewell| out_of_step(&farewell).during(name))?;
        }
        rooms.senders.pop();
    }
    circle.await_departures(&mut departures, name, Wait::new())
}
