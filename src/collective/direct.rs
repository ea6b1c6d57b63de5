//! Large parts that neighbours swap. All of them are busy then, so the kernel's one copy beats the two
//! of a ring.
//!
//! A sender says where its part lies, and the receiver reads it and answers. The read ends with a token
//! that the sender clears however it leaves the call, so a part that was taken back is never trusted.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::circle::{Circle, out_of_step};
use super::signature::Digest;
use crate::error::Result;
use crate::memory::{Pairing, Proof};
use crate::platform::{ForeignMemory, Token};
use crate::transport::Stamp;
use crate::wait::Wait;

/// For a shorter part, the call and the two letters cost more than the second copy.
const SHORTEST: usize = 32 << 10;
/// The kernel copies less than 2 GiB in one call.
const LONGEST: usize = 1 << 30;
const STAMP: Stamp = [1; 3];

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Offer {
    proof: Proof,
    address: u64,
}

/// Moves those of the parts that suit, and leaves the others in their lists. `meanwhile` runs while the
/// first letters travel.
pub(super) fn swap(
    circle: &Circle,
    name: &str,
    sends: &mut Vec<(usize, &[u8])>,
    receives: &mut Vec<(usize, &mut [u8])>,
    meanwhile: impl FnOnce(),
) -> Result<()> {
    let is_near = |rank| circle.runtime.ranks.host.distance(circle.members.get(rank)).is_near();
    let suits = |rank, len| (SHORTEST..=LONGEST).contains(&len) && is_near(rank);
    let mut departures = Vec::new();
    let mut send = |to, letter: &[u8]| {
        let queued = circle.with_mail(to, |mail| mail.send_letter(STAMP, letter));
        departures.extend(queued.map(|position| (to, position)));
    };
    let receive = |from| {
        let mut letter = Vec::new();
        let take = || circle.with_mail(from, |mail| mail.take_letter(&mut letter));
        match circle.runtime.wait(circle.awaited(name, from), Wait::new(), take)? {
            Digest::FAREWELL => Err(out_of_step(&letter).during(name)),
            _ => Ok(letter),
        }
    };

    let offered = Vec::from_iter(sends.extract_if(.., |(to, part)| suits(*to, part.len())));
    let token = (!offered.is_empty()).then(Token::new).transpose()?;
    for (&(to, part), token) in offered.iter().zip(token.iter().cycle()) {
        let address = part.as_ptr().expose_provenance() as u64;
        send(to, bytes_of(&Offer { proof: token.proof(), address }));
    }
    meanwhile();
    let wanted = Vec::from_iter(receives.extract_if(.., |(from, room)| suits(*from, room.len())));
    for (from, room) in wanted {
        let Offer { proof, address } = pod_read_unaligned(&receive(from)?);
        let whole = Pairing { here: room.as_mut_ptr(), there: address as usize, len: room.len() };
        // SAFETY: the block here is the room, which is borrowed.
        let is_read = unsafe { ForeignMemory::new(proof).read_while_proven(&[whole]) };
        send(from, &[is_read.into()]);
        receives.extend((!is_read).then_some((from, room)));
    }
    for (to, part) in offered {
        sends.extend((receive(to)? == [0]).then_some((to, part)));
    }
    circle.await_departures(&mut departures, name, Wait::new())
}
