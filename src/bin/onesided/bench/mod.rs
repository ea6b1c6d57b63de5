//! `onesided bench`

mod case;
mod check;
mod measure;
mod options;
mod plot;
mod report;
mod status;
mod timing;

use std::fs::{self, OpenOptions};
use std::path::Path;
use std::process::ExitCode;

use onesided::World;

use crate::{Result, complain, say};
use case::Case;
pub use options::Options;
use status::StatusLine;

/// The rank that issues the operations and reports. The last rank is their target.
const ORIGIN: usize = 0;

pub fn run(options: &Options, cases: &[Case]) -> Result<ExitCode> {
    let world = World::init(&options.config()?)?;
    let reports = world.rank() == ORIGIN;
    let plot = options.plot.as_deref().filter(|_| reports);
    if let Some(path) = plot {
        // Finds a bad path before the sweep, and keeps an older plot until there is a new one.
        OpenOptions::new().create(true).append(true).open(path).map_err(cannot_write(path))?;
    }

    let shows_status = reports && status::has_terminal();
    let mut results = Vec::new();
    for (done, case) in cases.iter().enumerate() {
        let shown = shows_status.then(|| StatusLine::show(done, cases.len(), case));
        let outcome = measure::run(&world, options, case)?;
        drop(shown);
        match outcome {
            Ok(_) if !reports => {}
            Ok(result) => {
                if !options.json {
                    if done == 0 {
                        say(report::heading(&world, options, result.route))?;
                    }
                    say(report::row(&result))?;
                }
                results.push(result);
            }
            Err(mismatch) => {
                if reports {
                    complain(&format_args!("wrong data after {case}: {mismatch}"));
                }
                world.finalize()?;
                return Ok(ExitCode::FAILURE);
            }
        }
    }

    if reports && options.json {
        say(format_args!("{:#}", report::json(&world, options, &results)))?;
    }
    if let Some(path) = plot {
        fs::write(path, plot::draw(&results)?).map_err(cannot_write(path))?;
    }
    world.finalize()?;
    Ok(ExitCode::SUCCESS)
}

fn cannot_write(path: &Path) -> impl Fn(std::io::Error) -> String {
    move |cause| format!("--plot {}: {cause}", path.display())
}
