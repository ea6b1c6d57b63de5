//! The `mapped` route: this thread does the work itself, through a mapping of the target's memory.

use super::transfer::Transfer;
use super::{Operation, Peer};
use crate::error::Result;
use crate::protocol::Action;
use crate::target::apply_block;

/// A large accumulate gives its lock up after this many bytes.
pub(crate) const BYTES_PER_HOLD: usize = 64 << 10;

/// Does a put or a get.
///
/// # Safety
/// The peer is mapped, and the operation's buffers are valid.
pub(crate) unsafe fn copy(peer: &Peer, operation: &Operation) {
    let target = peer.base.wrapping_offset(operation.offset);
    let (len, Operation { action, origin, result, .. }) = (operation.len(), *operation);
    // SAFETY: the operation was checked against the peer's bounds, and its sides are equally long.
    unsafe {
        if operation.is_plain() {
            return apply_block(action, target, len, origin.base, result.base);
        }
        let mut transfer = Transfer::new(operation);
        match action {
            Action::Put if operation.shape.is_plain() => transfer.origin.read(target, len),
            Action::Get if operation.shape.is_plain() => transfer.result.write(target, len),
            _ => {
                let limit = transfer.applicable(len);
                while let Some(grid) = transfer.next_grid(limit) {
                    transfer.apply(peer.base, &grid);
                }
            }
        }
    }
}

/// Does an atomic operation. `await_lock` takes the accumulate lock when that needs a wait, and is
/// told whether anything has been applied yet.
///
/// # Safety
/// As for [`copy`].
pub(crate) unsafe fn update(
    peer: &Peer,
    operation: &Operation,
    await_lock: impl Fn(bool) -> Result<()>,
) -> Result<()> {
    let mut transfer = Transfer::new(operation);
    let limit = transfer.applicable(BYTES_PER_HOLD);
    let mut begun = false;
    while transfer.remaining() > 0 {
        if begun && peer.control.take_accumulates_wanted() {
            std::thread::yield_now();
        }
        if !peer.control.contend_for_accumulates() {
            await_lock(begun)?;
        }
        let until = transfer.remaining().saturating_sub(limit.max(BYTES_PER_HOLD / 2));
        while transfer.remaining() > until
            && let Some(grid) = transfer.next_grid(limit)
        {
            // SAFETY: the operation was checked against the peer's bounds, and the lock is held.
            unsafe { transfer.apply(peer.base, &grid) };
        }
        peer.control.unlock_accumulates();
        begun = true;
    }
    Ok(())
}
