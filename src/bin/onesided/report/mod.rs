//! `onesided report`

mod advice;
mod heat_map;
mod load;
mod page;
mod perfetto;
mod places;
mod plots;
mod rank_file;
mod summary;
mod symbols;
mod tables;
mod text;
mod windows;
mod words;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use self::rank_file::RankFile;
use self::summary::Summary;
use crate::{Result, say};

#[derive(clap::Args)]
pub struct Options {
    /// The folder that ONESIDED_PROFILE named
    folder: PathBuf,
    /// Where the page goes [default: FOLDER/report.html]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write a timeline, for Perfetto to open
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
    /// Which job, if the folder has several [default: the latest that has all its files]
    #[arg(long, value_name = "ID")]
    job: Option<String>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let summary = Summary::of(load::job(&options.folder, options.job.as_deref())?);
    let advice = advice::give(&summary);
    // The files are written even if nobody reads the summary to its end.
    let mut outcome = say(text::render(&summary, &advice));
    let page = options.html.clone().unwrap_or_else(|| options.folder.join("report.html"));
    let html = page::render(&summary, &advice)?;
    outcome = outcome.and(write("page", &page, |file| Ok(file.write_all(html.as_bytes())?)));
    if let Some(path) = &options.perfetto {
        outcome = outcome.and(write("timeline", path, |file| perfetto::write(&summary, file)));
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

fn write(what: &str, path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let write = || -> Result<()> {
        if RankFile::open(path).is_ok() {
            return Err("it holds a profile".into());
        }
        let mut file = BufWriter::new(File::create(path)?);
        fill(&mut file)?;
        Ok(file.flush()?)
    };
    write().map_err(|cause| format!("cannot write the {what} to {path:?}: {cause}"))?;
    say(format_args!("The {what} is in {}", words::clean(&path.to_string_lossy())))
}
