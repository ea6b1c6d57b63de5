//! The `onesided` command: what the runtime finds on a machine, and how fast it is there.

#![deny(unsafe_code)]

mod ancestors;
mod bench;
mod info;
mod report;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// One-sided communication over UCX. Start it with mpirun or mpiexec for several ranks.
#[derive(Parser)]
#[command(name = "onesided", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an MPI program with its one-sided calls on onesided
    Run(run::Options),
    /// Show the UCX, transports, launcher and settings in use, and the route to each rank
    Info(info::Options),
    /// Time operations from the first rank on the last, and check the data that they moved
    Bench(Box<bench::Options>),
    /// Sum up the profile that ONESIDED_PROFILE recorded, and write it as a page
    Report(report::Options),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(options) => run::run(&options),
        Command::Info(options) => info::run(&options),
        Command::Report(options) => report::run(&options),
        Command::Bench(options) => {
            let cases = options.cases().unwrap_or_else(|reason| refuse_bench(&reason));
            bench::run(&options, &cases)
        }
    };
    outcome.unwrap_or_else(|error| {
        complain(&error);
        ExitCode::FAILURE
    })
}

/// Exits as clap does for a bad flag.
fn refuse_bench(reason: &str) -> ! {
    let mut cli = Cli::command();
    cli.build();
    let bench = cli.find_subcommand_mut("bench").expect("bench is a subcommand");
    bench.error(ErrorKind::ArgumentConflict, reason).exit()
}

/// Prints a line in one write, so that it does not mix with another rank's.
fn complain(error: &dyn std::fmt::Display) {
    let _ = io::stderr().write_all(format!("onesided: {error}\n").as_bytes());
}

/// Like `println!`, but a full standard output is an error, not a panic. One whose reader has gone,
/// as `head` does, is neither.
fn say(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("standard output: {cause}").into())
        }
        _ => Ok(()),
    }
}
