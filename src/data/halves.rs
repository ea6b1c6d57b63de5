//! Reductions of 16-bit floats, which are computed as `f32` and rounded to the nearest.
//!
//! An `f32` has over twice their digits, so rounding twice gives what rounding once would.

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;

use super::number::Combine;

/// Elements are converted so many at a time, which lets the CPU do it in vectors.
const CHUNK: usize = 64;

/// A [`Kernel`](super::kernel::Kernel).
pub(super) unsafe fn reduce<T: Pod, C: Combine<f32>>(
    target: *mut u8,
    origin: *const u8,
    bytes: usize,
) where
    [T]: HalfFloatSliceExt,
{
    let (mut narrow, mut wide) = ([T::zeroed(); CHUNK], [[0f32; CHUNK]; 2]);
    let count = bytes / size_of::<T>();
    for first in (0..count).step_by(CHUNK) {
        let narrow = &mut narrow[..CHUNK.min(count - first)];
        let (at, len) = (first * size_of::<T>(), size_of_val(narrow));
        let [ours, theirs] = wide.each_mut().map(|side| &mut side[..narrow.len()]);
        for (from, side) in [(target.cast_const(), &mut *ours), (origin, &mut *theirs)] {
            // SAFETY: the chunk lies within `bytes`, and any bits are a `T`.
            unsafe { from.add(at).copy_to_nonoverlapping(narrow.as_mut_ptr().cast(), len) };
            narrow.convert_to_f32_slice(side);
        }
        for (ours, theirs) in ours.iter_mut().zip(theirs) {
            *ours = C::combine(*ours, *theirs);
        }
        narrow.convert_from_f32_slice(ours);
        // SAFETY: the chunk lies within `bytes`.
        unsafe { target.add(at).copy_from_nonoverlapping(narrow.as_ptr().cast(), len) };
    }
}
