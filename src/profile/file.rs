//! One rank's file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;
use std::{env, process};

use rustix::fs::{AtFlags, Mode, OFlags, openat, renameat, unlinkat};
use serde::Serialize;

use super::format::{DRAFT, FORMAT, Header, Process, Record, VERSION};
use crate::config::Settings;
use crate::error::{Result, error, warn};

/// Nanoseconds since 1970, and never 0.
pub(crate) fn wall_clock() -> u64 {
    SystemTime::now()
        .duration_since(SystemTime::UNIX_EPOCH)
        .map_or(1, |time| time.as_nanos() as u64)
}

/// The file and its folder stay open, so the program may change its own folder or its user.
pub(super) struct ProfileFile {
    folder: OwnedFd,
    file: File,
    name: String,
    path: PathBuf,
    header: Header,
    has_warned: bool,
}

impl ProfileFile {
    /// Writes the header, so that a folder that is of no use is noticed now.
    pub fn create(
        folder: &Path,
        job: u64,
        place: Option<(usize, usize)>,
        settings: &Settings,
    ) -> Result<Self> {
        let header = header(job, place, settings);
        let name = format!("onesided-{}-{}.jsonl", header.job, header.rank);
        let path = folder.join(&name);
        let create = || -> io::Result<(OwnedFd, File)> {
            fs::create_dir_all(folder)?;
            let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            let file = File::create_new(&path)?;
            write(&file, &header, &[]).inspect_err(|_| drop(fs::remove_file(&path)))?;
            Ok((folder, file))
        };
        let (folder, file) = create().map_err(|cause| {
            error!(Setting, "ONESIDED_PROFILE: cannot write into {folder:?}: {cause}")
        })?;
        Ok(Self { folder, file, name, path, header, has_warned: false })
    }

    /// The program's results stand whatever becomes of its profile, so a failure is only a warning.
    pub fn save(&mut self, records: &[Record<&str>]) {
        if let Err(cause) = self.replace(records)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            warn(format_args!("the profile {:?} is not up to date: {cause}", self.path));
        }
    }

    /// If there is no room or right to make a new file, the old one takes as much as it can.
    pub fn finish(mut self, records: &[Record<&str>]) {
        let written = self.replace(records).or_else(|_| {
            self.file.set_len(0)?;
            self.file.rewind()?;
            write(&self.file, &self.header, records)
        });
        if let Err(cause) = written {
            warn(format_args!("the profile {:?} is cut off: {cause}", self.path));
        }
    }

    /// Whenever the process ends, the file is whole: the old one, or the new.
    fn replace(&mut self, records: &[Record<&str>]) -> io::Result<()> {
        let (folder, draft) = (&self.folder, format!("{}.{DRAFT}", self.name));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(openat(folder, &draft, flags, Mode::from_raw_mode(0o666))?);
        write(&file, &self.header, records)
            .and_then(|()| Ok(renameat(folder, &draft, folder, &self.name)?))
            .inspect_err(|_| _ = unlinkat(folder, &draft, AtFlags::empty()))?;
        self.file = file;
        Ok(())
    }
}

fn header(job: u64, place: Option<(usize, usize)>, settings: &Settings) -> Header {
    let (settings, (rank, ranks)) = (settings.to_string(), place.unwrap_or((0, 1)));
    let settings = settings.lines().filter_map(|line| line.split_once('='));
    let program = env::args_os().next().map(PathBuf::from).unwrap_or_default();
    Header {
        format: FORMAT.into(),
        version: VERSION,
        onesided: env!("CARGO_PKG_VERSION").into(),
        job: format!("{job:016x}"),
        rank,
        ranks,
        host: rustix::system::uname().nodename().to_string_lossy().into(),
        program: program.file_name().unwrap_or_default().to_string_lossy().into(),
        start: wall_clock(),
        settings: settings.map(|(name, value)| (name.into(), value.into())).collect(),
        process: place.and_then(|_| this_process()),
        shares_heap: env::var("LD_PRELOAD").is_ok_and(|all| all.contains("libonesided_heap")),
    }
}

fn this_process() -> Option<Process> {
    static SINCE: LazyLock<u64> = LazyLock::new(wall_clock);
    // Hydra under Slurm passes the outer job's PMIx variables on, so its own come first.
    let rank = ["PMI_RANK", "PMIX_RANK"].iter().find_map(|name| env::var(name).ok()?.parse().ok());
    Some(Process { id: format!("{}-{:x}", process::id(), *SINCE), rank: rank? })
}

fn write(file: &File, header: &Header, records: &[Record<&str>]) -> io::Result<()> {
    fn line(value: &impl Serialize) -> io::Result<String> {
        // The comparisons that `serde_json` adds to numbers would break inference in programs.
        Ok(serde_json_wasm::to_string(value).map_err(io::Error::other)? + "\n")
    }
    // Passing `ulimit -f` would end the process with a signal.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    let (mut len, mut file) = (0, BufWriter::new(file));
    for line in [line(header)].into_iter().chain(records.iter().map(line)) {
        let line = line?;
        len += line.len() as u64;
        if limit.is_some_and(|limit| len > limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.write_all(line.as_bytes())?;
    }
    file.flush()
}
