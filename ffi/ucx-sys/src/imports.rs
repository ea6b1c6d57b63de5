//! Changes which functions a loaded library calls, in its table of imports and nowhere else.

use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libc::{Elf64_Phdr, Elf64_Sym, RTLD_LAZY, RTLD_NODELETE, RTLD_NOLOAD, dl_phdr_info};

use crate::loaded::{each_library, file_of};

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
    // SAFETY: the same contract.
    unsafe { redirect_kinds(names, |_| true, replacement) }
}

/// As [`redirect`], in the program and all its libraries. It spares variables that were initialised
/// with a function's address, since the program may have changed them.
///
/// # Safety
/// As there.
pub unsafe fn redirect_everywhere(replacement: Replacement) {
    /// `R_*_GLOB_DAT` and `R_*_JUMP_SLOT`, of Arm or else of x86.
    const IMPORTS: [u32; 2] = if cfg!(target_arch = "aarch64") { [1025, 1026] } else { [6, 7] };
    // SAFETY: the same contract.
    unsafe { redirect_kinds(&[""], |kind| IMPORTS.contains(&kind), replacement) }
}

unsafe fn redirect_kinds(names: &[&str], is_wanted: fn(u32) -> bool, replacement: Replacement) {
    // The libraries will call this code from now on, so it must never be unloaded.
    if let Some(this) = file_of(redirect as *const () as usize) {
        // SAFETY: the file is loaded already, so none of its code runs.
        unsafe { libc::dlopen(this.as_ptr(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) };
    }
    each_library(&mut |path, library| {
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if names.iter().any(|name| file.starts_with(name.as_bytes())) {
            // SAFETY: this function's contract, and the library comes from the loader.
            unsafe { redirect_in(library, is_wanted, replacement) };
        }
    });
}

/// # Safety
/// As for [`redirect`], and `library` comes from the loader.
unsafe fn redirect_in(
    library: &dl_phdr_info,
    is_wanted: fn(u32) -> bool,
    replacement: Replacement,
) -> Option<()> {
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

        // Another thread may still be loading a library in which there is nothing to replace.
        let mut is_open = false;
        for (start, size) in [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)] {
            let Some((start, size)) = table(start).zip(value(size)) else { continue };
            let count = size / size_of::<Relocation>();
            for import in slice::from_raw_parts(start as *const Relocation, count) {
                let name = names + (*symbols.add(import.info >> 32)).st_name as usize;
                if is_wanted(import.info as u32)
                    && let Some(function) =
                        replacement(CStr::from_ptr(name as *const c_char).to_bytes())
                {
                    is_open = is_open || protect(libc::PROT_READ | libc::PROT_WRITE);
                    is_open.then_some(())?;
                    let slot = AtomicPtr::from_ptr((base + import.offset) as *mut *mut ());
                    slot.store(function.cast_mut(), Relaxed);
                }
            }
        }
        (is_open && protect(libc::PROT_READ)).then_some(())
    }
}
