//! `onesided run`, installed with some of the shims.

use std::os::unix::process::ExitStatusExt;
use std::process::Output;

use super::*;

/// The command, in a prefix of this test's own.
pub fn install(hosts: &[&Host]) -> PathBuf {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shim/command");
        // With the wrapper of the latest shim, that is not built again.
        let mut make = make("install-command");
        succeed(make.env("MPICC", &open_mpi().mpicc).arg(format!("PREFIX={}", prefix.display())));
        prefix
    });
    let prefix = BUILT.join(test_name());
    let _ = fs::remove_dir_all(&prefix);
    let link = |from: PathBuf, to: PathBuf| {
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::hard_link(from, to).unwrap();
    };
    link(BUILT.join("bin/onesided"), prefix.join("bin/onesided"));
    for host in hosts {
        for library in ["libonesided_mpi.so", "libonesided_heap.so"] {
            link(
                host.folder.join(library),
                prefix.join("lib/onesided").join(host.name).join(library),
            );
        }
    }
    prefix.join("bin/onesided")
}

fn run(onesided: &Path, arguments: &[&str]) -> Output {
    Command::new(onesided).arg("run").args(arguments).output().unwrap()
}

fn refuses(output: Output, status: i32, words: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && stderr.contains(words), "{output:?}");
}

#[test]
fn the_program_decides_and_else_the_launcher() {
    let onesided = install(&[mpich(), open_mpi()]);
    for host in &*HOSTS {
        let (job, program) = (host.job(2).only(&[Setup::AUTO]), host.build("ordering.c", &[]));
        let program = program.to_str().unwrap();
        passed(job.program(&onesided, ["run", program]));
        passed(job.program(&onesided, ["run", "sh", "-c", "\"$0\"", program]));
    }
}

#[test]
fn arguments_signals_status_and_preloads_pass_through() {
    let onesided = install(&[mpich(), open_mpi()]);
    let shell = |script| ["--shim", "mpich", "sh", "-c", script];
    let words = ["name", "--help", "", "a b", "--", "--shim"];
    let output = run(&onesided, &[&shell("printf '<%s>' \"$@\"; exit 7")[..], &words].concat());
    assert_eq!(output.stdout, b"<--help><><a b><--><--shim>");
    assert_eq!(output.status.code(), Some(7));
    assert_eq!(run(&onesided, &shell("kill -TERM $$")).status.signal(), Some(libc::SIGTERM));

    let mut command = Command::new(&onesided);
    command.env("LD_PRELOAD", "libm.so.6 libmpich.so.12").arg("run");
    let output = command.args(shell("echo $PPID $LD_PRELOAD")).output().unwrap();
    let shim = onesided.ancestors().nth(2).unwrap().join("lib/onesided/mpich/libonesided_mpi.so");
    let (parent, shim) = (std::process::id(), shim.canonicalize().unwrap());
    let expected = format!("{parent} libm.so.6:{}:libmpich.so.12\n", shim.display());
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
}

#[test]
fn what_cannot_run_says_why() {
    let (onesided, program) = (install(&[mpich()]), open_mpi().build("ordering.c", &[]));
    let advice = "`make install-shims MPICC=/usr/bin/mpicc.openmpi PREFIX=";
    refuses(run(&onesided, &[program.to_str().unwrap()]), 1, advice);
    refuses(run(&onesided, &["--shim", "mpich-5", "true"]), 1, "(installed: mpich)");
    refuses(run(&onesided, &["--shim", "Cargo.toml", "true"]), 1, "is no shim");
    refuses(run(&onesided, &["./absent"]), 127, "no such program");
    refuses(run(&onesided, &["./Cargo.toml"]), 126, "cannot run");
    refuses(run(&onesided, &["/dev/null"]), 126, "no regular file");
    assert!(run(&onesided, &["true"]).status.success(), "a single shim needs no flag");
    refuses(run(&install(&[mpich(), open_mpi()]), &["true"]), 1, "one of: mpich, openmpi-4");
}

#[test]
fn an_mpi_is_known_or_refused_by_its_own_words() {
    let onesided = install(&[mpich(), open_mpi()]);
    let (library, program) =
        (onesided.with_file_name("libmpi_gnu_123.so"), onesided.with_file_name("a"));
    let source = Path::new(ROOT).join("ffi/mpi/tests/programs/stranger.c");
    succeed(
        Command::new("cc").args(["-DLIBRARY", "-shared", "-fPIC", "-o"]).args([&library, &source]),
    );
    succeed(Command::new("cc").arg("-o").args([&program, &source, &library]));
    let run_on =
        |version| Command::new(&onesided).arg("run").arg(&program).env("VERSION", version).output();
    for version in [
        "Intel(R) MPI Library 2021.18.1 for Linux* OS\n",
        "MVAPICH Version:        4.1\nMVAPICH Release date:   18 Sep 2025\n",
        "MPI VERSION    : CRAY MPICH version 8.1.28.15 (ANL base 3.4a2)\n",
    ] {
        let output = run_on(version).unwrap();
        assert!(output.status.success(), "{version}: {output:?}");
    }
    for version in ["HPE MPT 2.25", "Open MPI v3.1.6", "MPICH Version: 6.0"] {
        refuses(run_on(version).unwrap(), 1, &format!("the program uses {version} ("));
    }
}
