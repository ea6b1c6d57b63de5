//! The watchdog and timeouts explain a job that is stuck anywhere.

use super::*;

const HANGS: [(&str, [&str; 2]); 2] = [
    ("stuck_on_lock", ["on window \"counters\"", "the lock of rank 1 is held by rank 2"]),
    ("stuck_in_fence", ["fence on window \"halo\"", "missing: rank 3"]),
];

#[test]
fn a_hang_is_explained_while_its_culprit_is_in_the_host() {
    for (host, (case, words)) in HOSTS.iter().zip(HANGS) {
        let (program, job) = (host.build("hangs.c", &[]), host.preloaded(4).only(&[Setup::AUTO]));
        // The watchdog reports, and the timeout then ends the job.
        let job = job.env("ONESIDED_WATCHDOG", "200ms").env("ONESIDED_TIMEOUT", "1200ms");
        for output in job.program(program, [case]) {
            let said = |event: &str| {
                let mut lines = output.stderr.lines().filter(|line| line.contains(event));
                lines.any(|line| words.iter().all(|words| line.contains(words)))
            };
            assert!(!output.status.success() && said(" waited ") && said("timed out"), "{output}");
        }
    }
}

/// Runs a case of `hangs.c` until the watchdog reports, which must be with all of `words`.
pub fn reports(host: &Host, setup: Setup, case: &str, words: &[&str]) {
    let job = host.preloaded(4).only(&[setup]).env("ONESIDED_WATCHDOG", "2s");
    let outputs = job
        .until_printed("this is the watchdog's report")
        .program(host.build("hangs.c", &[]), [case]);
    for output in outputs {
        assert!(words.iter().all(|words| output.stderr.contains(words)), "{output}");
    }
}

pub fn reports_the_host(host: &Host, setup: Setup) {
    let words =
        ["ranks 0, 1 have waited", "in MPI_Barrier\n", "rank 2 is stopped", "rank 3 is running"];
    reports(host, setup, "stuck_in_host", &words);
}

pub fn reports_polls(host: &Host, setup: Setup) {
    let word =
        "compare_and_swap on window \"mutex\"; the word at offset 8 of rank 1 does not change";
    let words = ["ranks 0-2 have polled", word, "in sync on window \"mutex\""];
    reports(host, setup, "stuck_polling", &words);
}

#[test]
fn a_call_of_the_host_is_named_beside_who_is_stopped_or_elsewhere() {
    reports_the_host(mpich(), Setup::AUTO);
    // Here the host's loop keeps the progress thread asleep.
    reports_the_host(open_mpi(), Setup::AUTO_TCP);
    let words = ["in MPI_Recv\n", "in MPI_Wait\n", "rank 3 has polled", "in MPI_Iprobe\n"];
    reports(open_mpi(), Setup::AUTO, "stuck_in_messages", &words);
}

#[test]
fn a_word_that_is_polled_in_vain_is_named() {
    reports_polls(mpich(), Setup::AUTO);
    reports_polls(open_mpi(), Setup::AUTO_TCP);
    reports_polls(open_mpi(), Setup::RDMA_SHM);
}

#[test]
fn a_request_that_is_polled_in_vain_is_named() {
    let request =
        "a test of get on window \"table\"; the request for offset 8 of rank 1 does not end";
    reports(open_mpi(), Setup::AUTO_TCP, "stuck_testing", &[request, "rank 1 is stopped"]);
}

#[test]
fn a_job_that_makes_headway_is_not_reported() {
    let program = open_mpi().build("hangs.c", &[]);
    let cases =
        [("counting", Setup::AUTO_TCP), ("taking_turns", Setup::AUTO), ("meeting", Setup::AUTO)];
    for (case, setup) in cases {
        let job = open_mpi().preloaded(4).only(&[setup]).env("ONESIDED_WATCHDOG", "1500ms");
        passed(job.program(&program, [case]));
    }
}
