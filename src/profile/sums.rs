//! The windows that are gone, summed so that their memory does not grow with their number.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::format::{Frame, Record, Tally, Traffic, Window};

/// So many windows keep a record of their own: those with the most time in their calls.
const WINDOWS: usize = 128;
/// The others are summed by name, or else by where they were made, and by kind. Past so many
/// such sums, they are summed by kind alone.
const NAMES: usize = 128;
/// So many locks of one record are told apart: those that were waited for longest.
const LOCKS: usize = 128;

#[derive(Clone, Default)]
pub(super) struct Sums {
    /// By time, and then by id.
    windows: BTreeMap<(u64, Option<u64>), Window>,
    others: BTreeMap<(String, Vec<Frame>, String), Window>,
    traffic: BTreeMap<usize, Vec<Traffic>>,
}

impl Sums {
    pub fn add(&mut self, (mut window, traffic): (Window, Vec<(usize, Traffic)>)) {
        for (target, traffic) in traffic {
            traffic.add_to(self.traffic.entry(target).or_default());
        }
        bound_locks(&mut window);
        let displaced = self.windows.insert((window.time(), window.id), window);
        let lightest = (self.windows.len() > WINDOWS).then(|| self.windows.pop_first()).flatten();
        let Some(light) = displaced.or(lightest.map(|(_, window)| window)) else { return };
        let made_at = if light.name.is_empty() { light.made_at.clone() } else { Vec::new() };
        let mut key = (light.name.clone(), made_at, light.kind.clone());
        if self.others.len() >= NAMES && !self.others.contains_key(&key) {
            (key.0, key.1) = Default::default();
        }
        let empty = |(name, made_at, kind): &(String, Vec<Frame>, String)| Window {
            name: name.clone(),
            made_at: made_at.clone(),
            kind: kind.clone(),
            ..Window::default()
        };
        let sum = self.others.entry(key).or_insert_with_key(empty);
        sum.windows += 1;
        sum.add(&light);
        bound_locks(sum);
    }

    /// The most telling come first, in case the file is cut.
    pub fn into_records(self) -> impl Iterator<Item = Record<&'static str>> {
        let by_target = |(rank, all): (usize, Vec<_>)| all.into_iter().map(move |one| (rank, one));
        let traffic = Record::Traffic(self.traffic.into_iter().flat_map(by_target).collect());
        let windows = self.windows.into_values().rev().chain(self.others.into_values());
        [traffic].into_iter().chain(windows.map(Record::Window))
    }
}

fn bound_locks(window: &mut Window) {
    if window.locks.len() > LOCKS {
        window.locks.sort_by_key(|(owner, tally)| (owner.is_none(), Reverse(tally.time)));
        let mut rest = Tally::default();
        window.locks.drain(LOCKS - 1..).for_each(|(_, tally)| rest.add(tally));
        window.locks.push((None, rest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_windows_is_summed_without_loss() {
        let mut sums = Sums::default();
        for id in 0..2000 {
            let mut window =
                Window { id: Some(id), name: id.to_string(), windows: 1, ..Window::default() };
            window.calls.insert("put".into(), Tally::once(id));
            window.locks.push((Some(id as usize), Tally::once(1)));
            sums.add((window, Vec::new()));
        }
        let windows = Vec::from_iter(sums.into_records().filter_map(|record| match record {
            Record::Window(window) => Some(window),
            _ => None,
        }));
        assert_eq!((windows.len(), windows[0].id), (WINDOWS + NAMES + 1, Some(1999)));
        assert!(windows.iter().all(|window| window.locks.len() <= LOCKS));
        let sum = |of: fn(&Window) -> u64| windows.iter().map(of).sum::<u64>();
        assert_eq!(sum(|window| window.windows), 2000);
        assert_eq!(sum(Window::time), 1999 * 1000);
        assert_eq!(sum(|window| window.locks.iter().map(|(_, tally)| tally.time).sum()), 2000);
    }
}
