//! A profile as it is stored: one file for each rank, with one JSON value on each line.
//!
//! The first line is a [`Header`], written at start-up. Each later one is a [`Record`], so what
//! precedes a cut can still be read. Ranks are numbered as in the job, and times are nanoseconds.
//!
//! While the job runs, each rank replaces its file every few seconds. Those files end with
//! [`Record::Unfinished`], and the last one with [`Record::End`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a header's `format` says.
pub const FORMAT: &str = "onesided-profile";
/// It changes only if an earlier reader would misread a file. Readers skip what they do not know.
pub const VERSION: u32 = 1;
/// The extension of a file that is still being written.
pub const DRAFT: &str = "part";

/// Which rank of which job a file is from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// [`FORMAT`].
    pub format: String,
    /// [`VERSION`].
    pub version: u32,
    /// The release that wrote it.
    pub onesided: String,
    /// The same in all files of one job.
    pub job: String,
    /// The writer.
    pub rank: usize,
    /// The size of the job.
    pub ranks: usize,
    /// The name of the writer's host.
    pub host: String,
    /// The name of its program.
    pub program: String,
    /// When it started, since 1970. The times of events count from this.
    pub start: u64,
    /// The values of all settings, by variable.
    pub settings: BTreeMap<String, String>,
    /// Known for a rank that a launcher started.
    #[serde(default)]
    pub process: Option<Process>,
    /// Whether it ran under `onesided run --share-heap`.
    #[serde(default)]
    pub shares_heap: bool,
}

/// A process, which has a file for each runtime that it takes part in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    /// No other process on its host has had the same.
    pub id: String,
    /// The number that the launcher gave it.
    pub rank: usize,
}

/// A line after the first. `Name` is the text that names an event's call.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record<Name = String> {
    /// How long the rank ran, and how long a call had to be to stay on its timeline.
    Run {
        /// From start-up to the writing of the file.
        time: u64,
        /// 0 if the timeline has every call.
        shortest_event: u64,
    },
    /// What observing has cost.
    Overhead {
        /// One look at the clock. A timed call takes two, and its time includes one.
        clock: u64,
        /// All looks at the stack, which no call's time includes.
        stacks: u64,
    },
    /// The calls that are on no window, by name.
    Calls(BTreeMap<String, Tally>),
    /// One window, or several that were summed.
    Window(Window),
    /// What the rank sent to others or fetched from them, by target.
    Traffic(Vec<(usize, Traffic)>),
    /// The time for which it waited, by the rank that had to act next.
    Waits(Vec<(usize, Tally)>),
    /// By name, the time within which a quarter of the calls ended. Operations are left out.
    Usual(BTreeMap<String, u64>),
    /// The binaries that frames refer to.
    Binaries(Vec<Binary>),
    /// The time in calls, by where they were made.
    Sites(Vec<Site>),
    /// A stretch of the timeline.
    Events(Vec<Event<Name>>),
    /// The rank was still running, and was in these calls. The tallies include their time so far.
    Unfinished(Vec<Event<Name>>),
    /// Nothing is missing.
    End,
}

/// A program or a library that was loaded.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binary {
    /// From the root.
    pub path: String,
    /// Empty if the linker gave it none.
    pub build_id: Vec<u8>,
}

/// A place in the list of binaries, and a return address as that binary's symbols give it.
pub type Frame = (usize, u64);

/// The calls of one kind that had one stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// Their name.
    pub call: String,
    /// In all. Short calls are sampled.
    pub time: u64,
    /// It begins in onesided, and may stop short of `main`. Empty for a sum of lesser sites.
    pub stack: Vec<Frame>,
}

/// How often something happened, and how long that took.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// How often.
    pub count: u64,
    /// In all.
    pub time: u64,
    /// The longest of them.
    pub longest: u64,
}

/// Operations that took one route, for one reason.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// That of puts and gets.
    pub route: String,
    /// Why.
    pub reason: String,
    /// Whether memory from the runtime would have been mapped instead.
    pub mappable: bool,
    /// How many.
    pub operations: u64,
    /// The bytes of target memory that they covered.
    pub bytes: u64,
}

/// One rank's use of a window.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Window {
    /// The same on all its ranks. The lower 32 bits are its number. `None` for a sum of several.
    pub id: Option<u64>,
    /// Empty if it has none.
    pub name: String,
    /// `allocated`, `shared`, `exposed` or `dynamic`.
    pub kind: String,
    /// The stack at its creation, if that is known.
    #[serde(default)]
    pub made_at: Vec<Frame>,
    /// How many windows are summed here.
    pub windows: u64,
    /// By name.
    pub calls: BTreeMap<String, Tally>,
    /// By call, how many operations had up to 1, 2, 4, 8 bytes and so on.
    pub sizes: BTreeMap<String, Vec<u64>>,
    /// For all targets together.
    pub traffic: Vec<Traffic>,
    /// The waits for locks that this rank saw, whichever rank waited, by the lock's owner. `None`
    /// stands for those that were waited for least.
    pub locks: Vec<(Option<usize>, Tally)>,
}

/// One call on the timeline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event<Name = String> {
    /// Its name.
    pub call: Name,
    /// Since the header's `start`.
    pub start: u64,
    /// How long it took.
    pub time: u64,
    /// Counts the rank's threads from 0.
    pub thread: u32,
    /// The id of its window.
    pub window: Option<u64>,
    /// Its target.
    pub rank: Option<usize>,
    /// The size of an operation.
    pub bytes: Option<u64>,
}

impl Tally {
    /// One thing that took `time`.
    pub fn once(time: u64) -> Self {
        Self { count: 1, time, longest: time }
    }

    /// Counts `other` in.
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.time = self.time.saturating_add(other.time);
        self.longest = self.longest.max(other.longest);
    }
}

impl Traffic {
    /// Counts this into the entry of `all` with the same route and reason.
    pub fn add_to(&self, all: &mut Vec<Self>) {
        let is_alike = |other: &&mut Self| {
            (&other.route, &other.reason, other.mappable)
                == (&self.route, &self.reason, self.mappable)
        };
        match all.iter_mut().find(is_alike) {
            Some(sum) => {
                sum.operations = sum.operations.saturating_add(self.operations);
                sum.bytes = sum.bytes.saturating_add(self.bytes);
            }
            None => all.push(self.clone()),
        }
    }
}

impl Window {
    /// The time in all its calls.
    pub fn time(&self) -> u64 {
        self.calls.values().fold(0, |time, tally| time.saturating_add(tally.time))
    }

    /// Counts in all that `other` did, but not the windows that it stands for.
    pub fn add(&mut self, other: &Self) {
        for (call, tally) in &other.calls {
            self.calls.entry(call.clone()).or_default().add(*tally);
        }
        for (call, counts) in &other.sizes {
            let sums = self.sizes.entry(call.clone()).or_default();
            sums.resize(sums.len().max(counts.len()), 0);
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum = sum.saturating_add(*count));
        }
        other.traffic.iter().for_each(|traffic| traffic.add_to(&mut self.traffic));
        let mut locks = BTreeMap::<_, Tally>::new();
        for (owner, tally) in self.locks.iter().chain(&other.locks) {
            locks.entry(*owner).or_default().add(*tally);
        }
        self.locks = locks.into_iter().collect();
    }
}
