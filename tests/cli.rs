//! The `onesided` command, as a user runs it.

#[path = "cli/advice.rs"]
mod advice;
#[path = "cli/agents.rs"]
mod agents;
#[path = "cli/killed.rs"]
mod killed;
#[path = "cli/report.rs"]
mod report;

use std::process::Command;

use harness::{Launcher, Output, Setup};
use serde_json::Value;

const ONESIDED: &str = env!("CARGO_BIN_EXE_onesided");
const BRIEFLY: &str = "--iters 2 --warmup-iters 1";
const EVERY_WAY: &str = "put,get,accumulate,fetch-add,compare-swap --mode single,batched,layout \
                         --pattern contiguous,strided";

fn on(setups: &[Setup], ranks: usize, arguments: &str) -> Vec<Output> {
    let launcher = if ranks == 1 { Launcher::None } else { Launcher::OpenMpi };
    let job = harness::job(ranks).launcher(launcher).only(setups);
    job.program(ONESIDED, arguments.split_whitespace())
}

fn run(ranks: usize, arguments: &str) -> Vec<Output> {
    on(&[Setup::AUTO], ranks, arguments)
}

fn json(output: &Output) -> Value {
    serde_json::from_str(&output.assert_success().stdout).expect("one JSON document")
}

fn results(output: &Output) -> Vec<Value> {
    json(output)["results"].as_array().expect("a list of results").clone()
}

#[test]
fn info_gives_the_route_to_each_peer_and_why() {
    for output in on(harness::MATRIX, 3, "info --json --rank 1") {
        let info = json(&output);
        assert!(info["rank"] == 1 && info["ranks"] == 3 && info["launcher"] == "pmix", "{info}");
        assert!(std::fs::exists(info["ucx_path"].as_str().unwrap()).unwrap(), "{info}");
        assert!(info["transports"][0].is_string(), "{info}");
        assert_eq!(info["settings"]["ONESIDED_SHM"] == "off", output.setup.is_tcp());
        for peer in [0, 2] {
            assert_eq!(info["routes"][peer]["route"], output.setup.route());
            assert_ne!(info["routes"][peer]["reason"].as_str().unwrap(), "");
        }
    }
}

#[test]
fn info_prints_once_under_any_launcher() {
    for (launcher, ranks, name) in [
        (Launcher::None, 1, "single"),
        (Launcher::OpenMpi, 4, "pmix"),
        (Launcher::Mpich, 2, "pmi1"),
    ] {
        let job = harness::job(ranks).launcher(launcher).only(&[Setup::AUTO]);
        for output in job.env("ONESIDED_WAIT", "block").program(ONESIDED, ["info"]) {
            for fact in ["UCX  ", name, "ONESIDED_WAIT=block", "routes from rank 0"] {
                assert_eq!(output.assert_success().stdout.matches(fact).count(), 1, "{output}");
            }
        }
    }
}

#[test]
fn bench_moves_the_right_data_in_every_mode_on_every_window_and_route() {
    for window in ["allocate", "create", "dynamic"] {
        let sweep = "--size 8,20k --batch-size 7 --post-batch-size 3";
        let arguments = format!("bench {EVERY_WAY} {sweep} {BRIEFLY} --window {window} --json");
        for output in on(harness::MATRIX, 2, &arguments) {
            let results = results(&output);
            assert_eq!(results.len(), 3 * 3 * 2 * 2 + 2 * 2);
            assert!(window != "allocate" || results[0]["route"] == output.setup.route());
        }
    }
    for output in run(3, &format!("bench {EVERY_WAY} --size 24 {BRIEFLY} --window shared --json")) {
        assert_eq!(results(&output).len(), 3 * 3 * 2 + 2 * 2);
    }
}

#[test]
fn corrupt_data_fails_the_check_in_every_mode() {
    let transfers = ["put", "get", "accumulate"].into_iter().flat_map(|operation| {
        ["single", "batched", "layout"].map(|mode| format!("{operation} --mode {mode}"))
    });
    for method in transfers.chain(["fetch-add".into(), "compare-swap".into()]) {
        // In the target, word 1 is a block if contiguous and a gap if strided.
        for (pattern, word) in [("contiguous", 1), ("strided", 1), ("strided", 2)] {
            let case = format!("{method} --pattern {pattern} --size 8 --batch-size 4 {BRIEFLY}");
            for output in run(1, &format!("bench {case} --corrupt-word {word}")) {
                assert_eq!((output.status.code(), &*output.stdout), (Some(1), ""), "{output}");
                assert!(output.stderr.contains(&format!("4 x 8B: word {word} ")), "{output}");
            }
        }
    }
    for output in run(2, &format!("bench --size 64 {BRIEFLY} --corrupt-word 8")) {
        assert!(!output.status.success(), "{output}");
        assert_eq!(output.stderr.matches("word 8 of the target").count(), 1, "{output}");
    }
}

#[test]
fn flags_reach_the_runtime_and_the_figures_agree() {
    let flags = "--route rdma --completion atomic --busy-wait --size 1k --batch-size 4 --iters 20";
    for output in run(2, &format!("bench get {flags} --json")) {
        let (report, result) = (json(&output), &results(&output)[0]);
        assert_eq!(report["settings"]["ONESIDED_COMPLETION"], "atomic");
        assert_eq!(report["settings"]["ONESIDED_WAIT"], "spin");
        assert!(report["iters"] == 20 && result["route"] == "rdma" && result["size"] == 1024);

        let number = |path: &str| result.pointer(path).and_then(Value::as_f64).expect(path);
        let close = |a: f64, b: f64| (a / b - 1.0).abs() < 1e-6;
        let total = number("/total_us/mean");
        assert!(close(number("/launch_us/mean") + number("/transfer_us/mean"), total));
        assert!(close(number("/operations_per_second"), 4e6 / total));
        assert!(close(number("/bytes_per_second"), 4096e6 / total));
        assert!(number("/total_us/median") <= number("/total_us/p99"));
    }
}

#[test]
fn a_sweep_is_a_table_and_a_plot() {
    let path = format!("{}/sweep.svg", env!("CARGO_TARGET_TMPDIR"));
    for (sweep, axis, curve) in [
        ("--size 8..64", "block size", "get single contiguous, batch of 1"),
        ("--size 16 --batch-size 1..8", "blocks per flush", "get single contiguous, 16B"),
    ] {
        let arguments = format!("bench put,get {sweep} {BRIEFLY} --plot");
        let job = harness::job(2).only(&[Setup::AUTO]);
        for output in job.program(ONESIDED, arguments.split(' ').chain([&*path])) {
            let table: Vec<_> = output.assert_success().stdout.lines().collect();
            assert!(table[0].contains("route mapped") && table[1].contains("launch"), "{output}");
            assert_eq!(table.len(), 3 + 8, "{output}");
            assert!(table[2..].iter().all(|row| row.split_whitespace().count() == 13), "{output}");
            let svg = std::fs::read_to_string(&path).unwrap();
            assert!(svg.contains(axis) && svg.contains(curve) && svg.trim().ends_with("</svg>"));
            assert_eq!(svg.matches("<circle").count(), 2 * 8);
        }
    }
}

#[test]
fn progress_shows_only_on_a_terminal() {
    let bench = format!("'{ONESIDED}' bench --size 8,16 {BRIEFLY}");
    let launched = format!("mpiexec.mpich -launcher fork -iface lo -n 2 {bench}");
    for (line, shows) in
        [(&bench, true), (&launched, true), (&format!("{launched} 2>&1 | cat"), false)]
    {
        // `script` runs the line on a terminal of its own.
        let mut script = Command::new("timeout");
        let output = script.args(["60", "script", "-qec", line, "/dev/null"]).output().unwrap();
        let screen = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{line}: {screen}");
        assert_eq!(
            screen.contains("] 2/2 put single contiguous, 1 x 16B"),
            shows,
            "{line}: {screen}"
        );
    }
}

#[test]
fn bad_flags_name_their_fault() {
    for (arguments, status, fault) in [
        ("bench shove", 2, "possible values: put, get"),
        ("bench --size 12", 2, "--size 12 is not a multiple of 8"),
        ("bench --size 0", 2, "\"0\" is not a positive number"),
        ("bench --size 8,,16", 2, "\"\" is not a positive number"),
        ("bench --size 1k..8", 2, "runs backwards"),
        ("bench --size 1t --batch-size 1t", 2, "overflow"),
        ("bench --iters 0", 2, "--iters"),
        ("bench --warmup-iters many", 2, "--warmup-iters"),
        ("bench --route mapped", 2, "possible values: auto, rdma, framed"),
        ("bench --post-batch-size 4", 2, "needs --mode batched"),
        ("bench fetch-add --size 16", 2, "an atomic moves 8 bytes"),
        ("bench compare-swap --mode batched", 2, "one at a time"),
        ("bench --size 8 --plot unused.svg", 2, "--plot needs a sweep"),
        ("bench --plot /no/such/folder.svg", 1, "--plot /no/such/folder.svg: No such file"),
        ("bench --size 1000t --window create", 1, "no memory for"),
        ("info --rank 1", 1, "the job's last rank is 0"),
    ] {
        for output in run(1, arguments) {
            assert_eq!((output.status.code(), &*output.stdout), (Some(status), ""), "{output}");
            assert!(output.stderr.contains(fault), "{arguments}: {output}");
        }
    }
}
