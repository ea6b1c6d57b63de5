//! Reads what can be read of one file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use onesided::raw::profile::{FORMAT, Header, Record, VERSION};
use serde_json::{Map, Value};

use super::words::clean;
use crate::Result;

const LONGEST_HEADER: u64 = 1 << 20;
/// A job has no more ranks than this, so a header that says so is damaged.
const MOST_RANKS: usize = u32::MAX as usize;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// All text in it but paths has been [cleaned](clean), and all ranks in it are the job's.
pub struct RankFile {
    pub path: PathBuf,
    pub header: Header,
    /// Counts the runtimes of the job from 0.
    pub runtime: usize,
    /// The job's rank for each of that runtime's, if it is one of several.
    pub numbering: Option<Rc<[usize]>>,
    /// All but the timeline.
    pub records: Vec<Record>,
    pub state: State,
}

/// From the least that a file can tell to the most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum State {
    Begun,
    CutOff,
    Damaged,
    Unfinished,
    Whole,
}

impl RankFile {
    /// Reads only the header.
    pub fn open(path: &Path) -> Result<Self> {
        let (path, header, records) = (path.into(), open(path)?.0, Vec::new());
        Ok(Self { path, header, runtime: 0, numbering: None, records, state: State::Begun })
    }

    pub fn rank(&self) -> usize {
        self.in_job(self.header.rank).expect("the header's rank is below its size")
    }

    /// `None` unless it is a rank of the file's runtime.
    pub fn in_job(&self, rank: usize) -> Option<usize> {
        let renumbered = || self.numbering.as_ref().map_or(rank, |ranks| ranks[rank]);
        (rank < self.header.ranks).then(renumbered)
    }

    pub fn read(&mut self) {
        let mut records = Vec::new();
        self.state = self.scan(|record| match record {
            Record::Events(_) => {}
            record => records.push(record),
        });
        self.records = records;
    }

    /// Visits the records that can be read.
    pub fn scan(&self, mut visitor: impl FnMut(Record)) -> State {
        let Ok((_, file)) = open(&self.path) else { return State::Damaged };
        let lines = file.split(b'\n').map_while(std::io::Result::ok);
        let (mut state, mut is_damaged) = (State::Begun, false);
        for line in lines.filter(|line| !line.trim_ascii().is_empty()) {
            // What follows the end, as in two files that were joined, would be counted twice.
            if state > State::CutOff {
                return State::Damaged;
            }
            state = State::CutOff;
            let Ok(mut record) = serde_json::from_slice(&line) else {
                is_damaged |= !is_of_a_later_release(&line);
                continue;
            };
            match record {
                Record::End => state = State::Whole,
                Record::Unfinished(_) => state = State::Unfinished,
                _ => {}
            }
            is_damaged |= !self.tidy(&mut record);
            visitor(record);
        }
        if state > State::CutOff && is_damaged { State::Damaged } else { state }
    }

    /// Cleans a record's text, gives it the job's ranks, and drops what is about other ranks.
    /// False if there was any.
    fn tidy(&self, record: &mut Record) -> bool {
        fn clean_keys<T>(map: &mut BTreeMap<String, T>) {
            let cleaned = std::mem::take(map).into_iter().map(|(key, value)| (clean(&key), value));
            *map = cleaned.collect();
        }
        fn keep<T>(all: &mut Vec<T>, is_sound: impl Fn(&mut T) -> bool) -> bool {
            all.extract_if(.., |each| !is_sound(each)).count() == 0
        }
        let renumber = |rank: &mut usize| self.in_job(*rank).map(|new| *rank = new).is_some();
        let clean_all =
            |texts: [&mut String; 2]| texts.into_iter().for_each(|text| *text = clean(text));
        match record {
            Record::Calls(calls) => clean_keys(calls),
            Record::Sites(sites) => sites.iter_mut().for_each(|site| site.call = clean(&site.call)),
            Record::Events(events) | Record::Unfinished(events) => {
                events.iter_mut().for_each(|event| event.call = clean(&event.call));
                return keep(events, |event| event.rank.as_mut().is_none_or(renumber));
            }
            Record::Waits(waits) => return keep(waits, |(rank, _)| renumber(rank)),
            Record::Traffic(all) => {
                all.iter_mut().for_each(|(_, each)| clean_all([&mut each.route, &mut each.reason]));
                return keep(all, |(rank, _)| renumber(rank));
            }
            Record::Window(window) => {
                clean_all([&mut window.name, &mut window.kind]);
                clean_keys(&mut window.calls);
                clean_keys(&mut window.sizes);
                window.sizes.values_mut().for_each(|sizes| sizes.truncate(u64::BITS as usize));
                for each in &mut window.traffic {
                    clean_all([&mut each.route, &mut each.reason]);
                }
                return keep(&mut window.locks, |(owner, _)| owner.as_mut().is_none_or(renumber));
            }
            Record::Run { .. }
            | Record::Overhead { .. }
            | Record::Usual(_)
            | Record::Binaries(_)
            | Record::End => {}
        }
        true
    }
}

/// The header, and the rest of the file.
fn open(path: &Path) -> Result<(Header, BufReader<File>)> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err("not a file".into());
    }
    let (mut file, mut line) = (BufReader::new(File::open(path)?), Vec::new());
    match file.fill_buf()? {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err("saved as UTF-16, not UTF-8".into()),
        start if start.starts_with(BYTE_ORDER_MARK) => file.consume(BYTE_ORDER_MARK.len()),
        _ => {}
    }
    let mut start = file.by_ref().take(LONGEST_HEADER);
    while line.trim_ascii().is_empty() {
        line.clear();
        if start.read_until(b'\n', &mut line)? == 0 {
            return Err("empty".into());
        }
    }
    let value = match serde_json::from_slice::<Value>(&line) {
        Err(cause) if cause.is_eof() => return Err("cut off in its first line".into()),
        Ok(value) if value["format"] == FORMAT => value,
        _ => return Err("not a profile".into()),
    };
    if let Some(version) = value["version"].as_u64().filter(|&theirs| theirs != u64::from(VERSION))
    {
        return Err(format!("version {version}, where this release reads {VERSION}").into());
    }
    let is_sound = |header: &Header| {
        let launched_as = header.process.as_ref().map_or(0, |process| process.rank);
        header.rank < header.ranks && header.ranks.max(launched_as) <= MOST_RANKS
    };
    let header = serde_json::from_value(value).ok().filter(is_sound);
    let mut header = header.ok_or("its first line is damaged")?;
    let Header { onesided, job, host, program, .. } = &mut header;
    [onesided, job, host, program].into_iter().for_each(|text| *text = clean(text));
    header.settings =
        header.settings.iter().map(|(name, value)| (clean(name), clean(value))).collect();
    Ok((header, file))
}

fn is_of_a_later_release(line: &[u8]) -> bool {
    let is_unknown = |key: &String| {
        let unit = serde_json::from_value::<Record>(key.as_str().into());
        unit.is_err_and(|cause| cause.to_string().starts_with("unknown variant"))
    };
    let record = serde_json::from_slice::<Map<String, Value>>(line);
    record.is_ok_and(|record| record.len() == 1 && record.keys().all(is_unknown))
}
