//! Runs plain MPI programs on the shim, under both of Debian's MPIs.

mod command;
mod family;
mod guest;
mod hangs;
mod heap;
mod profile;
mod standard_abi;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use harness::{Job, Launcher, Output, Setup};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

struct Host {
    /// That of its shim.
    name: &'static str,
    mpicc: PathBuf,
    launcher: Launcher,
    /// Holds its shim and its programs.
    folder: PathBuf,
    /// By source and flags.
    programs: Mutex<BTreeMap<String, PathBuf>>,
}

/// Built one after the other, since the two shims pass through one file.
static HOSTS: LazyLock<[Host; 2]> = LazyLock::new(|| {
    [
        Host::new("mpich", "mpicc.mpich".into(), Launcher::Mpich),
        Host::new("openmpi-4", "mpicc.openmpi".into(), Launcher::OpenMpi),
    ]
});

fn mpich() -> &'static Host {
    &HOSTS[0]
}

fn open_mpi() -> &'static Host {
    &HOSTS[1]
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
}

/// Cargo picks features and profiles by what is selected. With these two tests among that they are
/// those of `make test`, and nothing but the shim is built again.
fn make(target: &str) -> Command {
    let mut make = Command::new("make");
    let selection =
        "SELECT=--workspace --all-features --lib --bin onesided --test abi --test layering";
    make.current_dir(ROOT).args([target, "PROFILE=dev", selection]);
    make
}

fn test_name() -> String {
    std::thread::current().name().expect("a test has a name").replace(':', "_")
}

impl Host {
    /// Builds its shim.
    fn new(name: &'static str, mpicc: PathBuf, launcher: Launcher) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shim").join(name);
        let settings = [format!("MPICC={}", mpicc.display()), format!("OUT={}", folder.display())];
        succeed(make("shim").args(settings));
        Self { name, mpicc, launcher, folder, programs: Mutex::default() }
    }

    /// An MPI from conda-forge names compilers of its own, and may leave out the library's path.
    fn compiler(&self, wrapper: &str) -> Command {
        let name = self.mpicc.file_name().unwrap().to_str().unwrap().replace("mpicc", wrapper);
        let mut compiler = Command::new(self.mpicc.with_file_name(name));
        if let Some(prefix) = self.mpicc.ancestors().nth(2) {
            compiler.env("LD_RUN_PATH", prefix.join("lib")).env("I_MPI_ROOT", prefix);
        }
        compiler.env("MPICH_CC", "cc").env("MPICH_FC", "gfortran");
        compiler
    }

    fn shim(&self) -> PathBuf {
        self.folder.join("libonesided_mpi.so")
    }

    /// Builds a program once, however many tests ask for it.
    fn build(&self, source: &str, flags: &[&str]) -> PathBuf {
        let mut programs = self.programs.lock().unwrap();
        let folder = self.folder.join(programs.len().to_string());
        let program = programs.entry([&[source], flags].concat().join(" ")).or_insert_with(|| {
            fs::create_dir_all(&folder).unwrap();
            let wrapper = match source.rsplit('.').next() {
                Some("c") => "mpicc",
                Some("cpp") => "mpicxx",
                _ => "mpif90",
            };
            succeed(
                self.compiler(wrapper)
                    .current_dir(&folder)
                    .args([
                        "-Wall",
                        "-Wextra",
                        "-Werror",
                        "-D_GNU_SOURCE",
                        "-pthread",
                        "-o",
                        "program",
                    ])
                    .arg(Path::new(ROOT).join("ffi/mpi/tests/programs").join(source))
                    .args(flags)
                    .arg("-lm"),
            );
            folder.join("program")
        });
        program.clone()
    }

    /// A job in which Open MPI has no RMA of its own.
    fn job(&self, ranks: usize) -> Job {
        // MPICH 4.0 itself can hang in MPI_Finalize when UCX has only TCP.
        let framed =
            if self.launcher == Launcher::OpenMpi { Setup::AUTO_TCP } else { Setup::FRAMED_SHM };
        harness::job(ranks)
            .launcher(self.launcher)
            .only(&[Setup::AUTO, framed, Setup::RDMA_SHM])
            .limit(Duration::from_secs(60))
            .env("OMPI_MCA_osc", "^sm,rdma,pt2pt,ucx")
            .env("OMPI_MCA_pml", "ob1")
            .env("I_MPI_FABRICS", "shm")
            .env("FI_TCP_IFACE", "lo")
    }

    fn preloaded(&self, ranks: usize) -> Job {
        self.job(ranks).env("LD_PRELOAD", self.shim())
    }

    fn passes(&self, source: &str, ranks: usize) {
        passed(self.preloaded(ranks).program(self.build(source, &[]), NO_ARGUMENTS));
    }

    /// For a host that only a long test runs on.
    fn passes_the_c_programs(&self) {
        for source in
            "datatypes requests progress guest ordering overlaps errors sessions".split(' ')
        {
            self.passes(&format!("{source}.c"), 2);
        }
        for source in ["windows.c", "intrinsic.c", "neighbours.c"] {
            self.passes(source, 3);
        }
        passed(self.preloaded(3).program(self.build("windows.c", &[]), ["late"]));
    }

    fn passes_in_both_fortrans(&self) {
        self.passes_in_fortran("integers.f90", &[], "puts=1 gets=0 accumulates=1 ");
        self.passes_in_fortran("bindings.f90", &[], "puts=1 gets=0 accumulates=0 ");
    }

    /// The `counts` show that the calls of both ranks came to the shim.
    fn passes_in_fortran(&self, source: &str, flags: &[&str], counts: &str) {
        let job = self.preloaded(2).env("ONESIDED_STATS", "on");
        for output in job.program(self.build(source, flags), NO_ARGUMENTS) {
            assert_eq!(output.assert_success().stderr.matches(counts).count(), 2, "{output}");
        }
    }
}

const NO_ARGUMENTS: [&str; 0] = [];

/// No correct program draws a warning.
fn passed(outputs: Vec<Output>) {
    for output in outputs {
        assert!(!output.assert_success().stderr.contains("onesided: "), "{output}");
    }
}

fn failed_saying(outputs: Vec<Output>, words: &str) {
    for output in outputs {
        assert!(!output.status.success() && output.stderr.contains(words), "{}", output.stderr);
    }
}

#[test]
fn datatypes_move_and_reduce_as_in_the_host() {
    HOSTS.iter().for_each(|host| host.passes("datatypes.c", 2));
}

#[test]
fn requests_mix_with_the_hosts() {
    HOSTS.iter().for_each(|host| host.passes("requests.c", 2));
}

#[test]
fn neither_side_starves_the_other() {
    HOSTS.iter().for_each(|host| host.passes("progress.c", 2));
}

#[test]
fn the_hosts_loop_serves_without_a_progress_thread() {
    let job = open_mpi().preloaded(2).env("ONESIDED_PROGRESS", "manual");
    passed(job.program(open_mpi().build("progress.c", &[]), NO_ARGUMENTS));
}

#[test]
fn windows_have_all_that_mpi_attaches() {
    HOSTS.iter().for_each(|host| host.passes("windows.c", 3));
}

#[test]
fn the_first_window_may_come_inside_finalize() {
    for host in &*HOSTS {
        passed(host.preloaded(3).program(host.build("windows.c", &[]), ["late"]));
    }
}

#[test]
fn locks_exclude_at_once_and_nothing_else_waits() {
    HOSTS.iter().for_each(|host| host.passes("neighbours.c", 3));
}

#[test]
fn memory_is_as_harmless_as_mallocs() {
    HOSTS.iter().for_each(|host| host.passes("guest.c", 2));
}

#[test]
fn loading_ucx_leaves_earlier_memory_hooks_working() {
    let program = open_mpi().build("hooks.c", &[]);
    let job = || open_mpi().preloaded(2).only(&[Setup::AUTO_TCP]);
    let over_libfabric = (job().env("OMPI_MCA_pml", "cm").env("OMPI_MCA_mtl", "ofi"))
        .env("OMPI_MCA_mtl_ofi_provider_include", "tcp;ofi_rxm")
        .env("FI_TCP_IFACE", "lo");
    passed(over_libfabric.program(&program, NO_ARGUMENTS));
    passed(job().env("OMPI_MCA_btl", "self,vader").program(&program, ["own"]));
}

#[test]
fn loading_ucx_shows_other_threads_no_torn_code() {
    let program = open_mpi().build("patching.c", &[]);
    let job = open_mpi().preloaded(2).only(&[Setup::AUTO_TCP]).env("OMPI_MCA_btl", "self,vader");
    passed(job.program(&program, NO_ARGUMENTS));
}

#[test]
fn the_single_word_hint_refuses_nothing() {
    HOSTS.iter().for_each(|host| host.passes("intrinsic.c", 3));
}

#[test]
fn the_single_word_hint_spares_the_accumulate_lock() {
    let program = open_mpi().build("intrinsic.c", &[]);
    for (value, ranks_without_locks) in [("true", 2), ("false", 0)] {
        let job = open_mpi().preloaded(2).only(&[Setup::RDMA_SHM]).env("ONESIDED_STATS", "on");
        for output in job.program(&program, [value]) {
            let counted = output.assert_success().stderr.matches(" chain_locks=0 ");
            assert_eq!(counted.count(), ranks_without_locks, "{output}");
        }
    }
}

#[test]
fn operations_keep_their_order_in_many_windows() {
    HOSTS.iter().for_each(|host| host.passes("ordering.c", 2));
}

#[test]
fn a_source_may_overlap_its_destination() {
    HOSTS.iter().for_each(|host| host.passes("overlaps.c", 2));
}

#[test]
fn bent_rules_work_and_warn_once() {
    const RULES: usize = 18;
    for host in &*HOSTS {
        for output in host.preloaded(3).program(host.build("bends.c", &[]), NO_ARGUMENTS) {
            let lines = output.assert_success().stderr.lines();
            let warnings: Vec<_> = lines.filter_map(|line| line.split_once("warning: ")).collect();
            let rules: BTreeSet<_> = warnings.iter().map(|(_, rule)| rule).collect();
            assert_eq!(rules.len(), RULES, "{output}");
            for rule in rules {
                assert!(warnings.iter().filter(|(_, it)| it == rule).count() <= 3, "{output}");
            }
        }
    }
}

#[test]
fn misuse_gets_its_error_class() {
    HOSTS.iter().for_each(|host| host.passes("errors.c", 2));
}

#[test]
fn the_default_handler_ends_the_job_with_the_cause() {
    for host in &*HOSTS {
        let outputs =
            host.preloaded(2).only(&[Setup::AUTO]).program(host.build("errors.c", &[]), ["fatal"]);
        failed_saying(
            outputs,
            "rank 0: MPI_Put: the origin has 4 bytes, and the target has room for 0",
        );
    }
}

#[test]
fn fortran_reaches_the_shim() {
    HOSTS.iter().for_each(Host::passes_in_both_fortrans);
}

#[test]
fn a_session_gets_a_runtime_of_its_own() {
    mpich().passes("sessions.c", 2);
}

#[test]
fn linking_first_works_like_preloading() {
    for host in &*HOSTS {
        let job = host.job(2).only(&[Setup::AUTO]).env("LD_LIBRARY_PATH", &host.folder);
        passed(
            job.program(host.build("requests.c", &[host.shim().to_str().unwrap()]), NO_ARGUMENTS),
        );
    }
}

#[test]
fn a_shim_in_the_wrong_mpi_says_so_and_stops() {
    for (host, other) in [(mpich(), open_mpi()), (open_mpi(), mpich())] {
        let job = host.job(1).only(&[Setup::AUTO]).env("LD_PRELOAD", other.shim());
        for source in ["requests.c", "bindings.f90"] {
            failed_saying(
                job.program(host.build(source, &[]), NO_ARGUMENTS),
                "this shim was built for",
            );
        }
    }
}

/// A window that reached the host would crash it, so no call may be left out.
#[test]
fn every_window_call_of_the_host_is_taken_over() {
    HOSTS.iter().for_each(Host::takes_over_every_window_call);
}

impl Host {
    fn takes_over_every_window_call(&self) {
        let symbols = |arguments: &[&str], library: &Path| {
            let listing =
                Command::new("nm").arg("-D").args(arguments).arg(library).output().unwrap();
            let text = String::from_utf8(listing.stdout).unwrap();
            text.lines()
                .filter_map(|line| line.split_whitespace().last().map(String::from))
                .collect::<Vec<_>>()
        };
        let folder = self.folder.join("header");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("all.c"), "#include <mpi.h>\n").unwrap();
        let mut compiler = self.compiler("mpicc");
        succeed(compiler.current_dir(&folder).args(["-aux-info", "declarations", "-c", "all.c"]));

        let exported = symbols(&["--defined-only"], &self.shim());
        let declarations = fs::read_to_string(folder.join("declarations")).unwrap();
        let calls: Vec<_> = (declarations.lines().filter(|line| line.contains("MPI_Win")))
            .filter_map(|line| line.split(" (").next()?.split([' ', '*']).next_back())
            .filter(|name| name.starts_with("MPI_") || name.starts_with("PMPI_"))
            .collect();
        assert!(calls.len() > 90, "{calls:?}");
        let missing: Vec<_> =
            calls.iter().filter(|&&name| !exported.iter().any(|each| each == name)).collect();
        assert!(missing.is_empty(), "{}: {missing:?}", self.name);
    }
}
