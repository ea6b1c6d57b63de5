//! Reads what there is of one job's files, and notes what is not there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use onesided::raw::profile::{FORMAT, Header, Record, Tally, VERSION};
use serde_json::{Map, Value};

use super::words::{self, clean};
use crate::Result;

const LONGEST_HEADER: u64 = 1 << 20;
/// A job has no more ranks than this, so a header that says so is damaged.
const MOST_RANKS: usize = u32::MAX as usize;
/// Of files that are left out, so many are named.
const FILES_NAMED: usize = 8;

/// All text in it has been [cleaned](clean), and all ranks in it are the job's.
pub struct Job {
    /// By rank. There is at least one.
    pub files: BTreeMap<usize, RankFile>,
    pub size: usize,
    /// Whether every rank has a file that was read to its end.
    pub is_whole: bool,
    /// Sentences on what is missing or was left out.
    pub gaps: Vec<String>,
}

pub struct RankFile {
    pub path: PathBuf,
    pub header: Header,
    /// All but the timeline.
    pub records: Vec<Record>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum State {
    Begun,
    CutOff,
    Damaged,
    Whole,
}

pub fn job(folder: &Path, wanted: Option<&str>) -> Result<Job> {
    let entries =
        fs::read_dir(folder).map_err(|cause| format!("cannot read {folder:?}: {cause}"))?;
    let mut paths = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    paths.sort();
    let (mut jobs, mut left_out) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for path in paths {
        match open(&path) {
            Ok((header, _)) => {
                jobs.entry((header.job.clone(), header.ranks)).or_default().push((path, header))
            }
            Err(why) if path.extension().is_some_and(|extension| extension == "jsonl") => {
                left_out.push(format!("{} ({why})", name_of(&path)))
            }
            Err(_) => {}
        }
    }
    let describe = |((id, size), files): (&(String, usize), &Vec<_>)| {
        format!("{id} ({} of {size} files)", files.len())
    };
    // Where no job is whole, a stray file must not outweigh the rest.
    let candidates = jobs.iter().filter(|((id, _), _)| wanted.is_none_or(|wanted| wanted == id));
    let chosen = candidates.max_by_key(|((_, size), files)| {
        (if files.len() >= *size { usize::MAX } else { files.len() }, files[0].1.start)
    });
    let Some(key) = chosen.map(|(key, _)| key.clone()) else {
        let jobs = words::list(jobs.iter().map(describe), FILES_NAMED);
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

    let mut files = BTreeMap::<_, RankFile>::new();
    for (path, header) in jobs.remove(&key).unwrap_or_default() {
        let (rank, mut file) = (header.rank, read(path, header));
        if let Some(mut other) = files.remove(&rank) {
            if other.state >= file.state {
                std::mem::swap(&mut file, &mut other);
            }
            left_out.push(format!("{} (a second file of rank {rank})", name_of(&other.path)));
        }
        files.insert(rank, file);
    }
    let mut gaps = gaps(&files, key.1);
    let is_whole = gaps.is_empty();
    if !left_out.is_empty() {
        gaps.push(format!("Left out: {}.", words::list(left_out, FILES_NAMED)));
    }
    if !jobs.is_empty() {
        let others = words::list(jobs.iter().rev().map(describe), FILES_NAMED);
        gaps.push(format!("Other jobs in the folder are left out; --job picks one: {others}."));
    }
    Ok(Job { files, size: key.1, is_whole, gaps })
}

fn gaps(files: &BTreeMap<usize, RankFile>, size: usize) -> Vec<String> {
    let firsts = [0].into_iter().chain(files.keys().map(|rank| rank + 1));
    let between = firsts.zip(files.keys().copied().chain([size]));
    let missing = Vec::from_iter(between.filter(|(a, b)| a < b).map(|(a, b)| (a, b - 1)));
    let mut gaps = Vec::new();
    if !missing.is_empty() {
        gaps.push(format!("Missing: there is no file of {}.", words::runs(missing)));
    }
    for (state, before, after) in [
        (State::Begun, "No figures:", " died, did not call finalize, or may still be running"),
        (State::CutOff, "Cut off: only the start is there for", ""),
        (State::Damaged, "Damaged: some lines could not be read for", ""),
    ] {
        let ranks = files.iter().filter(|(_, file)| file.state == state).map(|(rank, _)| *rank);
        let ranks = Vec::from_iter(ranks);
        if !ranks.is_empty() {
            gaps.push(format!("{before} {}{after}.", words::ranks(ranks)));
        }
    }
    gaps
}

fn name_of(path: &Path) -> String {
    clean(&path.file_name().unwrap_or_default().to_string_lossy())
}

pub fn is_profile(path: &Path) -> bool {
    open(path).is_ok()
}

/// The header, and the rest of the file.
fn open(path: &Path) -> Result<(Header, BufReader<File>)> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err("not a file".into());
    }
    let (mut file, mut line) = (BufReader::new(File::open(path)?), Vec::new());
    file.by_ref().take(LONGEST_HEADER).read_until(b'\n', &mut line)?;
    let value = match serde_json::from_slice::<Value>(&line) {
        _ if line.is_empty() => return Err("empty".into()),
        Err(cause) if cause.is_eof() => return Err("cut off in its first line".into()),
        Ok(value) if value["format"] == FORMAT => value,
        _ => return Err("not a profile".into()),
    };
    if let Some(version) = value["version"].as_u64().filter(|&theirs| theirs != u64::from(VERSION))
    {
        return Err(format!("version {version}, where this release reads {VERSION}").into());
    }
    let is_sound = |header: &Header| header.rank < header.ranks && header.ranks <= MOST_RANKS;
    let header = serde_json::from_value(value).ok().filter(is_sound);
    let mut header = header.ok_or("its first line is damaged")?;
    let Header { onesided, job, host, program, .. } = &mut header;
    [onesided, job, host, program].into_iter().for_each(|text| *text = clean(text));
    header.settings =
        header.settings.iter().map(|(name, value)| (clean(name), clean(value))).collect();
    Ok((header, file))
}

fn read(path: PathBuf, header: Header) -> RankFile {
    let mut records = Vec::new();
    let state = scan(&path, |record| match record {
        Record::Events(_) => {}
        record => records.push(record),
    });
    RankFile { path, header, records, state }
}

/// Visits the records of a file that can be read.
pub fn scan(path: &Path, mut visitor: impl FnMut(Record)) -> State {
    let Ok((header, file)) = open(path) else { return State::Damaged };
    let (mut state, mut is_damaged) = (State::Begun, false);
    for line in file.split(b'\n').map_while(std::io::Result::ok) {
        // What follows the end, as in two files that were joined, would be counted twice.
        if state == State::Whole {
            is_damaged |= !line.trim_ascii().is_empty();
            break;
        }
        state = State::CutOff;
        match serde_json::from_slice(&line) {
            Ok(Record::End) => state = State::Whole,
            Ok(mut record) => {
                is_damaged |= !tidy(&mut record, header.ranks);
                visitor(record);
            }
            Err(_) => is_damaged |= !is_of_a_later_release(&line),
        }
    }
    if state == State::Whole && is_damaged { State::Damaged } else { state }
}

fn is_of_a_later_release(line: &[u8]) -> bool {
    const KNOWN: [&str; 6] = ["run", "calls", "window", "traffic", "waits", "events"];
    let record = serde_json::from_slice::<Map<String, Value>>(line);
    record
        .is_ok_and(|record| record.len() == 1 && !KNOWN.iter().any(|&key| record.contains_key(key)))
}

/// Cleans a record's text, and drops what is about ranks outside the job. False if there was any.
fn tidy(record: &mut Record, size: usize) -> bool {
    fn clean_keys<T>(map: &mut BTreeMap<String, T>) {
        *map = std::mem::take(map).into_iter().map(|(key, value)| (clean(&key), value)).collect();
    }
    fn keep<T>(all: &mut Vec<T>, is_sound: impl Fn(&T) -> bool) -> bool {
        all.extract_if(.., |each| !is_sound(each)).count() == 0
    }
    let clean_all =
        |texts: [&mut String; 2]| texts.into_iter().for_each(|text| *text = clean(text));
    match record {
        Record::Calls(calls) => clean_keys::<Tally>(calls),
        Record::Events(events) => {
            events.iter_mut().for_each(|event| event.call = clean(&event.call))
        }
        Record::Waits(waits) => return keep(waits, |(rank, _)| *rank < size),
        Record::Traffic(all) => {
            all.iter_mut().for_each(|(_, each)| clean_all([&mut each.route, &mut each.reason]));
            return keep(all, |(rank, _)| *rank < size);
        }
        Record::Window(window) => {
            clean_all([&mut window.name, &mut window.kind]);
            clean_keys(&mut window.calls);
            clean_keys(&mut window.sizes);
            window.sizes.values_mut().for_each(|sizes| sizes.truncate(u64::BITS as usize));
            window
                .traffic
                .iter_mut()
                .for_each(|each| clean_all([&mut each.route, &mut each.reason]));
            return keep(&mut window.locks, |(owner, _)| owner.is_none_or(|owner| owner < size));
        }
        Record::Run { .. } | Record::End => {}
    }
    true
}
