//! Keeps the C library's memory functions working, for other threads and for earlier hooks, while
//! UCX hooks them.
//!
//! A registration cache must hear of every unmapping. To that end UCX, Open MPI and libfabric each
//! overwrite the start of `munmap` and its kin, and the last to do so leaves the others deaf.
//! Only the environment could keep UCX from it, and changing that would race with other threads.

use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LAZY};

use crate::bindings::{UCS_ERR_UNSUPPORTED, UCS_OK, ucs_status_t};
use crate::imports::redirect;

/// Those that UCX overwrites as it is loaded, and never again.
const FUNCTIONS: [&str; 8] =
    ["munmap", "mmap", "mremap", "madvise", "shmat", "shmdt", "brk", "sbrk"];
const UCM_EVENT_VM_UNMAPPED: c_int = 1 << 17;

/// The start of a function, which is longer than any jump that is written there.
type Code = [u64; 4];

/// Tells UCX that a range of addresses is about to be unmapped.
pub type Unmapped = unsafe extern "C" fn(*mut c_void, usize);

static SUBSCRIBE: OnceLock<fn(Unmapped) -> bool> = OnceLock::new();

/// Lets UCX keep a registration cache beside hooks that were there first. For the MPI shim.
///
/// # Safety
/// If `subscribe` returns true, its argument hears of every unmapping for as long as UCX is used.
#[doc(hidden)]
pub unsafe fn share_memory_hooks(subscribe: fn(Unmapped) -> bool) {
    SUBSCRIBE.get_or_init(|| subscribe);
}

/// Before 1.16, UCX writes each jump with `memcpy`, and a thread that calls the function between
/// two of its stores crashes. This comes before `libucs` is loaded, which does the writing.
pub(crate) fn patch_in_one_store(ucm: &Library) {
    unsafe extern "C" fn apply(start: *mut Code, jump: *const u8, len: usize) -> ucs_status_t {
        // SAFETY: UCX passes the start of a function, and `len` bytes that are to replace it.
        let is_applied = len <= size_of::<Code>()
            && unsafe {
                let mut code = start.read_unaligned();
                jump.copy_to_nonoverlapping(code.as_mut_ptr().cast(), len);
                rewrite(start, code);
                start.read_unaligned() == code
            };
        if is_applied { UCS_OK } else { UCS_ERR_UNSUPPORTED }
    }
    let replacement =
        |name: &[u8]| (name == b"ucm_bistro_apply_patch").then_some(apply as *const ());
    // SAFETY: the newer function is only looked up, and `apply` has the type of the older one.
    unsafe {
        if ucm.get::<*const ()>(b"ucm_bistro_apply_patch_atomic\0").is_err() {
            redirect(&["libucm.so"], &replacement);
        }
    }
}

/// The functions as they were before UCX was loaded.
pub(crate) struct EarlierHooks(Vec<(*mut Code, Code)>);

impl EarlierHooks {
    /// None if `munmap` is as in its file. If that cannot be read, it counts as hooked.
    pub(crate) fn save() -> Option<Self> {
        // SAFETY: the C library is loaded already, and its code is readable.
        let saved: Vec<_> = unsafe {
            let libc = Library::open(Some("libc.so.6"), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
            let starts = FUNCTIONS.iter().flat_map(|name| libc.get::<*mut Code>(name.as_bytes()));
            starts.map(|start| (*start, start.read_unaligned())).collect()
        };
        let &(munmap, code) = saved.first()?;
        (on_disk(munmap.addr() as u64) != Some(code)).then_some(Self(saved))
    }

    /// Comes right after `ucs` is loaded. UCX tests its hooks before it makes a cache, so from now
    /// on it makes none, unless it is told of unmappings.
    pub(crate) fn restore(self, ucs: &Library) {
        // SAFETY: each function gets back the code that it had.
        self.0.into_iter().for_each(|(start, code)| unsafe { rewrite(start, code) });
        SUBSCRIBE.get().and_then(|&subscribe| tell_of_unmappings(ucs, subscribe));
    }
}

fn tell_of_unmappings(ucs: &Library, subscribe: fn(Unmapped) -> bool) -> Option<()> {
    type OnEvents<R> = unsafe extern "C" fn(c_int) -> R;
    // SAFETY: the types are those of ucm.h, and the library is never unloaded.
    unsafe {
        let rely = ucs.get::<OnEvents<()>>(b"ucm_set_external_event\0").ok()?;
        let doubt = ucs.get::<OnEvents<()>>(b"ucm_unset_external_event\0").ok()?;
        let test = ucs.get::<OnEvents<ucs_status_t>>(b"ucm_test_external_events\0").ok()?;
        subscribe(*ucs.get(b"ucm_vm_munmap\0").ok()?).then_some(())?;
        rely(UCM_EVENT_VM_UNMAPPED);
        // A third party may have overwritten the subscriber's hooks.
        if test(UCM_EVENT_VM_UNMAPPED) != UCS_OK {
            doubt(UCM_EVENT_VM_UNMAPPED);
        }
    }
    Some(())
}

/// # Safety
/// `code` is right for the function at `start`.
unsafe fn rewrite(start: *mut Code, code: Code) {
    const RUNS: c_int = libc::PROT_READ | libc::PROT_EXEC;
    unsafe extern "C" {
        fn __clear_cache(start: *mut c_void, end: *mut c_void);
    }
    // SAFETY: the pages hold code, and stay executable throughout.
    unsafe {
        let skew = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let protect = |access| {
            libc::mprotect(start.byte_sub(skew).cast(), skew + size_of::<Code>(), access) == 0
        };
        if start.read_unaligned() != code && protect(RUNS | libc::PROT_WRITE) {
            // A short jump lies within the first word, which so changes for other threads at once.
            for (index, word) in code.into_iter().enumerate().rev() {
                start.cast::<u64>().add(index).write_unaligned(word);
            }
            __clear_cache(start.cast(), start.add(1).cast());
            protect(RUNS);
        }
    }
}

/// The bytes of the file that is mapped at `address`.
fn on_disk(address: u64) -> Option<Code> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let number = |text| u64::from_str_radix(text, 16).ok();
    let maps = String::from_utf8_lossy(&maps);
    let (path, offset) = maps.lines().find_map(|line| {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let (range, offset) = (number(start)?..number(end)?, number(fields.nth(1)?)?);
        let path = fields.nth(2)?.trim_start();
        range.contains(&address).then(|| (path, offset + address - range.start))
    })?;
    let mut bytes = [0; size_of::<Code>()];
    File::open(path).ok()?.read_exact_at(&mut bytes, offset).ok()?;
    Some(std::array::from_fn(|word| u64::from_ne_bytes(bytes.as_chunks().0[word])))
}
