//! Sums the ranks' records of windows: by name, or else by where they were made.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use onesided::raw::profile::{Tally, Window};

use super::rank_file::RankFile;
use super::words::sum;

/// A runtime of the job, and a window's id there.
pub type Id = (usize, u64);

#[derive(Default)]
pub struct Windows {
    /// What any rank knows of each window that has a record of its own.
    identities: BTreeMap<Id, Identity>,
    /// In the order of their ranks.
    records: Vec<(usize, Result<Id, Identity>, Window)>,
}

#[derive(Clone, Default)]
struct Identity {
    name: String,
    place: Option<Rc<str>>,
    /// How the watchdog and errors would call it.
    number: Option<String>,
    kind: String,
}

#[derive(Default)]
struct Sum {
    figures: Window,
    locks: BTreeMap<Option<usize>, Tally>,
    /// How many windows each rank has here.
    by_rank: HashMap<usize, u64>,
    ids: Vec<Id>,
}

impl Windows {
    pub fn add(&mut self, file: &RankFile, window: Window, place: Option<Rc<str>>) {
        let number = window.id.map(|id| match file.in_job((id >> 32) as usize) {
            Some(0) | None => format!("window {}", id as u32),
            Some(first) => format!("window {} of rank {first}", id as u32),
        });
        let mine = Identity { name: window.name.clone(), place, number, kind: window.kind.clone() };
        let Some(id) = window.id.map(|id| (file.runtime, id)) else {
            return self.records.push((file.rank(), Err(mine), window));
        };
        // A name is one rank's own, and so is the kind of its memory.
        let known = self.identities.entry(id).or_insert_with(|| mine.clone());
        if known.name.is_empty() {
            known.name = mine.name;
        }
        if mine.kind == "exposed" {
            known.kind = mine.kind;
        }
        known.place = known.place.take().or(mine.place);
        self.records.push((file.rank(), Ok(id), window));
    }

    /// The sums with their labels, from the one with the most time down, and each id's label.
    pub fn finish(self) -> (Vec<(String, Window)>, HashMap<Id, String>) {
        let mut sums = BTreeMap::<_, Sum>::new();
        for (id, identity) in &self.identities {
            sums.entry(identity.key()).or_default().ids.push(*id);
        }
        for (rank, whose, mut window) in self.records {
            let key = whose.map_or_else(|own| own.key(), |id| self.identities[&id].key());
            let all = sums.entry(key).or_default();
            for (owner, tally) in window.locks.drain(..) {
                all.locks.entry(owner).or_default().add(tally);
            }
            let windows = all.by_rank.entry(rank).or_default();
            *windows = sum([*windows, window.windows]);
            all.figures.add(&window);
        }
        let (mut windows, mut labels) = (Vec::new(), HashMap::new());
        for ((mut label, kind), Sum { figures, locks, by_rank, ids }) in sums {
            let count = by_rank.into_values().fold(ids.len() as u64, u64::max);
            if let (1, [id]) = (count, &ids[..]) {
                label = self.identities[id].label_alone().unwrap_or(label);
            }
            labels.extend(ids.into_iter().map(|id| (id, label.clone())));
            let locks = locks.into_iter().collect();
            windows.push((label, Window { kind, windows: count, locks, ..figures }));
        }
        windows.sort_by_cached_key(|(_, window)| Reverse(window.time()));
        (windows, labels)
    }
}

impl Identity {
    /// The label and the kind, by which windows are summed.
    fn key(&self) -> (String, String) {
        let label = match (&self.place, &self.number) {
            _ if !self.name.is_empty() => format!("\"{}\"", self.name),
            (Some(place), _) => format!("windows made at {place}"),
            (None, Some(number)) => number.clone(),
            (None, None) => "lesser windows".into(),
        };
        (label, self.kind.clone())
    }

    /// For the only window that was made at its place, if it has no name.
    fn label_alone(&self) -> Option<String> {
        let (number, place) = self.number.as_ref().zip(self.place.as_ref())?;
        self.name.is_empty().then(|| format!("{number} made at {place}"))
    }
}
