//! The examples, as their users run them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use harness::{Job, Launcher, Setup, example, job};
use tempfile::NamedTempFile;

/// What `histogram` must print for `bytes`.
fn top_ten(bytes: &[u8]) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    bytes.windows(2).for_each(|pair| *counts.entry(pair).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let line = |(pair, count): &(&[u8], u64)| format!("{:02x}{:02x} {count}\n", pair[0], pair[1]);
    counts.iter().take(10).map(line).collect()
}

fn check_histogram(job: Job, path: &Path) {
    let expected = top_ten(&std::fs::read(path).unwrap());
    for output in job.program(example("histogram"), [path]) {
        assert_eq!(output.assert_success().stdout, expected, "{output}");
    }
}

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn histogram_gives_one_answer_however_it_is_run() {
    let skewed = (0..100_003_u64).map(|n| (n * n % 1009 * (n % 7) / 24) as u8);
    let file = file_of(&Vec::from_iter(skewed));
    for job in [job(4), job(3).launcher(Launcher::Mpich), job(1).launcher(Launcher::None)] {
        check_histogram(job, file.path());
    }
}

#[test]
fn histogram_counts_files_of_any_shape() {
    let job = || job(5).only(&[Setup::AUTO]);
    for bytes in [&b""[..], b"a", b"ab", b"\xff\x00\xff", b"zyxwvutsrqponmlk", &[0; 11]] {
        check_histogram(job(), file_of(bytes).path());
    }
    // It claims to be empty.
    check_histogram(job(), Path::new("/proc/version"));
}

#[test]
fn histogram_names_a_file_that_it_cannot_read() {
    for path in ["/nonexistent/input", "/usr"] {
        for output in job(3).only(&[Setup::AUTO]).program(example("histogram"), [path]) {
            assert!(!output.status.success() && output.stdout.is_empty(), "{output}");
            assert!(output.stderr.contains(&format!("histogram: {path}: ")), "{output}");
        }
    }
}

/// These check their own answers.
fn check_example(name: &str, closing_words: &str) {
    for job in [job(4), job(1).only(&[Setup::AUTO]), job(7).only(&[Setup::AUTO, Setup::AUTO_TCP])] {
        for output in job.program(example(name), [""; 0]) {
            assert!(output.assert_success().stdout.contains(closing_words), "{output}");
        }
    }
}

#[test]
fn heat_follows_the_exact_solution() {
    check_example("heat", "after 50 steps");
}

#[test]
fn hash_table_holds_every_key() {
    check_example("hash_table", "the right counts");
}

#[test]
fn load_balance_does_every_task_once() {
    check_example("load_balance", "the right total");
}

#[test]
fn bfs_finds_the_distances_of_a_serial_search() {
    check_example("bfs", "as in a serial search");
}

#[test]
fn cg_finds_the_serial_solution() {
    check_example("cg", "match the serial solution");
}

#[test]
fn matmul_finds_the_serial_product() {
    check_example("matmul", "matches the serial one");
}
