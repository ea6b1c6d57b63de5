//! What tests need built: examples, and programs that must not compile.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::rank;

/// The path of one of the `onesided` crate's examples, built first if it is stale.
pub fn example(name: &str) -> PathBuf {
    let example = profile().join("examples").join(name);
    if !rank::is_rank() && is_fresh(&example) != Some(true) {
        build(&["--example", name]);
    }
    example
}

/// Compiles each program in `folder` against `onesided`, and panics unless it is refused for the
/// reasons in the `.stderr` file beside it. `UPDATE_ERRORS=1` writes those files.
pub fn assert_none_compiles(folder: &str) {
    let library = profile().join("libonesided.rlib");
    if is_fresh(&library) != Some(true) {
        build(&["--lib"]);
    }
    let files = fs::read_dir(folder).expect("a folder").map(|file| file.expect("a file").path());
    let programs = Vec::from_iter(files.filter(|file| file.extension() == Some("rs".as_ref())));
    assert!(!programs.is_empty(), "{folder} has no programs");
    for program in programs {
        let (mut rustc, scratch) = (Command::new("rustc"), TempDir::new().expect("a folder"));
        rustc.args(["--edition=2024", "--emit=metadata", "--error-format=short", "-Awarnings"]);
        rustc.arg(format!("--extern=onesided={}", library.display()));
        rustc.arg("-L").arg(profile().join("deps")).arg("--out-dir").arg(scratch.path());
        let output = rustc.arg(&program).output().expect("rustc runs");
        let (errors, expected) =
            (String::from_utf8_lossy(&output.stderr), program.with_extension("stderr"));
        assert!(!output.status.success(), "{program:?} compiles");
        if env::var_os("UPDATE_ERRORS").is_some() {
            fs::write(&expected, &*errors).expect("a writable folder");
        }
        let expected = fs::read_to_string(expected).unwrap_or_default();
        assert!(errors == expected, "{program:?} should give\n{expected}\nbut gives\n{errors}");
    }
}

/// The folder of this test's build profile.
fn profile() -> PathBuf {
    let binary = env::current_exe().expect("the test binary's path");
    binary.ancestors().nth(2).expect("the binary is in <profile>/deps").into()
}

fn build(target: &[&str]) {
    let (mut cargo, profile) = (Command::new(env!("CARGO")), profile());
    cargo.args(["build", "--quiet", "--package", "onesided"]).args(target);
    if !profile.ends_with("debug") {
        cargo.arg("--profile").args(profile.file_name());
    }
    assert!(cargo.status().is_ok_and(|status| status.success()), "cannot build {target:?}");
}

/// Compares a binary with the sources that cargo lists beside it.
fn is_fresh(binary: &Path) -> Option<bool> {
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let built = modified(binary)?;
    let rule = fs::read_to_string(binary.with_extension("d")).ok()?;
    let mut sources = rule.split_once(": ")?.1.split_whitespace();
    Some(sources.all(|source| modified(source.as_ref()).is_some_and(|edited| edited <= built)))
}
