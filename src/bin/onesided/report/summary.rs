//! The figures of all ranks together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use onesided::raw::profile::{Header, Record, Tally, Traffic, Window};

use super::load::Job;
use super::words::{self, counted, sum};

/// What a call's time is spent on.
#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    Issuing,
    Completing,
    Meeting,
}

impl Activity {
    pub const ALL: [Self; 3] = [Self::Issuing, Self::Completing, Self::Meeting];

    pub fn of(call: &str) -> Self {
        let begins = |starts: &[&str]| starts.iter().any(|start| call.starts_with(start));
        match call {
            "put" | "get" | "accumulate" | "get_accumulate" | "compare_and_swap" => Self::Issuing,
            _ if begins(&["flush", "lock", "unlock", "wait_", "complete"]) => Self::Completing,
            _ => Self::Meeting,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Issuing => "operations",
            Self::Completing => "locks, flushes and other waits",
            Self::Meeting => "fences and collectives",
        }
    }
}

/// One rank's time.
#[derive(Default)]
pub struct RankTime {
    pub run: u64,
    /// By [`Activity`], for all its threads.
    pub calls: [u64; 3],
}

pub struct Summary {
    pub job: Job,
    /// Of the ranks that wrote figures.
    pub times: BTreeMap<usize, RankTime>,
    /// Each with its label, from the one with the most time down. Those of one name are summed.
    pub windows: Vec<(String, Window)>,
    /// By a window's id.
    pub labels: BTreeMap<u64, String>,
    /// Those on no window.
    pub calls: BTreeMap<String, Tally>,
    /// By origin and target.
    pub pairs: BTreeMap<(usize, usize), Vec<Traffic>>,
    /// By the rank that waited and the one that it waited for.
    pub waits: BTreeMap<(usize, usize), Tally>,
    /// No call that took this long is missing from a timeline.
    pub shortest_event: u64,
}

impl Summary {
    pub fn of(mut job: Job) -> Self {
        let mut times = BTreeMap::<_, RankTime>::new();
        let mut pairs = BTreeMap::<_, Vec<_>>::new();
        let (mut calls, mut waits) = (BTreeMap::<_, Tally>::new(), BTreeMap::<_, Tally>::new());
        let (mut windows, mut shortest) = (Windows::default(), 0);
        for (&rank, file) in &mut job.files {
            for record in file.records.drain(..) {
                let mine = times.entry(rank).or_default();
                match record {
                    Record::Run { time, shortest_event } => {
                        (mine.run, shortest) = (time, shortest_event.max(shortest))
                    }
                    Record::Calls(theirs) => {
                        mine.count(&theirs);
                        theirs
                            .into_iter()
                            .for_each(|(call, tally)| calls.entry(call).or_default().add(tally));
                    }
                    Record::Window(window) => {
                        mine.count(&window.calls);
                        windows.add(window);
                    }
                    Record::Traffic(all) => {
                        for (target, traffic) in all {
                            traffic.add_to(pairs.entry((rank, target)).or_default());
                        }
                    }
                    Record::Waits(all) => {
                        for (other, tally) in all {
                            waits.entry((rank, other)).or_default().add(tally);
                        }
                    }
                    Record::Events(_) | Record::End => {}
                }
            }
        }
        let (windows, labels) = windows.finish();
        Self { job, times, windows, labels, calls, pairs, waits, shortest_event: shortest }
    }

    /// That of the first rank that has a file.
    pub fn header(&self) -> &Header {
        &self.job.files.values().next().expect("a job has a file").header
    }

    pub fn setting(&self, name: &str) -> &str {
        self.header().settings.get(name).map_or("", String::as_str)
    }

    pub fn hosts(&self) -> usize {
        BTreeSet::from_iter(self.job.files.values().map(|file| &file.header.host)).len()
    }

    /// What part `time` is of that of all ranks.
    pub fn share(&self, time: u64) -> f64 {
        time as f64 / sum(self.times.values().map(|rank| rank.run)).max(1) as f64
    }

    pub fn time_in(&self, activity: Activity) -> u64 {
        sum(self.times.values().map(|rank| rank.calls[activity as usize]))
    }

    pub fn title(&self) -> String {
        let ranks = counted(self.job.size as u64, "rank");
        format!("{}: {ranks} on {}", self.header().program, counted(self.hosts() as u64, "host"))
    }

    /// Each with what it is.
    pub fn headline_figures(&self) -> [(String, &'static str); 4] {
        let longest = self.times.values().map(|rank| rank.run).max().unwrap_or(0);
        let in_calls = self.share(sum(Activity::ALL.map(|activity| self.time_in(activity))));
        let (operations, bytes) = volume(self.pairs.values().flatten());
        [
            (words::time(longest), "from start-up to finalize"),
            (words::percent(in_calls), "of the ranks' time in onesided"),
            (words::count(operations), "operations"),
            (words::bytes(bytes), "moved"),
        ]
    }
}

/// Operations and bytes.
pub fn volume<'a>(traffic: impl IntoIterator<Item = &'a Traffic>) -> (u64, u64) {
    traffic.into_iter().fold((0, 0), |(operations, bytes), each| {
        (sum([operations, each.operations]), sum([bytes, each.bytes]))
    })
}

impl RankTime {
    fn count(&mut self, calls: &BTreeMap<String, Tally>) {
        for (call, tally) in calls {
            let time = &mut self.calls[Activity::of(call) as usize];
            *time = time.saturating_add(tally.time);
        }
    }
}

/// What ranks recorded under an id, or else under a name and a kind.
#[derive(Default)]
struct Windows(BTreeMap<Result<u64, (String, String)>, Window>);

impl Windows {
    fn add(&mut self, window: Window) {
        let key = window.id.ok_or_else(|| (window.name.clone(), window.kind.clone()));
        let all = self.0.entry(key).or_default();
        // A name is one rank's own, and so is the kind of its memory.
        if all.name.is_empty() {
            all.name.clone_from(&window.name);
        }
        if all.kind.is_empty() || window.kind == "exposed" {
            all.kind.clone_from(&window.kind);
        }
        all.windows = all.windows.max(window.windows);
        all.add(&window);
    }

    fn finish(self) -> (Vec<(String, Window)>, BTreeMap<u64, String>) {
        let (mut by_label, mut labels) = (BTreeMap::<_, Window>::new(), BTreeMap::new());
        for (key, window) in self.0 {
            let label = match key {
                _ if !window.name.is_empty() => format!("\"{}\"", window.name),
                Ok(id) if id >> 32 == 0 => format!("window {id}"),
                Ok(id) => format!("window {} of rank {}", id as u32, id >> 32),
                Err(_) => "lesser windows".into(),
            };
            labels.extend(key.ok().map(|id| (id, label.clone())));
            let all = by_label.entry((label, window.kind.clone())).or_default();
            (all.kind, all.windows) = (window.kind.clone(), sum([all.windows, window.windows]));
            all.add(&window);
        }
        let mut windows =
            Vec::from_iter(by_label.into_iter().map(|((label, _), all)| (label, all)));
        windows.sort_by_key(|(_, window)| Reverse(window.time()));
        (windows, labels)
    }
}
