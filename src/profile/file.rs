//! One rank's file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;

use super::format::{FORMAT, Header, Record, VERSION};
use crate::config::Settings;
use crate::error::{Result, error, warn};

/// Nanoseconds since 1970, and never 0.
pub(crate) fn wall_clock() -> u64 {
    SystemTime::now()
        .duration_since(SystemTime::UNIX_EPOCH)
        .map_or(1, |time| time.as_nanos() as u64)
}

/// It stays open, so the program may change its folder or its user.
pub(super) struct ProfileFile {
    file: File,
    path: PathBuf,
}

impl ProfileFile {
    /// Writes the header, so that a folder that is of no use is noticed now.
    pub fn create(
        folder: &Path,
        job: u64,
        (rank, ranks): (usize, usize),
        settings: &Settings,
    ) -> Result<Self> {
        let (job, settings) = (format!("{job:016x}"), settings.to_string());
        let path = folder.join(format!("onesided-{job}-{rank}.jsonl"));
        let settings = settings.lines().filter_map(|line| line.split_once('='));
        let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
        let header = Header {
            format: FORMAT.into(),
            version: VERSION,
            onesided: env!("CARGO_PKG_VERSION").into(),
            job,
            rank,
            ranks,
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            program: program.file_name().unwrap_or_default().to_string_lossy().into(),
            start: wall_clock(),
            settings: settings.map(|(name, value)| (name.into(), value.into())).collect(),
        };
        let create = || -> io::Result<File> {
            fs::create_dir_all(folder)?;
            let file = File::create_new(&path)?;
            write_lines(&file, [header]).inspect_err(|_| drop(fs::remove_file(&path)))?;
            Ok(file)
        };
        let file = create().map_err(|cause| {
            error!(Setting, "ONESIDED_PROFILE: cannot write into {folder:?}: {cause}")
        })?;
        Ok(Self { file, path })
    }

    /// The program's results stand whatever becomes of its profile, so a failure is only a warning.
    pub(super) fn finish(self, records: impl Iterator<Item = Record<&'static str>>) {
        if let Err(cause) = write_lines(&self.file, records) {
            warn(format_args!("the profile {:?} is cut off: {cause}", self.path));
        }
    }
}

fn write_lines(file: &File, values: impl IntoIterator<Item = impl Serialize>) -> io::Result<()> {
    // Passing `ulimit -f` would end the process with a signal.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    let (mut len, mut file) = (file.metadata()?.len(), BufWriter::new(file));
    for value in values {
        // The comparisons that `serde_json` adds to numbers would break inference in programs.
        let line = serde_json_wasm::to_string(&value).map_err(io::Error::other)? + "\n";
        len += line.len() as u64;
        if limit.is_some_and(|limit| len > limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.write_all(line.as_bytes())?;
    }
    file.flush()
}
