//! The figures of docs/benchmarks.md, each measured on two real ranks.
//!
//! `cargo bench --bench figures [-- NAME...]` launches this binary again for each figure.

mod arrays;
mod clock;
mod memory;
mod transfer;
mod waiting;
mod windows;

use std::process::ExitCode;
use std::{env, fmt};

use harness::Setup;
use onesided::{Result, World};

const ORIGIN: usize = 0;
const TARGET: usize = 1;
const AS_RANK: &str = "--as-rank";

struct Figure {
    name: &'static str,
    setups: &'static [Setup],
    /// Runs on both ranks, and prints its own lines.
    measure: fn(&World) -> Result<()>,
}

const TCP: &[Setup] = &[Setup::AUTO_TCP];
const BOTH_HOSTS: &[Setup] = &[Setup::AUTO, Setup::AUTO_TCP];
const BOTH_TCP_ROUTES: &[Setup] = &[Setup::AUTO_TCP, Setup::RDMA_TCP];

const FIGURES: &[Figure] = &[
    Figure { name: "arrays", setups: BOTH_HOSTS, measure: arrays::against_loops },
    Figure { name: "await", setups: BOTH_HOSTS, measure: arrays::await_against_wait },
    Figure { name: "copy", setups: &[Setup::AUTO], measure: transfer::against_memcpy },
    Figure { name: "sweep", setups: &[Setup::AUTO], measure: transfer::sweep },
    Figure { name: "burst", setups: TCP, measure: transfer::bursts },
    Figure { name: "busy", setups: TCP, measure: waiting::on_a_computing_target },
    Figure { name: "idle", setups: BOTH_TCP_ROUTES, measure: waiting::idle_cost },
    Figure { name: "queue", setups: BOTH_TCP_ROUTES, measure: memory::of_a_million_operations },
    Figure { name: "wake", setups: BOTH_HOSTS, measure: waiting::wake_ups },
    Figure { name: "windows", setups: &[Setup::AUTO], measure: windows::cycles },
];

fn main() -> ExitCode {
    let words: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    let is_rank = words.first().is_some_and(|word| word == AS_RANK);
    let names = &words[usize::from(is_rank)..];
    let known: Vec<_> = FIGURES.iter().map(|figure| figure.name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("there is no figure {unknown:?}; there are {}", known.join(", "));
        return ExitCode::FAILURE;
    }

    let wanted = |figure: &&Figure| names.is_empty() || names.iter().any(|n| n == figure.name);
    for figure in FIGURES.iter().filter(wanted) {
        if is_rank {
            bind_to_a_core();
            onesided::run(figure.measure).unwrap_or_else(|error| panic!("{error}"));
        } else {
            launch(figure);
        }
    }
    ExitCode::SUCCESS
}

fn launch(figure: &Figure) {
    let mut job = harness::job(2).only(figure.setups);
    if figure.name == "windows" {
        job = job.env(windows::BEST_MPI, windows::time_the_mpis().to_string());
    }
    let binary = env::current_exe().expect("the benchmark's own path");
    for output in job.program(binary, [AS_RANK, figure.name]) {
        println!("{} ({})\n{}", figure.name, output.setup.name, output.assert_success().stdout);
    }
}

/// As `mpirun` does by default, and the harness does not. The progress thread shares the core.
fn bind_to_a_core() {
    let rank = env::var("PMIX_RANK").ok().and_then(|rank| rank.parse().ok()).expect("a rank");
    // SAFETY: the sets are plain data, and each call gets their size.
    unsafe {
        let (mut allowed, mut mine): (libc::cpu_set_t, libc::cpu_set_t) = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed);
        let mut cores =
            (0..8 * size_of_val(&allowed)).filter(|&core| libc::CPU_ISSET(core, &allowed));
        libc::CPU_SET(cores.nth(rank).expect("a core for each rank"), &mut mine);
        libc::sched_setaffinity(0, size_of_val(&mine), &mine);
    }
}

fn show(label: impl fmt::Display, value: f64, unit: &str) {
    println!("{}", line(label, value, unit));
}

/// As [`show`], for a figure that is meant to stay below `goal`.
fn judge(label: impl fmt::Display, value: f64, unit: &str, goal: f64) {
    let verdict = if value < goal { "met" } else { "MISSED" };
    println!("{:<74}goal: under {goal} {unit}, {verdict}", line(label, value, unit));
}

fn line(label: impl fmt::Display, value: f64, unit: &str) -> String {
    format!("  {:<48}{value:>10.2} {unit}", label.to_string())
}
