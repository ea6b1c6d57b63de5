//! Large transfers against `memcpy`, and bursts against single operations.

use std::hint::black_box;

use onesided::{Epoch, Op, Result, World};

use crate::clock::medians;
use crate::{ORIGIN, TARGET, judge, show};

#[derive(Clone, Copy, Debug)]
pub enum Transfer {
    Put,
    Get,
    Accumulate,
}

impl Transfer {
    pub const ALL: [Self; 3] = [Self::Put, Self::Get, Self::Accumulate];

    /// Issues an operation for each `block` of `buffer`, at the offsets that `place` gives, and
    /// flushes.
    #[inline]
    pub fn run(
        self,
        epoch: &Epoch<'_, f64>,
        buffer: &mut [f64],
        block: usize,
        place: impl Fn(usize) -> usize,
    ) -> Result<()> {
        epoch.scope(|epoch| {
            for (nth, block) in buffer.chunks_mut(block).enumerate() {
                match self {
                    Self::Put => epoch.put(&*block, TARGET, place(nth))?,
                    Self::Get => epoch.get(block, TARGET, place(nth))?,
                    Self::Accumulate => epoch.accumulate(&*block, TARGET, place(nth), Op::Sum)?,
                }
            }
            epoch.flush(TARGET)
        })
    }
}

pub fn against_memcpy(world: &World) -> Result<()> {
    const LEN: usize = (4 << 20) / size_of::<f64>();
    let window = world.allocate::<f64>(LEN)?;
    if world.rank() == ORIGIN {
        let (mut source, mut copy) = (vec![1.0; LEN], vec![2.0; LEN]);
        let [memcpy, put, accumulate] = window.lock_all(|epoch| {
            medians(500, |which| match which {
                0 => {
                    black_box(&mut copy).copy_from_slice(&source);
                    Ok(())
                }
                1 => Transfer::Put.run(epoch, &mut source, LEN, |_| 0),
                _ => Transfer::Accumulate.run(epoch, &mut source, LEN, |_| 0),
            })
        })?;
        show("memcpy of 4 MiB", memcpy, "µs");
        judge("put / memcpy", put / memcpy, "x", 1.1);
        judge("f64 accumulate / memcpy", accumulate / memcpy, "x", 1.3);
    }
    world.barrier()?;
    // The last turn put ones, and added ones twice.
    assert!(world.rank() != TARGET || window.local().to_vec() == vec![3.0; LEN]);
    window.free()
}

/// Puts and gets of each size, between buffers that start at many distances within their pages.
pub fn sweep(world: &World) -> Result<()> {
    const PAGE: usize = 4096;
    const LARGEST: usize = 32 << 20;
    const SHIFTS: [usize; 9] = [0, 1, 8, 16, 32, 64, 256, 2048, PAGE - 16];
    let window = world.allocate::<u8>(LARGEST)?;
    if world.rank() == ORIGIN {
        let (mut ours, mut plain) = (vec![1; LARGEST + 2 * PAGE], vec![2; LARGEST + PAGE]);
        let (start, plain_start) =
            (ours.as_ptr().align_offset(PAGE), plain.as_ptr().align_offset(PAGE));
        for len in (0..8).map(|step| (2 << 10) << (2 * step)) {
            let (repeats, mut worst) = ((1_usize << 20).div_ceil(len), 0_f64);
            for shift in SHIFTS {
                let [memcpy, put, get] = window.lock_all(|epoch| {
                    medians(7, |which| {
                        (0..repeats).try_for_each(|_| match which {
                            0 => {
                                black_box(&mut plain[plain_start..][..len])
                                    .copy_from_slice(&ours[start..][..len]);
                                Ok(())
                            }
                            1 => epoch
                                .scope(|epoch| epoch.put(&ours[start + shift..][..len], TARGET, 0)),
                            _ => epoch.scope(|epoch| {
                                epoch.get(&mut ours[start + shift..][..len], TARGET, 0)
                            }),
                        })
                    })
                })?;
                worst = worst.max(put.max(get) / memcpy);
            }
            judge(format!("{} KiB: the worst / an aligned memcpy", len >> 10), worst, "x", 2.0);
        }
    }
    world.barrier()?;
    assert!(world.rank() != TARGET || window.local().to_vec() == vec![1; LARGEST]);
    window.free()
}

pub fn bursts(world: &World) -> Result<()> {
    const BURST: usize = 1024;
    /// Far enough apart that no two share a cache line, or could be merged.
    const STRIDE: usize = 509;
    let window = world.allocate::<f64>(BURST * STRIDE)?;
    if world.rank() == ORIGIN {
        let mut buffer = vec![1.0; BURST];
        for transfer in Transfer::ALL {
            let [single, burst] = window.lock_all(|epoch| {
                medians(2000, |which| {
                    transfer.run(epoch, &mut buffer[..[1, BURST][which]], 1, |nth| nth * STRIDE)
                })
            })?;
            show(format!("{transfer:?}: one of 8 bytes, and a flush"), single, "µs");
            show(format!("{transfer:?}: 1,024, and a flush"), burst, "µs");
            judge(format!("{transfer:?}: 1,024 / one"), burst / single, "x", 10.0);
        }
    }
    world.barrier()?;
    // Ones were put, fetched, and then added twice in each turn.
    assert!(world.rank() != TARGET || window.local().load((BURST - 1) * STRIDE)? == 4001.0);
    window.free()
}
