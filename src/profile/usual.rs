//! How long a call takes when no rank is late for it.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::call::CallKind;
use super::format::Tally;

/// The calls of each kind, by the number of bits in their time.
#[derive(Clone, Default)]
pub(super) struct Usual(FxHashMap<CallKind, [Tally; u64::BITS as usize]>);

impl Usual {
    pub fn add(&mut self, call: CallKind, time: u64) {
        let classes = self.0.entry(call).or_insert_with(|| [Tally::default(); _]);
        classes[time.max(1).ilog2() as usize].add(Tally::once(time));
    }

    /// By name, the time that a quarter of the calls did not exceed, roughly.
    pub fn times(&self) -> BTreeMap<String, u64> {
        let quartile = |classes: &[Tally]| {
            let (all, mut seen) = (classes.iter().map(|class| class.count).sum::<u64>(), 0);
            let class = classes.iter().find(|class| {
                seen += class.count;
                4 * seen >= all
            });
            class.map_or(0, |class| class.time / class.count)
        };
        self.0.iter().map(|(call, classes)| (call.name().into(), quartile(classes))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_stragglers_nor_a_lucky_call_count() {
        let mut usual = Usual::default();
        usual.add(CallKind::Create, 10);
        for time in [3_000, 3_200, 900_000, 5_000_000, 70_000_000].repeat(20) {
            usual.add(CallKind::Create, time);
        }
        assert_eq!(usual.times()["window creation"], 3_100);
    }
}
