//! Builds C programs against an installed library, as a user does, and runs them on real ranks.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;
use std::time::Duration;

use harness::{Launcher, Setup};

use crate::ROOT;

const PREFIX: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/c-prefix");
const STRICT: &str = "-Wall -Wextra -Wpedantic -Wconversion -Werror -g";
const SHARED: &str = "$(pkg-config --cflags --libs onesided) -Wl,-rpath,\"$PREFIX/lib\"";

fn shell(script: &str) -> String {
    let output = (Command::new("sh").args(["-ec", script]).current_dir(ROOT))
        .env("PREFIX", PREFIX)
        .env("PKG_CONFIG_PATH", format!("{PREFIX}/lib/pkgconfig"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED
        .call_once(|| drop(shell("make -C ../.. install-library PROFILE=dev PREFIX=\"$PREFIX\"")));
}

fn compile(name: &str, compiler: &str, inputs: &str) -> PathBuf {
    install();
    shell(&format!("{compiler} {STRICT} {inputs} -o \"$PREFIX/{name}\""));
    Path::new(PREFIX).join(name)
}

fn c_tests(name: &str) -> PathBuf {
    compile(name, "cc -std=c11 -pthread", &format!("tests/c/*.c {SHARED}"))
}

fn expect(job: harness::Job, program: &Path, stdout: &str) {
    for output in job.program(program, [""; 0]) {
        output.assert_success();
        assert_eq!(output.stdout, stdout);
    }
}

#[test]
fn the_c_tests_pass() {
    let program = c_tests("tests");
    let alone = harness::job(1).launcher(Launcher::None).only(&[Setup::AUTO]);
    expect(alone, &program, "C tests passed on 1 ranks\n");
    for ranks in [2, 3] {
        expect(harness::job(ranks), &program, &format!("C tests passed on {ranks} ranks\n"));
    }
}

#[test]
fn the_example_runs_when_linked_statically() {
    let library =
        "$(pkg-config --cflags --libs --static onesided | sed s/-lonesided/-l:libonesided.a/)";
    let program = compile("pi", "cc -std=c99", &format!("examples/pi.c {library}"));
    let job = harness::job(4).launcher(Launcher::Mpich).only(&[Setup::AUTO, Setup::AUTO_TCP]);
    expect(job, &program, "pi = 3.141592654\n");
}

#[test]
fn the_example_is_valid_cpp() {
    let program = compile("pi++", "c++ -std=c++11", &format!("-x c++ examples/pi.c {SHARED}"));
    expect(harness::job(2).only(&[Setup::AUTO]), &program, "pi = 3.141592654\n");
}

#[test]
fn the_library_has_its_soname_and_exports_only_the_header() {
    install();
    let dynamic = shell("readelf -d \"$PREFIX/lib/libonesided.so\"");
    assert!(
        dynamic.contains("soname: [libonesided.so.0]") && !dynamic.contains("libuc"),
        "{dynamic}"
    );
    assert_eq!(
        shell("nm -D --defined-only -j \"$PREFIX/lib/libonesided.so\" | sort"),
        shell("grep -o 'onesided_[a-z_]*(' include/onesided.h | tr -d '(' | sort -u")
    );
}

#[test]
#[ignore = "slow: `make test-valgrind`"]
fn valgrind_finds_no_error_and_no_leak() {
    let program = c_tests("tests-under-valgrind");
    let suppressions = format!("--suppressions={ROOT}/tests/c/valgrind.supp");
    let options =
        ["-q", "--error-exitcode=9", "--leak-check=full", "--fair-sched=yes", &suppressions];
    let job = harness::job(2).limit(Duration::from_secs(300));
    for output in job.program("valgrind", options.into_iter().chain(program.to_str())) {
        output.assert_success();
    }
}
