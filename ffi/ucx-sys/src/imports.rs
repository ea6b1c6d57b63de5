//! Changes which functions a loaded library calls, in its table of imports and nowhere else.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr, slice};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

// The tags of ELF's dynamic section that are needed here.
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

/// ELF's `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    info: usize,
    addend: usize,
}

type Replacement<'a> = &'a dyn Fn(&[u8]) -> Option<*const ()>;

/// In each library whose file name starts with one of `names`, points the imports for which there
/// is a `replacement` at that.
///
/// # Safety
/// A replacement can be called wherever the function that it replaces can.
pub unsafe fn redirect(names: &[&str], replacement: Replacement) {
    unsafe extern "C" fn visit(library: *mut dl_phdr_info, _: usize, task: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded library, and passes the pair from below on.
        unsafe {
            let (names, replacement) = *task.cast::<(&[&str], Replacement)>();
            let path = CStr::from_ptr((*library).dlpi_name).to_string_lossy();
            let file = path.rsplit('/').next().unwrap_or_default();
            if names.iter().any(|name| file.starts_with(name)) {
                redirect_in(&*library, replacement);
            }
        }
        0
    }
    // SAFETY: `Dl_info` is plain data, and the pair outlives the walk.
    unsafe {
        // The libraries will call this code from now on, so it must never be unloaded.
        let mut this = mem::zeroed();
        if libc::dladdr(visit as *const c_void, &mut this) != 0 {
            libc::dlopen(this.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
        libc::dl_iterate_phdr(Some(visit), ptr::from_mut(&mut (names, replacement)).cast());
    }
}

/// # Safety
/// As for [`redirect`], and `library` comes from the loader.
unsafe fn redirect_in(library: &dl_phdr_info, replacement: Replacement) -> Option<()> {
    // SAFETY: the loader has checked and mapped the segments, and the tables that they point to.
    // Each slot is an aligned word that the loader itself fills with the function's address.
    unsafe {
        let (base, page) = (library.dlpi_addr as usize, libc::sysconf(libc::_SC_PAGESIZE) as usize);
        let segments = slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into());
        let segment = |kind| {
            let found: &Elf64_Phdr = segments.iter().find(|segment| segment.p_type == kind)?;
            let start = base + found.p_vaddr as usize;
            Some(start..start + found.p_memsz as usize)
        };
        let dynamic = segment(libc::PT_DYNAMIC)?;
        let entries: &[[usize; 2]] = slice::from_raw_parts(dynamic.start as _, dynamic.len() / 16);
        let value = |tag| entries.iter().find(|entry| entry[0] == tag).map(|entry| entry[1]);
        // Most loaders, but not all, have added the base already.
        let table = |tag| value(tag).map(|at| if at < base { base + at } else { at });
        let (symbols, names) = (table(DT_SYMTAB)? as *const Elf64_Sym, table(DT_STRTAB)?);
        let sealed = segment(libc::PT_GNU_RELRO).unwrap_or_default();
        let sealed = sealed.start / page * page..sealed.end / page * page;
        let protect = |access| libc::mprotect(sealed.start as _, sealed.len(), access) == 0;

        protect(libc::PROT_READ | libc::PROT_WRITE).then_some(())?;
        for (start, size) in [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)] {
            let Some((start, size)) = table(start).zip(value(size)) else { continue };
            let count = size / size_of::<Relocation>();
            for import in slice::from_raw_parts(start as *const Relocation, count) {
                let name = names + (*symbols.add(import.info >> 32)).st_name as usize;
                if let Some(function) =
                    replacement(CStr::from_ptr(name as *const c_char).to_bytes())
                {
                    let slot = AtomicPtr::from_ptr((base + import.offset) as *mut *mut ());
                    slot.store(function.cast_mut(), Relaxed);
                }
            }
        }
        protect(libc::PROT_READ).then_some(())
    }
}
