//! Agents, and the regions that they expose.

use std::ffi::c_void;

use onesided::Result;
use onesided::raw::{Access, Agent, ElementType, Exposed, Wait};

use crate::options::{onesided_wait_options, wait_from};
use crate::pointer::{hand_out, handle, offer, required, retire, store, with};
use crate::status::{bad_argument, boundary, onesided_status, release};
use crate::world::{config_from, onesided_config};

/// Exposes memory and opens that of other processes, with no launcher and no collective call. A
/// thread serves its peers, which may join, leave and die at any time. docs/agents.md says what a
/// handle's secret protects.
pub struct onesided_agent(pub(crate) Agent);

/// A region that an agent exposes.
pub struct onesided_exposed(Exposed);

handle!(onesided_agent, Agent, "agent");
handle!(onesided_exposed, Exposed, "exposed");

/// What the peers that open a region may do to it: an `ONESIDED_ACCESS_*`.
pub type onesided_access = u32;
/// Get, and notify.
pub const ONESIDED_ACCESS_READ: onesided_access = 1;
/// Put and accumulate too.
pub const ONESIDED_ACCESS_READ_WRITE: onesided_access = 2;

fn access_from(code: onesided_access) -> Result<Access> {
    match code {
        ONESIDED_ACCESS_READ => Ok(Access::Read),
        ONESIDED_ACCESS_READ_WRITE => Ok(Access::ReadWrite),
        _ => Err(bad_argument(format_args!("{code} is not an onesided_access"))),
    }
}

/// Starts an agent. It listens, where `ONESIDED_LISTEN` says, from its first region on.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_agent_start(
    config: Option<&onesided_config>,
    agent: Option<&mut *mut onesided_agent>,
) -> onesided_status {
    let config = config_from(config);
    boundary(|| hand_out(agent, "agent", || Agent::start(&config).map(onesided_agent)))
}

/// Ends an agent: it closes every region that it has opened, as `onesided_remote_close` does, and
/// revokes every one that it exposes. After a timeout it may be repeated. The handles are still to be
/// freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_agent_close(
    agent: Option<&onesided_agent>,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes options.
    boundary(|| required(agent, "agent")?.0.close(unsafe { wait_from(options) }?))
}

/// Lets go of an agent. It ends once its regions, exposed and opened, and their requests are freed.
/// Only `onesided_agent_close` returns whether its operations have arrived.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_agent_free(agent: Option<Box<onesided_agent>>) {
    release(agent);
}

/// Exposes `len` zeroed bytes from the runtime, which peers on this host reach by plain copies.
/// `base` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_agent_allocate(
    agent: Option<&onesided_agent>,
    len: usize,
    access: onesided_access,
    base: Option<&mut *mut c_void>,
    exposed: Option<&mut *mut onesided_exposed>,
) -> onesided_status {
    let allocate = || {
        let (agent, access) = (&required(agent, "agent")?.0, access_from(access)?);
        let exposed = agent.allocate(len, access, ElementType::UNTYPED)?;
        offer(base, exposed.base().cast());
        Ok(onesided_exposed(exposed))
    };
    boundary(|| hand_out(exposed, "exposed", allocate))
}

/// Exposes the program's own memory, which stays valid until the region has been revoked or freed.
/// With `ONESIDED_ACCESS_READ` it need not be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_agent_expose(
    agent: Option<&onesided_agent>,
    base: *const c_void,
    len: usize,
    access: onesided_access,
    exposed: Option<&mut *mut onesided_exposed>,
) -> onesided_status {
    let expose = || {
        let (agent, access) = (&required(agent, "agent")?.0, access_from(access)?);
        // SAFETY: the caller keeps the memory valid until then.
        unsafe {
            agent.expose(base.cast_mut().cast(), len, access, ElementType::UNTYPED, Box::new(()))
        }
    };
    boundary(|| hand_out(exposed, "exposed", || expose().map(onesided_exposed)))
}

/// The bytes that open a region, for whoever has them. They are at most 256, and stay valid until
/// the region is freed.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_exposed_handle(
    exposed: Option<&onesided_exposed>,
    handle: Option<&mut *const c_void>,
    handle_len: Option<&mut usize>,
) -> onesided_status {
    with(exposed, |exposed| {
        let outputs = (required(handle, "handle")?, required(handle_len, "handle_len")?);
        (*outputs.0, *outputs.1) = (exposed.handle().as_ptr().cast(), exposed.handle().len());
        Ok(())
    })
}

/// Reads one of a region's `ONESIDED_NOTIFY_COUNTERS` counters. It starts at 0 and only grows.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_exposed_notifications(
    exposed: Option<&onesided_exposed>,
    counter: usize,
    value: Option<&mut u64>,
) -> onesided_status {
    with(exposed, |exposed| store(value, "value", exposed.notifications(counter)?))
}

/// Waits until a counter of a region has reached `at_least`. `value` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_exposed_wait_notifications(
    exposed: Option<&onesided_exposed>,
    counter: usize,
    at_least: u64,
    value: Option<&mut u64>,
    options: *const onesided_wait_options,
) -> onesided_status {
    with(exposed, |exposed| {
        // SAFETY: the caller passes options.
        let wait = unsafe { wait_from(options) }?;
        offer(value, exposed.wait_notifications(counter, at_least, wait)?);
        Ok(())
    })
}

/// Takes a region from all peers. Once this has succeeded, none of them changes the memory, and their
/// operations fail with `ONESIDED_ERR_REVOKED`. It waits for peers that may be in the middle of a
/// copy, and may be repeated. Allocated memory stays valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_exposed_revoke(
    exposed: Option<&onesided_exposed>,
    options: *const onesided_wait_options,
) -> onesided_status {
    // SAFETY: the caller passes options.
    with(exposed, |exposed| exposed.revoke(unsafe { wait_from(options) }?))
}

/// Revokes a region and frees it, with its memory if that was allocated. After a failure it is
/// still there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_exposed_free(exposed: *mut onesided_exposed) -> onesided_status {
    // SAFETY: the caller gives up a region.
    boundary(|| unsafe { retire(exposed, "exposed", |exposed| exposed.0.revoke(Wait::new())) })
}
