//! The shim as a guest of any program, and beside the tools of its users.

use super::*;

#[test]
fn address_sanitizer_runs() {
    let onesided = command::install(&[mpich(), open_mpi()]);
    for host in &*HOSTS {
        let program = host.build("starts.c", &["-fsanitize=address"]);
        passed(host.preloaded(2).env("ASAN_OPTIONS", "detect_leaks=0").program(program, ["plain"]));
        let program = host.build("starts.c", &["-fsanitize=address", "-DOWN_OPTIONS"]);
        let job = host.job(2).only(&[Setup::AUTO]);
        passed(job.program(&onesided, ["run", program.to_str().unwrap(), "plain"]));
    }
}

#[test]
fn floating_point_traps_are_off_only_in_ucx() {
    mpich().passes("traps.c", 2);
    let job = open_mpi().preloaded(2).only(&[Setup::AUTO_TCP, Setup::RDMA_TCP]);
    passed(job.program(open_mpi().build("traps.c", &[]), ["watch UCX"]));
}

#[test]
fn a_linked_tool_sees_the_programs_calls() {
    let onesided = command::install(&[mpich(), open_mpi()]);
    for host in &*HOSTS {
        let linked_with = |variant| {
            let tool = host.build("tool.c", &["-shared", "-fPIC", variant]);
            host.build("starts.c", &["-Wl,--no-as-needed", tool.to_str().unwrap()])
        };
        let job = host.job(2).only(&[Setup::AUTO]).env("ONESIDED_STATS", "on");
        let run = |words: &[&str]| counted(job.program(&onesided, [&["run"], words].concat()), 2);
        let (usual, searching) = (linked_with("-DPMPI"), linked_with("-DSEARCHING"));
        let [usual, searching] = [&usual, &searching].map(|program| program.to_str().unwrap());
        // Behind `env`, as in a script, the command cannot see what the program loads.
        run(&["env", usual, "profiled"]);
        run(&[searching, "profiled"]);
        run(&["env", searching, "plain"]);
    }
}

/// Debian's MPICH cannot spawn.
#[test]
fn spawned_workers_get_the_shim_and_its_settings() {
    let job = open_mpi().preloaded(2).only(&[Setup::AUTO, Setup::RDMA_SHM]);
    passed(job.program(open_mpi().build("spawn.c", &[]), NO_ARGUMENTS));
}

/// Runs a case of `starts.c`, whose last rank is left without the shim.
fn without_the_last(host: &Host, ranks: usize, case: &str) -> Vec<Output> {
    let last = ranks - 1;
    let script = format!(
        "[ $PMI_RANK$PMIX_RANK != {last} ] || exec nice -19 env -u LD_PRELOAD \"$@\"; exec \"$@\""
    );
    let program = host.build("starts.c", &[]);
    let job = host.preloaded(ranks).only(&[Setup::AUTO]).env("OMPI_MCA_osc", "pt2pt");
    job.env("ONESIDED_STATS", "on")
        .program("sh", ["-c", &script, "sh", program.to_str().unwrap(), case])
}

/// The number of runtimes that have made one put, as `ONESIDED_STATS` tells.
fn counted(outputs: Vec<Output>, runtimes: usize) {
    for output in outputs {
        assert_eq!(output.assert_success().stderr.matches("puts=1 ").count(), runtimes, "{output}");
    }
}

#[test]
fn only_the_members_of_a_window_need_the_shim() {
    HOSTS.iter().for_each(|host| counted(without_the_last(host, 3, "all_but_the_last"), 3));
}

#[test]
fn ever_new_groups_leave_few_runtimes_behind() {
    let job = open_mpi().preloaded(10).only(&[Setup::AUTO]);
    passed(job.program(open_mpi().build("starts.c", &[]), ["ever_new_groups"]));
}

#[test]
fn a_member_without_the_shim_is_named() {
    for host in &*HOSTS {
        failed_saying(without_the_last(host, 2, "all"), "rank 1 of its communicator has no shim");
    }
}

#[test]
fn mpi_may_be_loaded_late_and_initialised_past_the_shim() {
    let interpreter = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shim/interpreter");
    let source = Path::new(ROOT).join("ffi/mpi/tests/programs/interpreter.c");
    for host in &*HOSTS {
        succeed(Command::new("cc").args(["-D_GNU_SOURCE", "-o"]).args([&interpreter, &source]));
        let job = host.preloaded(2).only(&[Setup::AUTO]).env("ONESIDED_STATS", "on");
        let module = host.build("starts.c", &["-shared", "-fPIC"]);
        counted(job.program(&interpreter, [module.to_str().unwrap(), "plain"]), 2);
        counted(job.program(host.build("starts.c", &[]), ["past_the_shim"]), 2);
    }
}

#[test]
fn a_process_without_mpi_keeps_its_signal_handlers() {
    let handled = |preload: &Path| {
        let mut shell = Command::new("sh");
        let output =
            shell.args(["-c", "grep ^Sig[CI] /proc/self/status"]).env("LD_PRELOAD", preload);
        let output = output.output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    HOSTS.iter().for_each(|host| assert_eq!(handled(&host.shim()), handled(Path::new(""))));
}
