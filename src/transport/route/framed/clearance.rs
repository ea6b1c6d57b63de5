//! Whether a put or get may go around the frames, straight to a neighbour's memory.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use super::Frames;
use crate::protocol::ledger::Depth;
use crate::transport::control::ControlBlock;
use crate::transport::link::Link;
use crate::transport::remote::RemoteRegion;
use crate::transport::route::driver::Driver;
use crate::transport::terms::Access;

impl Frames {
    /// True if the target has applied all earlier work, locks and admissions among it, and exposes
    /// `bounds`. If not, it asks for what is missing, which clears the way for a later operation.
    pub(super) fn is_clear(
        &mut self,
        target: &RemoteRegion,
        bounds: Range<usize>,
        link: &mut Link,
    ) -> bool {
        let generation = || target.control().word(ControlBlock::GENERATION).load(SeqCst);
        let is_exposed = match target.is_dynamic() {
            _ if target.has(Access::LEASED) => true,
            true => self.is_attached(bounds, generation(), link),
            false => generation() == 0,
        };
        let is_applied = self.has_reached(self.issued, Depth::Remote, link)
            && self.confirmed >= self.last_admission;
        self.was_in_the_way = !(is_applied && is_exposed);
        !self.was_in_the_way
    }

    fn is_attached(&mut self, bounds: Range<usize>, generation: u64, link: &mut Link) -> bool {
        let mut attached = self.attached.take().unwrap_or_default();
        self.take_location().into_iter().for_each(|answer| attached.learn(answer));
        let is_known = attached.covers(bounds.clone(), generation);
        if !is_known && !std::mem::replace(&mut attached.is_asking, true) {
            self.locate(bounds.start, link);
        }
        self.attached = Some(attached);
        is_known
    }
}
