//! The examples, as their users run them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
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

/// Runs `name` on a file of `bytes`, and compares what it prints.
fn check_on_file(job: Job, name: &str, bytes: &[u8], expected: &str) {
    for output in job.program(example(name), [file_of(bytes).path()]) {
        assert_eq!(output.assert_success().stdout, expected, "{output}");
    }
}

fn check_ngrams(job: Job, bytes: &[u8]) {
    let mut counts = BTreeMap::<_, u64>::new();
    bytes.windows(8).for_each(|run| *counts.entry(run).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let hex = |run: &[u8]| String::from_iter(run.iter().map(|byte| format!("{byte:02x}")));
    let lines = counts.iter().take(10).map(|(run, count)| format!("{} {count}\n", hex(run)));
    let expected = format!("{} distinct\n{}", counts.len(), String::from_iter(lines));
    check_on_file(job, "ngrams", bytes, &expected);
}

#[test]
fn ngrams_agrees_with_a_serial_count() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = Vec::from_iter((0..20_000).map(|_| b"\0\0a\xff"[rng.usize(..4)]));
    text[9_000..12_000].fill(0);
    [1, 3, 4].into_iter().for_each(|ranks| check_ngrams(job(ranks), &text));
    for short in [&b""[..], b"1234567", b"zyxwvutsrqponmlkjihg"] {
        check_ngrams(job(4).only(&[Setup::AUTO]), short);
    }
}

/// The answer of a serial search.
fn components_of(edges: &[[u64; 2]]) -> String {
    let mut neighbours = BTreeMap::<_, Vec<_>>::new();
    for [from, to] in edges.iter().flat_map(|&[one, other]| [[one, other], [other, one]]) {
        neighbours.entry(from).or_default().push(to);
    }
    let (mut seen, mut sizes) = (BTreeSet::new(), Vec::new());
    for &start in neighbours.keys() {
        let (before, mut pending) = (seen.len(), vec![start]);
        while let Some(vertex) = pending.pop() {
            pending.extend(seen.insert(vertex).then(|| &neighbours[&vertex]).into_iter().flatten());
        }
        sizes.extend(Some(seen.len() - before).filter(|&size| size > 0));
    }
    let largest = sizes.iter().max().unwrap_or(&0);
    format!("{} components\n{largest} vertices in the largest\n", sizes.len())
}

#[test]
fn components_agrees_with_a_serial_search() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut vertex = || rng.u64(..3_000).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut edges = Vec::from_iter((0..1_900).map(|_| [vertex(), vertex()]));
    edges.extend((1..500).map(|n| [n, n + 1]).chain([[777, 777], [u64::MAX, 0]]));
    let text = String::from_iter(edges.iter().map(|[one, other]| format!("{one}\t{other}\n")));
    for ranks in [1, 3, 4] {
        check_on_file(job(ranks), "components", text.as_bytes(), &components_of(&edges));
    }
}

#[test]
fn components_reads_files_as_people_save_them() {
    let job = || job(2).only(&[Setup::AUTO]);
    let text = "\u{feff}# From\tTo\r\n1 2 # ok\r\n\r\n  \"2\",3 \r7\t8";
    let wide = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [text.as_bytes(), &wide, b"# caf\xe9\n1 2\n2 3\n7 8\n"] {
        check_on_file(job(), "components", bytes, &components_of(&[[1, 2], [2, 3], [7, 8]]));
    }
    check_on_file(job(), "components", b"", &components_of(&[]));
    for bad in ["5", "5 6 7", "5 -6", "5 18446744073709551616"] {
        let file = file_of(format!("# edges\r\n1 2\r\n{bad}\r\n3 4\r\n").as_bytes());
        for output in job().program(example("components"), [file.path()]) {
            assert!(!output.status.success() && output.stdout.is_empty(), "{output}");
            assert!(output.stderr.contains(&format!("line 3: `{bad}`")), "{output}");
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
