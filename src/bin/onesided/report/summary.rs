//! The figures of all ranks together.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use onesided::raw::profile::{Event, Header, Record, Site, Tally, Traffic, Window};

use super::load::Job;
use super::places::Places;
use super::rank_file::{RankFile, State};
use super::windows::{Id, Windows};
use super::words::{self, counted, sum};

/// What the profile adds to a call, besides two looks at the clock.
const BOOKKEEPING: u64 = 25;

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
    /// From the start of its first runtime to the end of its last.
    pub run: u64,
    /// By [`Activity`], for all its threads.
    pub calls: [u64; 3],
    /// The part of that which went into start-up.
    pub start_up: u64,
    /// Its calls, but for flushes, most of which are not timed.
    timed_calls: u64,
    /// What a look at the clock takes, and what all looks at the stack took.
    clock: u64,
    stacks: u64,
}

#[derive(Default)]
pub struct Summary {
    pub job: Job,
    /// Of the ranks that wrote figures.
    pub times: BTreeMap<usize, RankTime>,
    /// The sum of their runs.
    pub all_time: u64,
    /// Each with its label, from the one with the most time down.
    pub windows: Vec<(String, Window)>,
    labels: HashMap<Id, String>,
    /// Those on no window.
    pub calls: BTreeMap<String, Tally>,
    /// By call, what it usually takes the rank that waits least in it. Older profiles do not say.
    pub usual: BTreeMap<String, u64>,
    /// The time by call and place.
    pub sites: BTreeMap<(String, Option<Rc<str>>), u64>,
    /// The calls that had not returned when the figures were saved, each with its rank and runtime.
    pub unfinished: Vec<(usize, usize, Event)>,
    /// By origin and target.
    pub pairs: BTreeMap<(usize, usize), Vec<Traffic>>,
    /// By the rank that waited and the one that it waited for.
    pub waits: BTreeMap<(usize, usize), Tally>,
    /// No call that took this long is missing from a timeline.
    pub shortest_event: u64,
}

impl Summary {
    pub fn of(mut job: Job) -> Self {
        let mut files = std::mem::take(&mut job.files);
        let mut summary = Self { job, ..Self::default() };
        let mut places = Places::new(first_start(&files));
        let mut windows = Windows::default();
        for of_a_rank in files.chunk_by_mut(|one, next| one.rank() == next.rank()) {
            let start = first_start(of_a_rank);
            for file in of_a_rank {
                summary.add(file, file.header.start - start, &mut places, &mut windows);
            }
        }
        (summary.windows, summary.labels) = windows.finish();
        summary.all_time = sum(summary.times.values().map(|rank| rank.run));
        summary.job.gaps.extend(places.gap());
        summary.job.files = files;
        summary
    }

    /// Takes the records of a file, whose runtime started so much later than the rank's first.
    fn add(&mut self, file: &mut RankFile, late: u64, places: &mut Places, windows: &mut Windows) {
        let (rank, mut binaries) = (file.rank(), Vec::new());
        for record in std::mem::take(&mut file.records) {
            let mine = self.times.entry(rank).or_default();
            match record {
                Record::Run { time, shortest_event } => {
                    mine.run = mine.run.max(sum([late, time]));
                    self.shortest_event = self.shortest_event.max(shortest_event);
                }
                Record::Overhead { clock, stacks } => {
                    (mine.clock, mine.stacks) = (clock, sum([mine.stacks, stacks]))
                }
                Record::Calls(calls) => {
                    mine.count(&calls);
                    for (call, tally) in calls {
                        self.calls.entry(call).or_default().add(tally);
                    }
                }
                // A runtime of one rank meets nobody, so its times say nothing of the others'.
                Record::Usual(_) if file.header.ranks == 1 && self.job.size > 1 => {}
                Record::Usual(times) => {
                    for (call, time) in times {
                        let least = self.usual.entry(call).or_insert(time);
                        *least = time.min(*least);
                    }
                }
                Record::Binaries(all) => binaries = places.number(all),
                Record::Window(window) => {
                    mine.count(&window.calls);
                    let place =
                        window.name.is_empty().then(|| places.of(&window.made_at, &binaries));
                    windows.add(file, window, place.flatten().map(|place| place.brief));
                }
                Record::Sites(sites) => {
                    for Site { call, time, stack } in sites {
                        let all = self
                            .sites
                            .entry((call, places.of(&stack, &binaries).map(|place| place.full)))
                            .or_default();
                        *all = sum([*all, time]);
                    }
                }
                Record::Traffic(all) => {
                    for (target, traffic) in all {
                        traffic.add_to(self.pairs.entry((rank, target)).or_default());
                    }
                }
                Record::Waits(all) => {
                    for (other, tally) in all {
                        self.waits.entry((rank, other)).or_default().add(tally);
                    }
                }
                Record::Unfinished(calls) => {
                    self.unfinished.extend(calls.into_iter().map(|call| (rank, file.runtime, call)))
                }
                Record::Events(_) | Record::End => {}
            }
        }
    }

    /// That of the first rank that has a file.
    pub fn header(&self) -> &Header {
        &self.job.files[0].header
    }

    pub fn setting(&self, name: &str) -> &str {
        self.header().settings.get(name).map_or("", String::as_str)
    }

    /// That of a window, by its runtime and its id there.
    pub fn label(&self, runtime: usize, id: u64) -> String {
        self.labels.get(&(runtime, id)).cloned().unwrap_or_else(|| format!("window {}", id as u32))
    }

    /// What part `time` is of that of all ranks.
    pub fn share(&self, time: u64) -> f64 {
        time as f64 / self.all_time.max(1) as f64
    }

    /// What the profile has added to the rank that it has slowed most, and that rank's run.
    pub fn overhead(&self) -> (u64, u64) {
        let of = |rank: &RankTime| (rank.overhead().min(rank.run), rank.run);
        self.times.values().map(of).max().unwrap_or_default()
    }

    /// A sentence on the overhead, if it colours the figures.
    pub fn caveat(&self) -> Option<String> {
        let (overhead, run) = self.overhead();
        let time = words::time(overhead);
        (overhead > run / 10).then(|| {
            format!("The profile itself added about {time} to the run. The advice allows for that.")
        })
    }

    /// What a look at the clock takes.
    pub fn clock(&self) -> u64 {
        self.times.values().map(|rank| rank.clock).max().unwrap_or(0)
    }

    pub fn time_in(&self, activity: Activity) -> u64 {
        sum(self.times.values().map(|rank| rank.calls[activity as usize]))
    }

    pub fn title(&self) -> String {
        let hosts = BTreeSet::from_iter(self.job.files.iter().map(|file| &file.header.host));
        let ranks = counted(self.job.size as u64, "rank");
        format!("{}: {ranks} on {}", self.header().program, counted(hosts.len() as u64, "host"))
    }

    /// Each with what it is.
    pub fn headline_figures(&self) -> [(String, &'static str); 4] {
        let longest = self.times.values().map(|rank| rank.run).max().unwrap_or(0);
        let in_calls = self.share(sum(Activity::ALL.map(|activity| self.time_in(activity))));
        let (operations, bytes) = volume(self.pairs.values().flatten());
        let span = match self.job.files.iter().any(|file| file.state == State::Unfinished) {
            true => "from start-up to the last figures",
            false => "from start-up to finalize",
        };
        [
            (words::time(longest), span),
            (words::percent(in_calls), "of the ranks' time in onesided"),
            (words::count(operations), if operations == 1 { "operation" } else { "operations" }),
            (words::bytes(bytes), "moved"),
        ]
    }
}

pub fn first_start(files: &[RankFile]) -> u64 {
    files.iter().map(|file| file.header.start).min().unwrap_or(0)
}

/// Operations and bytes.
pub fn volume<'a>(traffic: impl IntoIterator<Item = &'a Traffic>) -> (u64, u64) {
    traffic.into_iter().fold((0, 0), |(operations, bytes), each| {
        (sum([operations, each.operations]), sum([bytes, each.bytes]))
    })
}

impl RankTime {
    /// Roughly how much the profile has added to the run.
    pub fn overhead(&self) -> u64 {
        let each = sum([self.clock, self.clock, BOOKKEEPING]);
        sum([self.timed_calls.saturating_mul(each), self.stacks])
    }

    fn count(&mut self, calls: &BTreeMap<String, Tally>) {
        for (call, tally) in calls {
            let time = &mut self.calls[Activity::of(call) as usize];
            *time = time.saturating_add(tally.time);
            if !call.starts_with("flush") {
                self.timed_calls = sum([self.timed_calls, tally.count]);
            }
        }
        self.start_up = sum([self.start_up, calls.get("start-up").map_or(0, |tally| tally.time)]);
    }
}
