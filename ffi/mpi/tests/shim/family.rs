//! The shim that was built with Debian's MPICH, on the others of that family. See `make test-vendors`.

use super::*;

/// The MPI in a folder of `PEERS`, under its own launcher.
fn member(folder: &str) -> Host {
    let bin = Path::new(&std::env::var("PEERS").expect("PEERS is set")).join(folder).join("bin");
    let launcher = Launcher::Hydra(bin.join("mpiexec").display().to_string().leak());
    let (mpicc, folder) = (bin.join("mpicc"), mpich().folder.with_file_name("family").join(folder));
    let host = Host { name: "mpich", mpicc, launcher, folder, programs: Mutex::default() };
    fs::create_dir_all(&host.folder).unwrap();
    fs::copy(mpich().shim(), host.shim()).unwrap();
    host
}

fn runs_the_c_programs(host: &Host) {
    let onesided = command::install(&[mpich(), open_mpi()]);
    let (job, program) = (host.job(2).only(&[Setup::AUTO]), host.build("ordering.c", &[]));
    passed(job.program(&onesided, ["run", program.to_str().unwrap()]));
    passed(job.program(&onesided, ["run", "env", program.to_str().unwrap()]));

    host.passes_the_c_programs();
    hangs::reports_the_host(host, Setup::AUTO);
    hangs::reports_polls(host, Setup::AUTO);
}

/// Its `mpi_f08` is only for Intel's compilers.
#[test]
#[ignore = "needs Intel MPI under PEERS"]
fn intel_mpi() {
    let host = member("intel");
    // Its Python package keeps gfortran's modules one folder deeper than its wrapper looks.
    let shown = String::from_utf8(host.compiler("mpif90").arg("-show").output().unwrap().stdout);
    let shown = shown.unwrap().replace('"', "").replace("include/gfortran", "include/mpi/gfortran");
    let modules = shown.split_whitespace().find(|flag| flag.contains("/gfortran/")).unwrap();
    // Its Fortran library does not know where its C library is.
    let flags = [modules, "-Wno-missing-include-dirs", "-Wl,--no-as-needed"];
    host.passes_in_fortran("integers.f90", &flags, "puts=1 gets=0 accumulates=1 ");
    runs_the_c_programs(&host);
}

#[test]
#[ignore = "needs MVAPICH under PEERS"]
fn mvapich() {
    let host = member("mvapich");
    host.passes_in_both_fortrans();
    runs_the_c_programs(&host);
}

/// Its Fortran modules are for a later gfortran than Debian's.
#[test]
#[ignore = "needs MPICH 5 under PEERS"]
fn a_later_mpich() {
    runs_the_c_programs(&member("mpich"));
}
