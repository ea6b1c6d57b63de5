//! The shim for the standard ABI of MPI 5, which none of Debian's MPIs has. See `make test-abi`.

use super::*;

#[test]
#[ignore = "needs MPICH 5, under the prefix that MPICH_DIR names"]
fn programs_run_on_the_standard_abi() {
    let prefix = PathBuf::from(std::env::var_os("MPICH_DIR").expect("MPICH_DIR is set"));
    let host = |name, wrapper| Host::new(name, prefix.join(wrapper), Launcher::Mpich);
    let (abi, native) = (host("abi-1", "bin/mpicc_abi"), host("mpich", "bin/mpicc"));
    abi.takes_over_every_window_call();
    abi.passes_the_c_programs();

    // Unlike Debian's, this MPICH can spawn, and has a hook for progress.
    passed(
        native
            .preloaded(2)
            .only(&[Setup::AUTO])
            .program(native.build("spawn.c", &[]), NO_ARGUMENTS),
    );
    passed(native.preloaded(2).program(native.build("starts.c", &[]), ["past_the_shim"]));

    // The two libraries give the same version, and must still be told apart.
    let onesided = command::install(&[&abi, &native]);
    for (host, other) in [(&abi, &native), (&native, &abi)] {
        let (job, program) = (host.job(2).only(&[Setup::AUTO]), host.build("ordering.c", &[]));
        let program = program.to_str().unwrap();
        passed(job.program(&onesided, ["run", program]));
        let wrong = job.program(&onesided, ["run", "--shim", other.name, program]);
        failed_saying(wrong, "this shim was built for");
    }
}
