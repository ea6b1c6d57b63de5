//! Where in the program a thread is, in terms that outlast the process.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::{env, path, ptr, slice};

use super::format::{Binary, Frame};
use crate::platform::Mutex;

/// Enough to get past our own frames, and those of a library between us and the program.
const DEPTH: usize = 32;
const BUILD_ID_NOTE: u32 = 3;

/// The binaries that stacks have passed through. Frames name them by their place in this list.
#[derive(Default)]
pub(super) struct Binaries(Mutex<Vec<Loaded>>);

struct Loaded {
    code: Range<usize>,
    /// What the loader added to the addresses in the file.
    bias: usize,
    binary: Binary,
}

impl Binaries {
    /// The calling thread's frames, from the innermost outwards. This takes some microseconds.
    #[inline(never)]
    pub fn stack(&self) -> Vec<Frame> {
        let mut addresses = [ptr::null_mut(); DEPTH];
        // SAFETY: there is room for so many addresses.
        let depth = unsafe { libc::backtrace(addresses.as_mut_ptr(), DEPTH as c_int) };
        let mut known = self.0.lock();
        let frame = |address: usize| {
            let found = known.iter().position(|loaded| loaded.code.contains(&address));
            let index = found.or_else(|| {
                known.push(Loaded::at(address)?);
                Some(known.len() - 1)
            })?;
            Some((index, (address - known[index].bias) as u64))
        };
        addresses[..depth as usize].iter().map(|address| address.addr()).map_while(frame).collect()
    }

    pub fn all(&self) -> Vec<Binary> {
        self.0.lock().iter().map(|loaded| loaded.binary.clone()).collect()
    }
}

impl Loaded {
    /// `None` for code that the program has generated.
    fn at(address: usize) -> Option<Self> {
        type Search = (usize, Option<Loaded>);
        unsafe extern "C" fn visit(
            info: *mut libc::dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: `search` is the one below, and the loader keeps the binary during this call.
            unsafe {
                let (address, found) = &mut *search.cast::<Search>();
                *found = Loaded::if_it_has(&*info, *address);
                found.is_some().into()
            }
        }
        let mut search: Search = (address, None);
        // SAFETY: the callback gets the type that it expects.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    /// # Safety
    /// `info` is the loader's, and describes a binary that stays loaded.
    unsafe fn if_it_has(info: &libc::dl_phdr_info, address: usize) -> Option<Self> {
        // SAFETY: the loader gives so many headers, and a name that is empty for the program.
        let (headers, name) = unsafe {
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (headers, OsStr::from_bytes(CStr::from_ptr(info.dlpi_name).to_bytes()))
        };
        let bias = info.dlpi_addr as usize;
        let segments = |kind| {
            headers.iter().filter(move |header| header.p_type == kind).map(|header| {
                let start = bias.wrapping_add(header.p_vaddr as usize);
                (start..start + header.p_memsz as usize, header.p_align as usize)
            })
        };
        let is_mapped = |range: &Range<usize>| {
            segments(libc::PT_LOAD).any(|(all, _)| all.start <= range.start && range.end <= all.end)
        };
        let (code, _) = segments(libc::PT_LOAD).find(|(range, _)| range.contains(&address))?;
        let mut notes = segments(libc::PT_NOTE).filter(|(range, _)| is_mapped(range));
        let id = notes.find_map(|(range, alignment)| {
            let start = ptr::with_exposed_provenance(range.start);
            // SAFETY: the notes lie in a segment that is mapped, and nothing writes to them.
            build_id(unsafe { slice::from_raw_parts(start, range.len()) }, alignment.max(4))
        });
        let path = if name.is_empty() { env::current_exe() } else { path::absolute(name) };
        let path = path.unwrap_or_default().to_string_lossy().into();
        Some(Self { code, bias, binary: Binary { path, build_id: id.unwrap_or_default().into() } })
    }
}

/// Each note is two lengths and a type, followed by a name and a value of those lengths.
fn build_id(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    loop {
        let [name_len, value_len, kind]: [u32; 3] = bytemuck::pod_read_unaligned(notes.get(..12)?);
        let name = 12..12 + name_len as usize;
        let start = name.end.next_multiple_of(alignment);
        let value = start..start + value_len as usize;
        if kind == BUILD_ID_NOTE && notes.get(name)? == b"GNU\0" {
            return notes.get(value);
        }
        notes = notes.get(value.end.next_multiple_of(alignment)..)?;
    }
}
