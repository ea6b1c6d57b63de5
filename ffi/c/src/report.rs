//! What the runtime tells about itself.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;

use onesided::Result;

use crate::codes::{onesided_route, route_code};
use crate::pointer::{offer, store, text, with};
use crate::status::{bad_argument, c_string, onesided_status};
use crate::world::onesided_world;

/// Keeps a text alive until this thread asks for the next.
fn lend(answer: impl Display) -> *const c_char {
    thread_local!(static ANSWER: RefCell<CString> = RefCell::default());
    ANSWER.set(c_string(answer));
    ANSWER.with_borrow(|answer| answer.as_ptr())
}

fn look_up<T>(name: &str, entries: impl IntoIterator<Item = (&'static str, T)>) -> Result<T> {
    let mut names = Vec::new();
    for (known, value) in entries {
        if known == name {
            return Ok(value);
        }
        names.push(known);
    }
    Err(bad_argument(format_args!("`{name}` is not one of {}", names.join(", "))))
}

/// The version of the library, such as `"0.1.0"`.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Describes the runtime. `name` is `"ucx_version"`, `"ucx_path"`, `"transports"`, `"launcher"` or
/// `"settings"`. The text stays valid until this thread calls this or `onesided_route_to` again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_info(
    world: Option<&onesided_world>,
    name: *const c_char,
    value: Option<&mut *const c_char>,
) -> onesided_status {
    with(world, |world| {
        let info = world.info();
        let entries = [
            ("ucx_version", info.ucx_version),
            ("ucx_path", info.ucx_path),
            ("transports", info.transports.join(",")),
            ("launcher", info.launcher.to_owned()),
            ("settings", world.settings().to_string()),
        ];
        // SAFETY: the caller passes a string.
        store(value, "value", lend(look_up(&unsafe { text(name, "name") }?, entries)?))
    })
}

/// Reads a counter of this rank by the name that `ONESIDED_STATS` prints, such as `"frames"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_stat(
    world: Option<&onesided_world>,
    name: *const c_char,
    value: Option<&mut u64>,
) -> onesided_status {
    with(world, |world| {
        // SAFETY: the caller passes a string.
        let name = unsafe { text(name, "name") }?;
        store(value, "value", look_up(&name, world.stats().counters())?)
    })
}

/// The route that an allocated window takes to `rank`, and why. Both outputs are optional. The
/// text stays valid as that of `onesided_info` does.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_route_to(
    world: Option<&onesided_world>,
    rank: usize,
    route: Option<&mut onesided_route>,
    reason: Option<&mut *const c_char>,
) -> onesided_status {
    with(world, |world| {
        let (chosen, why) = world.route_to(rank)?;
        offer(route, route_code(chosen));
        offer(reason, lend(why));
        Ok(())
    })
}
