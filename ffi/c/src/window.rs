//! Creating, inspecting and freeing windows and their memory.

use std::ffi::{c_char, c_void};
use std::ptr;

use onesided::Result;
use onesided::raw::{Backing, Memory, Options, Window, World};

use crate::codes::{hints_from, onesided_route, route_code};
use crate::options::{self, onesided_window_options};
use crate::pointer::{hand_out, handle, null, offer, required, retire, store, text, with};
use crate::status::{bad_argument, boundary, onesided_status, release};
use crate::world::onesided_world;

/// Memory that each rank of a group exposes to the others.
pub struct onesided_window(Window);

handle!(onesided_window, Window, "window");

/// Memory from `onesided_memory_allocate`.
pub struct onesided_memory(Memory);

/// Takes part in a creation even with bad arguments, so that it fails on all ranks and hangs none.
///
/// # Safety
/// Borrowed memory outlives the window.
unsafe fn create_or_refuse(world: &World, plan: Result<(Backing, Options)>) -> Result<Window> {
    let (backing, options) =
        plan.unwrap_or_else(|error| (Backing::Refuse(error), Options::default()));
    // SAFETY: this function's contract.
    unsafe { Window::create(world, backing, options) }
}

/// # Safety
/// `options` is null or points at options, and borrowed memory outlives the window.
unsafe fn create(
    world: Option<&onesided_world>,
    backing: Result<Backing>,
    options: *const onesided_window_options,
    window: Option<&mut *mut onesided_window>,
) -> onesided_status {
    with(world, |world| {
        // SAFETY: this function's contract.
        unsafe {
            if window.is_none() {
                return create_or_refuse(world, Err(null("window"))).map(drop);
            }
            let plan = options::read(options).and_then(|options| {
                options::check_reserved(options.reserved)?;
                let (backing, unit, hints) =
                    (backing?, options.unit.max(1), hints_from(options.hints)?);
                Ok((backing, Options { unit, hints, ..Options::default() }))
            });
            hand_out(window, "window", || create_or_refuse(world, plan).map(onesided_window))
        }
    })
}

fn exposable(base: *mut c_void, len: usize) -> Result<*mut u8> {
    if base.is_null() && len > 0 { Err(null("base")) } else { Ok(base.cast()) }
}

/// Creates a window over `len` new, zeroed, 64-byte aligned bytes: the fastest kind. Collective;
/// `len` may differ between ranks, and be 0. Like all creations, it fails on all ranks or on none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_window_allocate(
    world: Option<&onesided_world>,
    len: usize,
    options: *const onesided_window_options,
    window: Option<&mut *mut onesided_window>,
) -> onesided_status {
    // SAFETY: the caller passes options.
    unsafe { create(world, Ok(Backing::Allocate(len)), options, window) }
}

/// As `onesided_window_allocate`, among ranks of one host that load from and store to each other's
/// memory. The segments follow each other in rank order; `onesided_window_segment_of` finds them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_window_allocate_shared(
    world: Option<&onesided_world>,
    len: usize,
    options: *const onesided_window_options,
    window: Option<&mut *mut onesided_window>,
) -> onesided_status {
    // SAFETY: the caller passes options.
    unsafe { create(world, Ok(Backing::Shared(len)), options, window) }
}

/// Creates a window over the caller's memory, which must stay valid until the window is freed.
/// Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_window_expose(
    world: Option<&onesided_world>,
    base: *mut c_void,
    len: usize,
    options: *const onesided_window_options,
    window: Option<&mut *mut onesided_window>,
) -> onesided_status {
    let backing = exposable(base, len).map(|base| Backing::Borrowed { base, len });
    // SAFETY: the caller passes options, and memory that outlives the window.
    unsafe { create(world, backing, options, window) }
}

/// Creates a window without memory, for `onesided_window_attach`. A displacement in it is an
/// address at the target. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_window_dynamic(
    world: Option<&onesided_world>,
    options: *const onesided_window_options,
    window: Option<&mut *mut onesided_window>,
) -> onesided_status {
    // SAFETY: the caller passes options.
    unsafe { create(world, Ok(Backing::Dynamic), options, window) }
}

/// Stands in for a creation that this rank cannot go through with: the other ranks' calls fail,
/// and so does this one, with `ONESIDED_ERR_ARGUMENT` and the optional `reason` as the message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_window_refuse(
    world: Option<&onesided_world>,
    reason: *const c_char,
) -> onesided_status {
    // SAFETY: the caller passes a string, and no memory is borrowed.
    with(world, |world| unsafe {
        let reason = text(reason, "reason").unwrap_or("the program refused the window".into());
        create_or_refuse(world, Err(bad_argument(reason))).map(drop)
    })
}

/// Frees a window and the memory that it allocated. Collective, outside any epoch. After a failure
/// the handle is still valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_window_free(window: *mut onesided_window) -> onesided_status {
    // SAFETY: the caller passes a handle.
    boundary(|| unsafe { retire(window, "window", |window| window.0.free()) })
}

/// Frees the handle alone, and waits for nobody: for a window with a dead rank. Its memory stays
/// exposed until the process exits.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_window_abandon(window: Option<Box<onesided_window>>) {
    release(window);
}

/// The start of this rank's memory in the window.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_window_base(
    window: Option<&onesided_window>,
    base: Option<&mut *mut c_void>,
) -> onesided_status {
    with(window, |window| store(base, "base", window.base().cast()))
}

/// The memory of `rank`: its bytes, its bytes per displacement, and its address in this process,
/// which is null unless it can be loaded and stored directly. All outputs are optional.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_window_segment_of(
    window: Option<&onesided_window>,
    rank: usize,
    len: Option<&mut usize>,
    unit: Option<&mut usize>,
    base: Option<&mut *mut c_void>,
) -> onesided_status {
    with(window, |window| {
        let extent = window.extent_of(rank)?;
        offer(len, extent.0);
        offer(unit, extent.1);
        if let Some(base) = base {
            *base = window.segment_of(rank)?.map_or(ptr::null_mut(), <*mut u8>::cast);
        }
        Ok(())
    })
}

/// Names the window in this rank's errors, watchdog reports and profile. The name is copied. Local.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_window_set_name(
    window: Option<&onesided_window>,
    name: *const c_char,
) -> onesided_status {
    with(window, |window| {
        // SAFETY: the caller passes a C string, or null.
        window.set_name(&unsafe { text(name, "name") }?);
        Ok(())
    })
}

/// The route that this window takes to `rank`.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_window_route_to(
    window: Option<&onesided_window>,
    rank: usize,
    route: Option<&mut onesided_route>,
) -> onesided_status {
    with(window, |window| store(route, "route", route_code(window.route_to(rank)?)))
}

/// Exposes memory in a dynamic window. It must stay valid until it is detached. Local.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_window_attach(
    window: Option<&onesided_window>,
    base: *mut c_void,
    len: usize,
) -> onesided_status {
    // SAFETY: the caller keeps the memory valid.
    with(window, |window| unsafe { window.attach(exposable(base, len)?, len) })
}

/// Withdraws the memory that was attached at `base`. Local.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_window_detach(
    window: Option<&onesided_window>,
    base: *const c_void,
) -> onesided_status {
    with(window, |window| window.detach(base.cast()))
}

/// Allocates `len` zeroed, 64-byte aligned bytes at `*base` that other ranks of the host can map,
/// so that a window created over them is as fast as an allocated one. Local.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_memory_allocate(
    world: Option<&onesided_world>,
    len: usize,
    base: Option<&mut *mut c_void>,
    memory: Option<&mut *mut onesided_memory>,
) -> onesided_status {
    with(world, |world| {
        hand_out(memory, "memory", || {
            let base = required(base, "base")?;
            let memory = onesided_memory(world.allocate_memory(len)?);
            *base = memory.0.as_ptr().cast();
            Ok(memory)
        })
    })
}

/// Frees memory. Free the windows over it first.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_memory_free(memory: Option<Box<onesided_memory>>) {
    release(memory);
}
