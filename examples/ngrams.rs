//! Counts every run of 8 bytes in a file, and prints the ten commonest: `mpirun -n 4 ngrams FILE`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use onesided::{Map, Op, World};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let outcome = match &Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from))[..] {
        [path] => onesided::run(|world| ngrams(world, path)),
        _ => Err("give one FILE".into()),
    };
    ExitCode::from(outcome.inspect_err(|error| eprintln!("ngrams: {error}")).is_err() as u8)
}

fn ngrams(world: &World, path: &Path) -> Result<()> {
    let mut counts = world.map::<u64, u64>()?;
    count_share(world, path, &mut counts).map_err(|e| format!("{}: {e}", path.display()))?;
    counts.sync()?;

    let mine = top_ten(counts.local().map(|(run, count)| [run, count]));
    if let Some(all) = world.gatherv(&mine, 0)? {
        writeln!(io::stdout(), "{} distinct", counts.len())?;
        for [run, count] in top_ten(all.into_iter().flatten()) {
            writeln!(io::stdout(), "{run:016x} {count}")?;
        }
    }
    Ok(counts.free()?)
}

/// Counts the runs that start in this rank's share. Rank 0 takes the last share and reads on to the
/// end, so that a pipe, which does not know its length, is counted too.
fn count_share(world: &World, path: &Path, counts: &mut Map<u64, u64>) -> Result<()> {
    let (rank, size) = (world.rank() as u64, world.size() as u64);
    let share = world.allreduce(fs::metadata(path)?.len(), Op::Min)? / size;
    if rank > 0 && share == 0 {
        return Ok(());
    }
    let mut file = File::open(path)?;
    if share > 0 {
        file.seek(SeekFrom::Start(share * (size - 1 - rank)))?;
    }
    let (mut file, mut text) = (file.take(if rank == 0 { u64::MAX } else { share + 7 }), vec![]);
    while file.by_ref().take(1 << 18).read_to_end(&mut text)? > 0 {
        let runs = text.windows(8).flat_map(<[u8; 8]>::try_from).map(u64::from_be_bytes);
        let runs = Vec::from_iter(runs);
        counts.update(&runs, &vec![1; runs.len()], Op::Sum)?;
        text.drain(..runs.len());
    }
    Ok(())
}

/// A run is a big-endian number, so ties come in the order of their bytes.
fn top_ten(counts: impl Iterator<Item = [u64; 2]>) -> Vec<[u64; 2]> {
    let mut best = BinaryHeap::new();
    for [run, count] in counts {
        best.push((Reverse(count), run));
        if best.len() > 10 {
            best.pop();
        }
    }
    best.into_sorted_vec().into_iter().map(|(Reverse(count), run)| [run, count]).collect()
}
