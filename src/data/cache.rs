//! When a copy is too long to gain from the caches.

use std::sync::LazyLock;

/// A core's share of any cache holds less than two buffers of the greater length.
const LIMITS: (usize, usize) = (2 << 20, 16 << 20);

/// Whether a source and a destination of `bytes` fill the last cache, so that stores which go past it
/// are faster, and evict less.
#[inline(always)]
pub(crate) fn outgrows_the_cache(bytes: usize) -> bool {
    static LIMIT: LazyLock<usize> =
        LazyLock::new(|| third_cache().map_or(LIMITS.1, |it| (it / 2).clamp(LIMITS.0, LIMITS.1)));
    bytes >= LIMITS.0 && bytes >= *LIMIT
}

/// The size of the one that this core uses. On AMD's CPUs, `sysconf` adds up those of the package.
#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "the oldest supported Rust asks for it")]
fn third_cache() -> Option<usize> {
    use std::arch::x86_64::__cpuid_count;
    // SAFETY: every x86-64 CPU has the instruction, and answers any leaf.
    let ask = |leaf, nth| unsafe { __cpuid_count(leaf, nth) };
    // Intel and AMD describe their caches alike, in different leaves.
    let leaves = [4, 0x8000_001d].into_iter().filter(|&leaf| ask(leaf & 1 << 31, 0).eax >= leaf);
    let cache = leaves.map(|leaf| ask(leaf, 3)).find(|cache| (cache.eax >> 5) & 7 == 3)?;
    let (ways, partitions, line) = (cache.ebx >> 22, (cache.ebx >> 12) & 0x3ff, cache.ebx & 0xfff);
    [ways, partitions, line, cache.ecx]
        .into_iter()
        .try_fold(1usize, |size, less_one| size.checked_mul(less_one as usize + 1))
}

#[cfg(not(target_arch = "x86_64"))]
fn third_cache() -> Option<usize> {
    None
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    #[test]
    fn agrees_with_the_kernel() {
        let told = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size");
        let told = told.ok().map(|it| it.trim_end_matches("K\n").parse::<usize>().unwrap() << 10);
        // A sandbox may hide the file, and the cores of one machine may have caches of two sizes.
        if let Some((told, ours)) = told.zip(super::third_cache()) {
            assert!((told / 4..=told * 4).contains(&ours), "{ours} bytes against {told}");
        }
    }
}
