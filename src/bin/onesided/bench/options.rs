//! The flags of `onesided bench`, and the cases that they ask for.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::ValueEnum;
use onesided::{Config, WaitMode};

use super::case::{Case, Mode, Operation, Pattern, WORD};

const DEFAULT_SIZES: &str = "8..1MiB";

#[derive(Clone, Copy, ValueEnum)]
pub enum WindowKind {
    /// Memory that the runtime allocates
    Allocate,
    /// The same, with the ranks' segments side by side
    Shared,
    /// The program's own memory
    Create,
    /// The program's own memory, attached afterwards
    Dynamic,
}

#[derive(clap::Args)]
#[command(after_help = "A SWEEP is a number, a range that doubles (8..64k), or a list of both \
                        (8,24,1k..1MiB).\nEvery combination of the listed values is measured.")]
pub struct Options {
    /// What to time
    #[arg(value_delimiter = ',', default_value = "put")]
    operations: Vec<Operation>,
    /// Bytes per block, a multiple of 8; an atomic always moves 8 [default: 8..1MiB]
    #[arg(long, value_name = "SWEEP", value_parser = sweep)]
    size: Option<Sweep>,
    /// Blocks per iteration, which ends with one flush
    #[arg(long, value_name = "SWEEP", value_parser = sweep, default_value = "1")]
    batch_size: Sweep,
    /// How the blocks are issued; atomics are always single
    #[arg(long, value_delimiter = ',', default_value = "single")]
    mode: Vec<Mode>,
    /// Where the blocks lie in the target
    #[arg(long, value_delimiter = ',', default_value = "contiguous")]
    pattern: Vec<Pattern>,
    /// Post a batch this many blocks at a time
    #[arg(long, value_name = "N", value_parser = positive)]
    pub(super) post_batch_size: Option<NonZeroUsize>,
    /// Timed iterations of each case
    #[arg(long, value_name = "N", value_parser = positive, default_value = "1000")]
    pub(super) iters: NonZeroUsize,
    /// Untimed iterations before them
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub(super) warmup_iters: usize,
    /// The kind of window
    #[arg(long, default_value = "allocate")]
    pub(super) window: WindowKind,
    /// As ONESIDED_ROUTE
    #[arg(long, value_parser = ["auto", "rdma", "framed"])]
    route: Option<String>,
    /// As ONESIDED_COMPLETION
    #[arg(long, value_parser = ["flush", "atomic"])]
    completion: Option<String>,
    /// Spin in every wait, as ONESIDED_WAIT=spin
    #[arg(long)]
    busy_wait: bool,
    /// Print JSON, not a table
    #[arg(long)]
    pub(super) json: bool,
    /// Draw the sweep into an SVG file
    #[arg(long, value_name = "FILE")]
    pub(super) plot: Option<PathBuf>,
    /// Damage this word of the data before it is checked, to test the check
    #[arg(long, hide = true)]
    pub(super) corrupt_word: Option<usize>,
}

impl Options {
    pub(super) fn config(&self) -> onesided::Result<Config> {
        let mut config = Config::new();
        for (name, value) in [("route", &self.route), ("completion", &self.completion)] {
            value.iter().try_for_each(|value| config.set(name, value))?;
        }
        Ok(if self.busy_wait { config.wait(WaitMode::Spin) } else { config })
    }

    /// Every case to measure, or why the flags do not go together.
    pub fn cases(&self) -> Result<Vec<Case>, String> {
        let Sweep(sizes) = self.size.clone().map_or_else(|| sweep(DEFAULT_SIZES), Ok)?;
        if let Some(size) = sizes.iter().find(|size| !size.is_multiple_of(WORD)) {
            return Err(format!("--size {size} is not a multiple of {WORD} bytes"));
        }
        if self.operations.iter().all(|operation| operation.is_atomic()) {
            if self.size.is_some() && sizes != [WORD] {
                return Err(format!("an atomic moves {WORD} bytes; leave out --size"));
            } else if self.mode != [Mode::Single] {
                return Err("atomics are issued one at a time; leave out --mode".into());
            }
        }
        if self.post_batch_size.is_some() && !self.mode.contains(&Mode::Batched) {
            return Err("--post-batch-size needs --mode batched".into());
        }

        let mut cases = Vec::new();
        for &operation in &self.operations {
            let (modes, sizes): (&[_], &[_]) = if operation.is_atomic() {
                (&[Mode::Single], &[WORD])
            } else {
                (&self.mode, &sizes)
            };
            for (mode, pattern) in pairs(modes, &self.pattern) {
                for (batch_size, size) in pairs(&self.batch_size.0, sizes) {
                    // Leaves room for the gaps of a strided pattern.
                    if size.checked_mul(batch_size).is_none_or(|bytes| bytes > usize::MAX / 8) {
                        return Err(format!("{batch_size} blocks of {size} bytes overflow"));
                    }
                    cases.push(Case { operation, mode, pattern, size, batch_size });
                }
            }
        }
        let sizes_of = |case: &Case| (case.size, case.batch_size);
        if self.plot.is_some() && cases.iter().all(|case| sizes_of(case) == sizes_of(&cases[0])) {
            return Err("--plot needs a sweep: several values of --size or --batch-size".into());
        }
        Ok(cases)
    }
}

fn pairs<A: Copy, B: Copy>(outer: &[A], inner: &[B]) -> impl Iterator<Item = (A, B)> {
    outer.iter().flat_map(move |&a| inner.iter().map(move |&b| (a, b)))
}

/// Positive numbers in ascending order.
#[derive(Clone, Debug, PartialEq)]
struct Sweep(Vec<usize>);

fn sweep(text: &str) -> Result<Sweep, String> {
    let mut values = Vec::new();
    for item in text.split(',') {
        let (first, last) = item.split_once("..").unwrap_or((item, item));
        let (first, last) = (positive(first)?.get(), positive(last)?.get());
        if first > last {
            return Err(format!("the range {item} runs backwards"));
        }
        let doublings = std::iter::successors(Some(first), |value| value.checked_mul(2));
        values.extend(doublings.take_while(|&value| value < last).chain([last]));
    }
    values.sort_unstable();
    values.dedup();
    Ok(Sweep(values))
}

fn positive(text: &str) -> Result<NonZeroUsize, String> {
    let number = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
    number
        .and_then(|number| NonZeroUsize::new(number.try_into().ok()?))
        .ok_or_else(|| format!("{text:?} is not a positive number like 512, 64k or 4MiB"))
}

#[test]
fn a_sweep_doubles_up_to_its_end_and_sorts() {
    assert_eq!(sweep("1k,24..100, 8,48"), Ok(Sweep(vec![8, 24, 48, 96, 100, 1024])));
    assert_eq!(sweep("2MiB..4m"), Ok(Sweep(vec![2 << 20, 4 << 20])));
}
