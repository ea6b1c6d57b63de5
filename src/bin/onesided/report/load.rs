//! Finds the files of one job, and notes what is not there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::Path;
use std::rc::Rc;

use onesided::raw::profile::DRAFT;

use super::rank_file::{RankFile, State};
use super::words::{self, clean};
use crate::Result;

/// Of files that are left out, so many are named.
const FILES_NAMED: usize = 8;

#[derive(Default)]
pub struct Job {
    /// In the order of their ranks, with one for each runtime of a rank. There is at least one.
    pub files: Vec<RankFile>,
    pub size: usize,
    /// Whether every rank has figures, from a file that was read to its end.
    pub is_whole: bool,
    /// Sentences on what is missing or was left out.
    pub gaps: Vec<String>,
}

/// The id and the size of a runtime.
type Key = (String, usize);
type Runtimes = BTreeMap<Key, Vec<RankFile>>;

pub fn job(folder: &Path, wanted: Option<&str>) -> Result<Job> {
    let (mut runtimes, mut left_out) = find(folder)?;
    let describe =
        |((id, size), files): (&Key, &Vec<_>)| format!("{id} ({} of {size} files)", files.len());
    // Where no job is whole, a stray file must not outweigh the rest.
    let candidates = runtimes.iter().filter(|((id, _), _)| wanted.is_none_or(|it| it == id));
    let chosen = candidates.max_by_key(|((_, size), files)| {
        (if files.len() >= *size { usize::MAX } else { files.len() }, files[0].header.start)
    });
    let Some(key) = chosen.map(|(key, _)| key.clone()) else {
        let jobs = words::list(runtimes.iter().map(describe), FILES_NAMED);
        return Err(match wanted {
            Some(id) if !jobs.is_empty() => format!("{folder:?} has no job {id:?}, only {jobs}"),
            _ if left_out.is_empty() => {
                format!("{folder:?} has no profile; run the job with ONESIDED_PROFILE set to it")
            }
            _ => {
                format!("{folder:?} has no profile to read: {}", words::list(left_out, FILES_NAMED))
            }
        }
        .into());
    };

    let (mut files, mut gaps, mut size) = (Vec::new(), Vec::new(), key.1);
    if let Some(several) = runtimes_of_a_job(&runtimes, &key) {
        for (runtime, (key, numbering)) in several.into_iter().enumerate() {
            size = numbering.iter().fold(size, |size, rank| size.max(rank + 1));
            let mut theirs = runtimes.remove(&key).unwrap_or_default();
            for file in &mut theirs {
                (file.runtime, file.numbering) = (runtime, Some(numbering.clone()));
            }
            files.extend(read(theirs, &mut left_out));
        }
        files.sort_by_key(RankFile::rank);
    } else {
        files = read(runtimes.remove(&key).unwrap_or_default(), &mut left_out);
        gaps.extend(missing(&files, size));
    }
    let is_whole = gaps.is_empty() && files.iter().all(|file| file.state >= State::Unfinished);
    gaps.extend(incomplete(&files));
    if !left_out.is_empty() {
        gaps.push(format!("Left out: {}.", words::list(left_out, FILES_NAMED)));
    }
    if !runtimes.is_empty() {
        let others = words::list(runtimes.iter().rev().map(describe), FILES_NAMED);
        gaps.push(format!("Other jobs in the folder are left out; --job picks one: {others}."));
    }
    Ok(Job { files, size, is_whole, gaps })
}

/// The headers in the folder, and words on the files that should have had one.
fn find(folder: &Path) -> Result<(Runtimes, Vec<String>)> {
    let entries =
        fs::read_dir(folder).map_err(|cause| format!("cannot read {folder:?}: {cause}"))?;
    let mut paths = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    paths.sort_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    let (mut runtimes, mut left_out) = (Runtimes::new(), Vec::new());
    let is = |path: &Path, wanted: &str| path.extension().is_some_and(|it| it == wanted);
    for path in paths.iter().filter(|path| !is(path, DRAFT)) {
        match RankFile::open(path) {
            Ok(file) => {
                runtimes.entry((file.header.job.clone(), file.header.ranks)).or_default().push(file)
            }
            Err(why) if is(path, "jsonl") => left_out.push(format!("{} ({why})", name_of(path))),
            Err(_) => {}
        }
    }
    Ok((runtimes, left_out))
}

/// The shim may start a runtime for each of several communicators. These are the ones that hang
/// together with `first` by sharing processes, each with the launcher's number for its ranks.
/// `None` if there are no others, or if those numbers do not tell the processes apart.
fn runtimes_of_a_job(runtimes: &Runtimes, first: &Key) -> Option<BTreeMap<Key, Rc<[usize]>>> {
    fn process(file: &RankFile) -> Option<((&str, &str), usize)> {
        let process = file.header.process.as_ref()?;
        Some(((&file.header.host, &process.id), process.rank))
    }
    let numbering = |key: &Key| {
        let ranks = runtimes[key].iter().map(|file| Some((file.header.rank, process(file)?.1)));
        let ranks = Option::<BTreeMap<_, _>>::from_iter(ranks)?;
        (ranks.len() == key.1).then(|| Rc::from_iter(ranks.into_values()))
    };
    let mut by_process = HashMap::<_, Vec<_>>::new();
    for (key, files) in runtimes {
        for (id, _) in files.iter().filter_map(process) {
            by_process.entry(id).or_default().push(key);
        }
    }
    let (mut found, mut next) = (BTreeMap::from([(first.clone(), numbering(first)?)]), vec![first]);
    let (mut seen, mut numbers) = (BTreeSet::from([first]), HashMap::new());
    while let Some(key) = next.pop() {
        for (id, rank) in runtimes[key].iter().filter_map(process) {
            if *numbers.entry(rank).or_insert(id) != id {
                return None;
            }
            for other in by_process.remove(&id).unwrap_or_default() {
                if let Some(numbering) = seen.insert(other).then(|| numbering(other)).flatten() {
                    found.insert(other.clone(), numbering);
                    next.push(other);
                }
            }
        }
    }
    (found.len() > 1).then_some(found)
}

/// Reads the files of one runtime, and keeps the best for each rank.
fn read(files: Vec<RankFile>, left_out: &mut Vec<String>) -> Vec<RankFile> {
    let mut best = BTreeMap::<_, RankFile>::new();
    for mut file in files {
        let rank = file.rank();
        file.read();
        if let Some(mut other) = best.remove(&rank) {
            if other.state >= file.state {
                std::mem::swap(&mut file, &mut other);
            }
            left_out.push(format!("{} (a second file of rank {rank})", name_of(&other.path)));
        }
        best.insert(rank, file);
    }
    best.into_values().collect()
}

fn missing(files: &[RankFile], size: usize) -> Option<String> {
    let firsts = [0].into_iter().chain(files.iter().map(|file| file.rank() + 1));
    let between = firsts.zip(files.iter().map(RankFile::rank).chain([size]));
    let missing = Vec::from_iter(between.filter(|(a, b)| a < b).map(|(a, b)| (a, b - 1)));
    (!missing.is_empty()).then(|| format!("Missing: there is no file of {}.", words::runs(missing)))
}

fn incomplete(files: &[RankFile]) -> impl Iterator<Item = String> {
    const LOST: &str =
        " ended without finalize, or may still be running. The figures leave out the last seconds";
    let sentences = [
        (State::Unfinished, "Unfinished:", LOST),
        (State::Begun, "No figures:", " died before saving any, or may still be running"),
        (State::CutOff, "Cut off: only the start is there for", ""),
        (State::Damaged, "Damaged: some lines could not be read for", ""),
    ];
    sentences.into_iter().filter_map(|(state, before, after)| {
        let ranks = files.iter().filter(|file| file.state == state).map(RankFile::rank);
        let ranks = BTreeSet::from_iter(ranks);
        (!ranks.is_empty()).then(|| format!("{before} {}{after}.", words::ranks(ranks)))
    })
}

fn name_of(path: &Path) -> String {
    clean(&path.file_name().unwrap_or_default().to_string_lossy())
}
