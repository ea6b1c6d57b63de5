//! What `onesided report` says of MPI programs.

use super::*;

/// Runs the program with a profile, which goes to a folder of this test's own.
fn profile(host: &Host, program: &Path) -> (PathBuf, Output) {
    let folder = host.folder.join(test_name());
    let _ = fs::remove_dir_all(&folder);
    let job = host.preloaded(2).only(&[Setup::AUTO]).env("ONESIDED_PROFILE", &folder);
    (folder, job.program(program, NO_ARGUMENTS).remove(0))
}

/// The page, which has all rows of all tables.
fn report(onesided: &Path, folder: &Path) -> String {
    succeed(Command::new(onesided).arg("report").arg(folder));
    fs::read_to_string(folder.join("report.html")).unwrap()
}

/// `FILE:LINE` of the first line that has these words.
fn line(source: &str, words: &str) -> String {
    let text = fs::read_to_string(Path::new(ROOT).join("ffi/mpi/tests/programs").join(source));
    format!("{source}:{}", 1 + text.unwrap().lines().position(|it| it.contains(words)).unwrap())
}

#[track_caller]
fn assert_says(page: &str, words: &str) {
    assert!(page.contains(words), "no {words:?} in {}", page.split("<svg").next().unwrap());
}

#[test]
fn an_aborted_job_is_reported_by_line_across_its_runtimes() {
    let onesided = command::install(&[]);
    for host in &*HOSTS {
        // A copy of its own, since it is replaced below.
        let program = host.folder.join("profiled");
        fs::copy(host.build("profiled.c", &["-g", "-O2"]), &program).unwrap();
        let (folder, output) = profile(host, &program);
        assert!(!output.status.success(), "{output}");
        let page = report(&onesided, &folder);
        let (put, window) = (line("profiled.c", "the put"), line("profiled.c", "the window"));
        assert_says(&page, "profiled: 2 ranks on 1 host");
        assert_says(&page, "Unfinished: ranks 0-1 ended");
        assert_says(&page, &format!("<td class=\"\">exchange ({put})</td>"));
        assert_says(
            &page,
            &format!("window 1 made at main ({window})</td><td class=\"\">exposed<"),
        );
        assert_says(&page, "window creation</td><td class=\"figure\">6<");
        assert_says(&page, "dynamic</td><td class=\"\">mapped<");
        assert!(!page.contains("Other jobs"));

        fs::copy(host.build("ordering.c", &[]), &program).unwrap();
        let page = report(&onesided, &folder);
        assert_says(&page, "profiled (it has changed since the run)");
        assert_says(&page, "window 1 made at profiled+0x");
    }
}

#[test]
fn a_fortran_call_is_placed_past_the_hosts_bindings() {
    let onesided = command::install(&[]);
    for host in &*HOSTS {
        let (folder, output) = profile(host, &host.build("bindings.f90", &["-g"]));
        output.assert_success();
        let put = line("bindings.f90", "call MPI_Put");
        let page = report(&onesided, &folder);
        assert_says(&page, &format!(" ({put})</td>"));
        assert!(!page.contains("libmpi"));
    }
}
