use onesided::{Result, Window};

fn slice_kept_past_the_lock(window: &mut Window<u64>) -> Result<&mut [u64]> {
    window.with_local(|cells| cells)
}

fn slice_taken_while_exposed(window: &mut Window<u64>) -> Result<()> {
    window.post(&[0], |_| window.with_local(|cells| cells.fill(0)))
}

fn fences_out_of_pairs(window: &mut Window<u64>) -> Result<()> {
    window.fence(|_| window.fence(|_| Ok(())))
}

fn segment_kept_past_free(window: Window<u64>) -> Result<u64> {
    let local = window.local();
    window.free()?;
    local.load(0)
}

fn peers_segment_kept_past_the_epoch(window: &Window<u64>) -> Result<u64> {
    window.lock_all(|epoch| epoch.segment(0))?.load(0)
}

fn main() {}
