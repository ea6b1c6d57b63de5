//! Counts every pair of adjacent bytes in a file, and prints the ten most frequent.
//!
//! ```text
//! mpirun -n 4 histogram FILE
//! ```
//!
//! Each rank counts a share of the file and accumulates into a table that is spread over all
//! ranks. Rank 0 then collects the table.

use std::cmp::Reverse;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::process::ExitCode;

use onesided::{Op, Request, World};

const PAIRS: usize = 1 << 16;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [path] = &arguments[..] else {
        eprintln!("usage: histogram FILE");
        return ExitCode::from(2);
    };
    match onesided::run(|world| histogram(world, Path::new(path))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("histogram: {error}");
            ExitCode::FAILURE
        }
    }
}

fn histogram(world: &World, path: &Path) -> Result<(), Box<dyn Error>> {
    let mine = count_share(world, path).map_err(|error| format!("{}: {error}", path.display()))?;

    let owners = 0..world.size();
    let part = |rank| PAIRS * rank / world.size()..PAIRS * (rank + 1) / world.size();
    let mut table = world.allocate::<u64>(part(world.rank()).len())?;
    table.fence(|epoch| {
        owners.clone().try_for_each(|rank| epoch.accumulate(&mine[part(rank)], rank, 0, Op::Sum))
    })?;

    if world.rank() == 0 {
        let parts = table.lock_all(|epoch| {
            let requests = owners.map(|rank| epoch.rget(vec![0; part(rank).len()], rank, 0));
            Request::wait_all(requests.collect::<Result<Vec<_>, _>>()?)
        })?;
        print_top_ten(&parts.concat())?;
    }
    Ok(table.free()?)
}

/// Counts the pairs that start in this rank's share of the file.
fn count_share(world: &World, path: &Path) -> Result<Vec<u64>, Box<dyn Error>> {
    let mut len = [if world.rank() == 0 { fs::metadata(path)?.len() } else { 0 }];
    world.broadcast(&mut len, 0)?;

    // Rank 0 takes the last share and reads on to the end, so that a pipe, or another file that
    // does not know its length, is counted too.
    let (rank, size) = (world.rank() as u64, world.size() as u64);
    let share = len[0] / size;
    let start = share * (size - 1 - rank);
    let end = if rank == 0 { u64::MAX } else { start + share };
    Ok(count_pairs(path, start..end)?)
}

fn count_pairs(path: &Path, starts: Range<u64>) -> io::Result<Vec<u64>> {
    let mut counts = vec![0; PAIRS];
    if starts.is_empty() {
        return Ok(counts);
    }
    let mut file = File::open(path)?;
    if starts.start > 0 {
        file.seek(SeekFrom::Start(starts.start))?;
    }
    // The last pair ends one byte into the next share.
    let mut reader = BufReader::new(file.take((starts.end - starts.start).saturating_add(1)));
    let mut previous = None;
    loop {
        let bytes = reader.fill_buf()?;
        for &byte in bytes {
            if let Some(first) = previous.replace(byte) {
                counts[usize::from(u16::from_be_bytes([first, byte]))] += 1;
            }
        }
        match bytes.len() {
            0 => return Ok(counts),
            len => reader.consume(len),
        }
    }
}

fn print_top_ten(counts: &[u64]) -> io::Result<()> {
    let mut pairs: Vec<usize> = (0..PAIRS).filter(|&pair| counts[pair] > 0).collect();
    pairs.sort_by_key(|&pair| (Reverse(counts[pair]), pair));
    let mut out = io::stdout().lock();
    pairs.iter().take(10).try_for_each(|&pair| writeln!(out, "{pair:04x} {}", counts[pair]))
}
