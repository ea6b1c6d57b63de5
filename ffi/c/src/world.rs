//! Start-up, groups, progress and shutdown.

use std::ffi::{c_char, c_int, c_void};
use std::time::Duration;

use onesided::Config;
use onesided::raw::World;

use crate::options::{onesided_wait_options, wait_from};
use crate::pointer::{array, hand_out, handle, offer, required, retire, store, text, with};
use crate::status::{boundary, onesided_status, release};

/// Settings for `onesided_init`. They win over the `ONESIDED_*` environment variables.
pub struct onesided_config(Config);

/// A group of ranks on one runtime.
pub struct onesided_world(World);

handle!(onesided_world, World, "world");

/// Gathers `len` bytes from each rank into `all`, in rank order, as `MPI_Allgather` does.
/// Returns 0 on success.
pub type onesided_allgather_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        mine: *const c_void,
        all: *mut c_void,
        len: usize,
    ) -> c_int,
>;

/// A question that the runtime puts to the program during a wait.
pub type onesided_poll_fn = Option<unsafe extern "C" fn(context: *mut c_void) -> bool>;

pub(crate) fn config_from(config: Option<&onesided_config>) -> Config {
    config.map(|config| config.0.clone()).unwrap_or_default()
}

/// Makes a configuration with nothing set.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_config_new(
    config: Option<&mut *mut onesided_config>,
) -> onesided_status {
    boundary(|| hand_out(config, "config", || Ok(onesided_config(Config::new()))))
}

/// Sets an option as its environment variable would, such as `"ONESIDED_WAIT"` to `"spin"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_config_set(
    config: Option<&mut onesided_config>,
    name: *const c_char,
    value: *const c_char,
) -> onesided_status {
    boundary(|| {
        // SAFETY: the caller passes strings.
        let (name, value) = unsafe { (text(name, "name")?, text(value, "value")?) };
        required(config, "config")?.0.set(&name, &value)?;
        Ok(())
    })
}

/// Frees a configuration.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_config_free(config: Option<Box<onesided_config>>) {
    release(config);
}

/// Joins the job that `mpirun` or `mpiexec` started, or starts a job of one rank. Collective.
/// `config` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_init(
    config: Option<&onesided_config>,
    world: Option<&mut *mut onesided_world>,
) -> onesided_status {
    boundary(|| hand_out(world, "world", || World::init(&config_from(config)).map(onesided_world)))
}

/// Starts a runtime among `size` processes that can already talk, such as the ranks of an MPI
/// communicator. Collective. `allgather` runs only during this call. `config` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_init_with(
    config: Option<&onesided_config>,
    rank: usize,
    size: usize,
    allgather: onesided_allgather_fn,
    context: *mut c_void,
    world: Option<&mut *mut onesided_world>,
) -> onesided_status {
    let init = || {
        let allgather = required(allgather, "allgather")?;
        World::init_with(&config_from(config), rank, size, &mut |mine, all| {
            // SAFETY: the caller's function, given buffers of the lengths that it expects.
            match unsafe {
                allgather(context, mine.as_ptr().cast(), all.as_mut_ptr().cast(), mine.len())
            } {
                0 => Ok(()),
                code => Err(format!("it returned {code}")),
            }
        })
    };
    boundary(|| hand_out(world, "world", || init().map(onesided_world)))
}

/// Shuts the runtime down and, on success, frees `world`. Collective over the whole job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_finalize(world: *mut onesided_world) -> onesided_status {
    // SAFETY: the caller passes a handle.
    boundary(|| unsafe { retire(world, "world", |world| world.0.finalize()) })
}

/// Ends the whole job with an exit status. Returns only if `world` is null. `message` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_abort(
    world: Option<&onesided_world>,
    exit_status: c_int,
    message: *const c_char,
) -> onesided_status {
    // SAFETY: the caller passes a string.
    let message = unsafe { text(message, "message") }.unwrap_or("aborted".into());
    with(world, |world| world.abort(exit_status, &message))
}

/// The caller's rank in the group.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_rank(
    world: Option<&onesided_world>,
    rank: Option<&mut usize>,
) -> onesided_status {
    with(world, |world| store(rank, "rank", world.rank()))
}

/// The number of ranks in the group.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_size(
    world: Option<&onesided_world>,
    size: Option<&mut usize>,
) -> onesided_status {
    with(world, |world| store(size, "size", world.size()))
}

/// Makes the group whose rank `i` is `ranks[i]` of `world`. Each member calls it, and it waits for
/// nobody. Groups of the same members whose collectives may run at once need different tags.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_subgroup(
    world: Option<&onesided_world>,
    ranks: *const usize,
    count: usize,
    tag: u64,
    subgroup: Option<&mut *mut onesided_world>,
) -> onesided_status {
    with(world, |world| {
        hand_out(subgroup, "subgroup", || {
            // SAFETY: the caller passes `count` ranks.
            world.subgroup(unsafe { array(ranks, count, "ranks") }?, tag).map(onesided_world)
        })
    })
}

/// Frees the handle of a group, and waits for nobody. Windows over the group go on working.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_world_free(world: Option<Box<onesided_world>>) {
    release(world);
}

/// Moves the work of all windows forward, without blocking. The optional `progressed` tells
/// whether there was any.
#[unsafe(no_mangle)]
pub extern "C" fn onesided_progress(
    world: Option<&onesided_world>,
    progressed: Option<&mut bool>,
) -> onesided_status {
    with(world, |world| {
        offer(progressed, world.progress());
        Ok(())
    })
}

/// Drives progress until `done` returns true, asking it at least every millisecond. A timeout's
/// message says that the call waited for `what`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_wait_until(
    world: Option<&onesided_world>,
    what: *const c_char,
    done: onesided_poll_fn,
    context: *mut c_void,
    options: *const onesided_wait_options,
) -> onesided_status {
    with(world, |world| {
        let done = required(done, "done")?;
        // SAFETY: the caller passes a string, options, and a function that takes this context.
        unsafe { world.wait_until(&text(what, "what")?, wait_from(options)?, || Ok(done(context))) }
    })
}

/// Has every waiting thread of the program call `hook` at least every `period_ns` nanoseconds, with
/// no lock held: to drive another library, or to look for a signal. If it returns false, the wait
/// fails with `ONESIDED_ERR_INTERRUPTED`. A runtime takes one hook, and keeps it for good.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onesided_set_idle_hook(
    world: Option<&onesided_world>,
    period_ns: u64,
    hook: onesided_poll_fn,
    context: *mut c_void,
) -> onesided_status {
    with(world, |world| {
        let hook = required(hook, "hook")?;
        let context = context.expose_provenance();
        // SAFETY: the caller passes a function that takes this context on any thread.
        let call = move || unsafe { hook(std::ptr::with_exposed_provenance_mut(context)) };
        world.set_idle_hook(Duration::from_nanos(period_ns), Box::new(call));
        Ok(())
    })
}
