//! Metadata, the peers that it connects to, and notifications.

use std::ffi::{CString, c_char, c_void};
use std::ptr;

use onesided::Result;
use onesided::raw::{Agent, Notification, Peer};

use crate::agent::{onesided_agent, onesided_exposed};
use crate::options::{onesided_wait_options, wait_from};
use crate::pointer::{Handle, array, array_mut, hand_out, handle, offer, required, store, with};
use crate::status::{c_string, onesided_status, release};

/// The bytes by which others connect to an agent.
pub struct onesided_metadata(Vec<u8>);

/// Another agent, with the regions that its metadata has named.
pub struct onesided_peer(Peer, CString);

/// Bytes from another agent.
pub struct onesided_notification(Vec<u8>, CString);

handle!(onesided_metadata, Vec<u8>, "metadata");
handle!(onesided_peer, Peer, "peer");
handle!(onesided_notification, Vec<u8>, "notification");

/// A region, by the address that it has in its owner's process.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct onesided_range {
    /// Where it starts.
    pub address: usize,
    /// Its size in bytes.
    pub len: usize,
}

/// Describes an agent with `count` of its regions, or with all if `regions` is null. Metadata holds
/// the secrets of those regions, and one that lets its holder notify the agent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_agent_metadata(
    agent: Option<&onesided_agent>,
    regions: *const *const onesided_exposed,
    count: usize,
    metadata: Option<&mut *mut onesided_metadata>,
) -> onesided_status {
    // SAFETY: the caller passes so many regions, each of which is null or live.
    let chosen = || unsafe {
        let all = array(regions, count, "regions")?.iter();
        all.map(|it| required(it.as_ref(), "regions").map(Handle::raw)).collect::<Result<Vec<_>>>()
    };
    with(agent, |agent| {
        hand_out(metadata, "metadata", || {
            let chosen = (!regions.is_null()).then(chosen).transpose()?;
            agent.metadata(chosen.as_deref()).map(onesided_metadata)
        })
    })
}

/// The bytes to send by any means. They stay valid until the metadata is freed.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_metadata_bytes(
    metadata: Option<&onesided_metadata>,
    bytes: Option<&mut *const c_void>,
    len: Option<&mut usize>,
) -> onesided_status {
    with(metadata, |metadata| {
        store(bytes, "bytes", metadata.as_ptr().cast())?;
        store(len, "len", metadata.len())
    })
}

/// Frees metadata.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_metadata_free(metadata: Option<Box<onesided_metadata>>) {
    release(metadata);
}

/// Connects to the agent that the bytes of some metadata describe, and opens the regions that it has
/// not revoked since. It waits for that agent to answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_agent_connect(
    agent: Option<&onesided_agent>,
    metadata: *const c_void,
    len: usize,
    options: *const onesided_wait_options,
    peer: Option<&mut *mut onesided_peer>,
) -> onesided_status {
    // SAFETY: the caller passes so many bytes, and options.
    let connect = |agent: &Agent| unsafe {
        let peer = agent.connect(array(metadata.cast(), len, "metadata")?, wait_from(options)?)?;
        let name = c_string(peer.name());
        Ok(onesided_peer(peer, name))
    };
    with(agent, |agent| hand_out(peer, "peer", || connect(agent)))
}

/// Adds the regions in later metadata of the same agent, and forgets those that it has revoked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_peer_update(
    peer: Option<&onesided_peer>,
    metadata: *const c_void,
    len: usize,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes so many bytes, and options.
    with(peer, |peer| unsafe {
        peer.update(array(metadata.cast(), len, "metadata")?, wait_from(options)?)
    })
}

/// The `ONESIDED_NAME` of a peer, which stays valid until that is freed, and whether it is still
/// connected. Each is optional.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_peer_query(
    peer: Option<&onesided_peer>,
    name: Option<&mut *const c_char>,
    is_connected: Option<&mut bool>,
) -> onesided_status {
    with(peer, |raw| {
        offer(name, required(peer, "peer")?.1.as_ptr());
        offer(is_connected, raw.is_connected());
        Ok(())
    })
}

/// Lists up to `capacity` of a peer's regions, the lowest first, and says how many it has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_peer_regions(
    peer: Option<&onesided_peer>,
    regions: *mut onesided_range,
    capacity: usize,
    count: Option<&mut usize>,
) -> onesided_status {
    with(peer, |peer| {
        // SAFETY: the caller passes room for so many.
        let (room, all) = (unsafe { array_mut(regions, capacity, "regions") }?, peer.regions());
        for (room, region) in room.iter_mut().zip(&all) {
            *room = onesided_range { address: region.start, len: region.len() };
        }
        store(count, "count", all.len())
    })
}

/// Sends a notification of at most 16 MiB, which arrives after those sent before. It waits only while
/// the peer has yet to take its `ONESIDED_IN_FLIGHT` bytes of earlier ones. After a failure nothing
/// has been sent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_peer_notify(
    peer: Option<&onesided_peer>,
    payload: *const c_void,
    len: usize,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes so many bytes, and options.
    with(peer, |peer| unsafe {
        peer.notify(array(payload.cast(), len, "payload")?, wait_from(options)?)
    })
}

/// Waits until the notifications so far are in the peer's inbox.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_peer_flush(
    peer: Option<&onesided_peer>,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes options.
    with(peer, |peer| peer.flush(unsafe { wait_from(options) }?))
}

/// Takes no more transfers or notifications for a peer, and waits for those so far. After a timeout it
/// may be repeated. The handle is still to be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_peer_close(
    peer: Option<&onesided_peer>,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes options.
    with(peer, |peer| peer.close(unsafe { wait_from(options) }?))
}

/// Closes a peer without waiting. What is under way fails with `ONESIDED_ERR_CANCELLED`.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_peer_abort(peer: Option<&onesided_peer>) -> onesided_status {
    with(peer, |peer| {
        peer.abort();
        Ok(())
    })
}

/// Lets go of a peer. Its lists, transfers and notifications go on for as long as the agent does.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_peer_free(peer: Option<Box<onesided_peer>>) {
    release(peer);
}

/// Takes the oldest notification that has come, or stores null. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_agent_take_notification(
    agent: Option<&onesided_agent>,
    notification: Option<&mut *mut onesided_notification>,
) -> onesided_status {
    with(agent, |agent| hand_out_one(notification, || agent.notifications(1)))
}

/// As `onesided_agent_take_notification`, but waits until there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_agent_wait_notification(
    agent: Option<&onesided_agent>,
    options: *const onesided_wait_options,
    notification: Option<&mut *mut onesided_notification>,
) -> onesided_status {
    // SAFETY: the caller passes options.
    let wait = || unsafe { wait_from(options) };
    with(agent, |agent| hand_out_one(notification, || agent.wait_notifications(1, wait()?)))
}

fn hand_out_one(
    output: Option<&mut *mut onesided_notification>,
    take: impl FnOnce() -> Result<Vec<Notification>>,
) -> Result<()> {
    let output = required(output, "notification")?;
    *output = ptr::null_mut();
    let Some(Notification { sender, payload, .. }) = take()?.pop() else { return Ok(()) };
    hand_out(Some(output), "notification", || Ok(onesided_notification(payload, c_string(sender))))
}

/// The name of a notification's sender, and its payload. Each is optional, and stays valid until the
/// notification is freed.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_notification_query(
    notification: Option<&onesided_notification>,
    sender: Option<&mut *const c_char>,
    payload: Option<&mut *const c_void>,
    len: Option<&mut usize>,
) -> onesided_status {
    with(notification, |bytes| {
        offer(sender, required(notification, "notification")?.1.as_ptr());
        offer(payload, bytes.as_ptr().cast());
        offer(len, bytes.len());
        Ok(())
    })
}

/// Frees a notification.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_notification_free(notification: Option<Box<onesided_notification>>) {
    release(notification);
}
