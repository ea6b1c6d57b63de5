//! `ONESIDED_PROFILE`, and `onesided report` on what it writes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io, thread};

use harness::{Setup, job};
use onesided::{Config, Lock, Op, Result, World};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::ONESIDED;

/// As version 1 was first written, by an MPI program on four ranks. It is never to change.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/profile-v1");
/// As release 0.1.1 wrote it: an MPI program on two ranks, with every kind of window, and with more
/// windows than keep a record of their own. It is never to change either.
const LATER_FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/profile-0.1.1");
const NAME: &str = "<script>a&b</script>\u{1b}[2J\n\u{202e}";

/// What it printed, with single spaces between words. The error is what it complained of.
pub fn report(folder: &Path, flags: &[&str]) -> Result<String, String> {
    let output = Command::new(ONESIDED).arg("report").arg(folder).args(flags).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    let squeeze = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ") + "\n";
    match output.status.code() {
        Some(0) => Ok(stdout.lines().map(squeeze).collect()),
        Some(1) => Err(stderr),
        _ => panic!("{}: {stderr}", output.status),
    }
}

#[track_caller]
pub fn assert_says(text: &str, expected: &[&str]) {
    for words in expected {
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
}

/// A folder for a job's profile. A rank comes through its test too, and makes none of its own.
pub fn profile_folder() -> (Option<TempDir>, PathBuf) {
    let scratch = env::var_os("ONESIDED_PROFILE").is_none().then(|| TempDir::new().unwrap());
    let path = scratch.as_ref().map(|scratch| scratch.path().into()).unwrap_or_default();
    (scratch, path)
}

/// A folder with the fixture's files, and those by rank.
pub fn fixture() -> (TempDir, Vec<PathBuf>) {
    copy_of(FIXTURE)
}

fn copy_of(fixture: &str) -> (TempDir, Vec<PathBuf>) {
    let folder = TempDir::new().unwrap();
    let copy = |entry: fs::DirEntry| {
        let path = folder.path().join(entry.file_name());
        fs::copy(entry.path(), &path).map(|_| path).unwrap()
    };
    let mut files = Vec::from_iter(fs::read_dir(fixture).unwrap().flatten().map(copy));
    files.sort();
    (folder, files)
}

pub fn edit(file: &Path, change: impl FnOnce(String) -> String) {
    fs::write(file, change(fs::read_to_string(file).unwrap())).unwrap();
}

fn workload(world: &World) -> Result<()> {
    let (mut own, counter) = (world.expose(vec![0u64; 128])?, world.allocate::<u64>(1)?);
    own.set_name(NAME);
    counter.set_name("counter");
    let (next, row) = ((world.rank() + 1) % world.size(), [1; 128]);
    own.fence(|epoch| (0..10).try_for_each(|_| epoch.put(&row, next, 0)))?;
    let hold = || world.barrier().map(|()| thread::sleep(Duration::from_millis(300)));
    if world.rank() != 2 {
        world.barrier()?;
    }
    counter.lock(Lock::Exclusive, 1, |epoch| {
        epoch.accumulate(&[1], 1, 0, Op::Sum)?;
        epoch.flush(1)?;
        if world.rank() == 2 { hold() } else { Ok(()) }
    })?;
    // The counter is never freed.
    own.free().map(drop)
}

#[test]
fn a_run_is_reported_exactly_on_every_route() {
    for setup in [Setup::AUTO, Setup::AUTO_TCP, Setup::RDMA_SHM] {
        let scratch = TempDir::new().unwrap();
        let folder = scratch.path().join("new/folder");
        let job = job(3).only(&[setup]).env("ONESIDED_PROFILE", &folder);
        if job.run(|| onesided::run(workload)).is_empty() {
            continue;
        }
        let summary = report(&folder, &[]).unwrap();
        let (route, name) = (setup.route(), r#""<script>a&b</script>\u{1b}[2J\n\u{202e}""#);
        // The route of rank 1 to itself counts too.
        let routes = route.replace("framed", "framed, mapped");
        let counter = format!("\"counter\" allocated {routes} 3 24 B ");
        let own = format!("{name} exposed {} 30 30 KiB ", route.replace("mapped", "framed"));
        assert_says(&summary, &["33 operations", &counter, &own, "put 30 1 KiB 1 KiB 1 KiB"]);
        assert_says(&summary, &["\"counter\" rank 1 2 "]);
        assert_says(&summary, &["for the lock of rank 1 in \"counter\""]);
        let is_our_lock = |line: &str| line.starts_with("lock ") && line.contains("workload");
        assert!(setup != Setup::AUTO || summary.lines().any(is_our_lock), "{summary}");
        assert!(!summary.contains("Not in this report"), "{summary}");

        let page = fs::read_to_string(folder.join("report.html")).unwrap();
        assert_says(&page, &["&lt;script&gt;a&amp;b", "<title>rank 2 → rank 0: 10 KiB</title>"]);
        for absent in ["<script", "src=", "\u{1b}", "\u{202e}"] {
            assert!(!page.contains(absent) && !summary.contains('\u{1b}'), "{absent:?}");
        }
    }
}

#[test]
fn a_folder_that_one_rank_cannot_write_fails_start_up() {
    let outputs = job(2).only(&[Setup::AUTO]).try_run(|| {
        let folders = [harness::scratch(), env::current_exe().unwrap().join("profile")];
        World::init(&Config::new().profile(&folders[harness::rank()])).map(drop)
    });
    for output in outputs {
        let expected = ["ONESIDED_PROFILE: cannot write into", "Not a directory", "(Setting)"];
        assert_says(&output.stderr, &expected);
    }
}

#[test]
fn version_1_is_read_and_exported() {
    let (folder, _) = fixture();
    let timeline = folder.path().join("timeline.json");
    let summary = report(folder.path(), &["--perfetto", timeline.to_str().unwrap()]).unwrap();
    assert_says(
        &summary,
        &[
            "stencil: 4 ranks on 1 host",
            "84 operations",
            "\"halo\" exposed framed 24 432 KiB",
            "framed 8 24 432 KiB same host, but the memory is the program's own",
        ],
    );
    let trace: Value = serde_json::from_slice(&fs::read(timeline).unwrap()).unwrap();
    let puts =
        trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == "put");
    let puts = Vec::from_iter(puts.filter(|put| put["pid"] == 3 && put["args"]["target"] == 3));
    assert_eq!(puts.len(), 3);
    assert!(
        puts.iter().all(|put| put["args"]["bytes"] == 32768 && put["dur"].as_f64() > Some(0.0))
    );
}

#[test]
fn a_profile_of_release_0_1_1_opens_whole() {
    let (folder, _) = copy_of(LATER_FIXTURE);
    let summary = report(folder.path(), &[]).unwrap();
    assert_says(
        &summary,
        &[
            "159 ms from start-up to finalize, 31.8% of the ranks' time in onesided, 14 operations",
            "Ranks waited 100 ms for the lock of rank 0 in window 2.",
            "\nwindow creation 136 412 µs ",
            "\nfree 136 74.8 µs ",
            "window 2 shared mapped 2 16 B",
            "\"halo\" exposed framed 2 1 KiB",
            "window 3 dynamic framed 10 80 B",
            "lesser windows (5 of them) allocated",
            "window 130 of rank 1 allocated",
            "rank 0 rank 1 20 100 ms",
            "compare_and_swap 2 8 B 8 B 8 B",
        ],
    );
    assert!(!summary.contains("Not in this report"), "{summary}");
}

#[test]
fn what_an_editor_leaves_changes_nothing() {
    let (folder, files) = fixture();
    let page = || fs::read_to_string(folder.path().join("report.html")).unwrap();
    let clean = (report(folder.path(), &[]).unwrap(), page());
    edit(&files[0], |text| format!("\u{feff}{text}"));
    edit(&files[1], |text| format!("\n \n{}\n", text.replace('\n', "\n\t\n")));
    edit(&files[2], |text| format!("\u{feff}\r\n{}\r\n", text.replace('\n', "\r\n")));
    edit(&files[3], |text| text.trim_end().into());
    assert_eq!((report(folder.path(), &[]).unwrap(), page()), clean);

    let text = fs::read_to_string(&files[0]).unwrap();
    fs::write(&files[0], Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    assert_says(&report(folder.path(), &[]).unwrap(), &["saved as UTF-16"]);
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let ((folder, _), (reader, writer)) = (fixture(), io::pipe().unwrap());
    drop(reader);
    let mut command = Command::new(ONESIDED);
    let output = command.arg("report").arg(folder.path()).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert!(folder.path().join("report.html").exists());
}

/// The processor seconds of a report on a job in which each rank has waited for its neighbour's lock.
fn seconds_for(ranks: usize) -> f64 {
    let (folder, tally) = (TempDir::new().unwrap(), json!({ "count": 1, "time": 9, "longest": 9 }));
    for rank in 0..ranks {
        let header = json!({
            "format": "onesided-profile", "version": 1, "onesided": "", "job": "1", "rank": rank,
            "ranks": ranks, "host": "", "program": "", "start": 0, "settings": {},
        });
        let window = json!({ "window": {
            "id": 1, "name": "w", "kind": "allocated", "windows": 1, "calls": { "lock": tally },
            "sizes": {}, "traffic": [], "locks": [[(rank + 1) % ranks, tally]],
        } });
        let text = format!("{header}\n{window}\n\"end\"\n");
        fs::write(folder.path().join(format!("{rank}.jsonl")), text).unwrap();
    }
    let mut command = Command::new("bash");
    let timed = "TIMEFORMAT=%U; time \"$0\" report \"$1\"";
    let output = command.env("LC_ALL", "C").args(["-c", timed, ONESIDED]).arg(folder.path());
    let output = output.output().unwrap();
    let summary = String::from_utf8_lossy(&output.stdout);
    assert_says(&summary, &[&format!("and {} more", ranks - 8)]);
    assert!(summary.lines().count() < 60, "{summary}");
    String::from_utf8_lossy(&output.stderr).trim().parse().unwrap()
}

#[test]
fn ten_times_the_ranks_take_about_ten_times_as_long() {
    let (few, many) = (seconds_for(800), seconds_for(8000));
    assert!(many < 30.0 * few, "{few} s, then {many} s");
}

#[test]
fn what_is_missing_cut_off_or_foreign_is_said() {
    let (folder, files) = fixture();
    let beside = |name: &str, from: &str, to: &str| {
        let text = fs::read_to_string(&files[0]).unwrap();
        fs::write(folder.path().join(name), text.replacen(from, to, 1)).unwrap();
    };
    beside("twin.jsonl", "", "");
    beside("later.jsonl", "\"version\":1", "\"version\":2");
    beside("other.jsonl", "\"job\":\"", "\"job\":\"other");
    beside("odd.jsonl", "{", "\u{0}");
    beside("draft.jsonl.part", "", "");
    fs::remove_file(&files[1]).unwrap();
    edit(&files[2], |text| text[..text.find("{\"events").unwrap() + 20].into());
    edit(&files[3], |text| text.lines().next().unwrap().into());
    let summary = report(folder.path(), &[]).unwrap();
    let expected = [
        "there is no file of rank 1.",
        "only the start is there for rank 2.",
        "No figures: rank 3 died",
        "later.jsonl (version 2, where this release reads 1)",
        "odd.jsonl (not a profile)",
        "twin.jsonl (a second file of rank 0)",
        "(1 of 4 files)",
    ];
    assert_says(&summary, &expected);
    assert_says(&fs::read_to_string(folder.path().join("report.html")).unwrap(), &expected);
    assert_says(&summary, &["42 operations"]);
    assert!(!summary.contains("draft"), "{summary}");

    let other = summary.split("picks one: ").nth(1).unwrap().split(' ').next().unwrap();
    assert_says(
        &report(folder.path(), &["--job", other]).unwrap(),
        &["21 operations", "ranks 1-3"],
    );
}

#[test]
fn wild_numbers_and_unknown_records_spoil_nothing_else() {
    let (folder, files) = fixture();
    let most = u64::MAX;
    let tally = format!(r#"{{"count":0,"time":{most},"longest":{most}}}"#);
    let wild = format!("{{\"waits\":[[0,{tally}],[0,{tally}],[{most},{tally}]]}}\n\"end\"");
    edit(&files[0], |text| text.replace("\"end\"", &wild));
    edit(&files[1], |text| text.replace("\"end\"", "{\"of_a_later_release\":1}\n\"end\""));
    edit(&files[2], |text| text.replace("\"end\"", "{\"sites\":1}\n\"end\""));
    let site = format!(r#"{{"call":"put","time":{most},"stack":[[0,0],[7,{most}]]}}"#);
    let binaries = r#"{"binaries":[{"path":"/","build_id":[]}]}"#;
    let sites = format!("{binaries}\n{{\"sites\":[{site},{site}]}}\n\"end\"");
    edit(&files[3], |text| text.replace("\"end\"", &sites));
    for file in &files {
        edit(file, |text| text.replace("\"ranks\":4", "\"ranks\":4000000000"));
    }
    let summary = report(folder.path(), &[]).unwrap();
    assert_says(
        &summary,
        &["84 operations", "read for ranks 0, 2.", "no file of ranks 4-3999999999."],
    );
    assert_says(&summary, &["No functions or lines are known in / (not a file)."]);
}

#[test]
fn nothing_to_read_and_nowhere_to_write_are_errors() {
    let (folder, files) = fixture();
    let refusal = |folder: &Path, flags: &[&str]| report(folder, flags).unwrap_err();
    assert_says(&refusal(&folder.path().join("absent"), &[]), &["cannot read", "absent"]);
    assert_says(&refusal(TempDir::new().unwrap().path(), &[]), &["has no profile"]);
    assert_says(&refusal(folder.path(), &["--job", "7"]), &["has no job \"7\", only"]);
    let onto_a_profile = ["--html", files[0].to_str().unwrap()];
    assert_says(
        &refusal(folder.path(), &onto_a_profile),
        &["cannot write the page", "holds a profile"],
    );
}
