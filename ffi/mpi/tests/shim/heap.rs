//! `onesided run --share-heap`.

use std::os::unix::process::ExitStatusExt;

use super::command::install;
use super::*;

/// The arguments of the command that runs a program with the flag.
fn sharing<'a>(shim: &'a Path, program: &'a Path) -> [&'a str; 5] {
    ["run", "--share-heap", "--shim", shim.to_str().unwrap(), program.to_str().unwrap()]
}

#[test]
fn neighbours_map_the_heap_only_with_the_flag() {
    let onesided = install(&[mpich(), open_mpi()]);
    for host in &*HOSTS {
        let (job, program) = (host.job(2).only(&[Setup::AUTO]), host.build("heap.c", &[]));
        let program = program.to_str().unwrap();
        passed(job.program(&onesided, ["run", "--share-heap", program]));
        passed(job.program(&onesided, ["run", program, "unmapped"]));
    }
}

#[test]
fn other_languages_allocate_from_it() {
    let (onesided, host) = (install(&[]), open_mpi());
    let job = host.job(2).only(&[Setup::AUTO]);
    for program in [host.build("heap.cpp", &["-DOMPI_SKIP_MPICXX"]), host.build("heap.f90", &[])] {
        passed(job.program(&onesided, sharing(&host.shim(), &program)));
    }
    let script = Path::new(ROOT).join("ffi/mpi/tests/programs/heap.py");
    let (shim, python) = (host.shim(), Path::new("/usr/bin/python3"));
    succeed(
        Command::new("timeout").arg("120").arg(onesided).args(sharing(&shim, python)).arg(script),
    );
}

#[test]
fn malloc_behaves_as_ever() {
    let (onesided, shim, program) = (install(&[]), mpich().shim(), mpich().build("heap.c", &[]));
    let run = |case: &str| {
        let mut command = Command::new("timeout");
        command.current_dir(program.parent().unwrap());
        command.arg("120").arg(&onesided).args(sharing(&shim, &program)).arg(case);
        command
    };
    succeed(&mut run("alone"));
    let twice = run("twice").output().unwrap();
    assert_eq!(twice.status.signal(), Some(libc::SIGABRT));
    assert!(String::from_utf8_lossy(&twice.stderr).contains("freed twice"));
}
