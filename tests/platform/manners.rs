//! How the runtime treats the process that hosts it, and what it says when it cannot start.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::{env, fs, mem, ptr};

use harness::{Launcher, Setup, job, process};
use onesided::{Config, ErrorKind, Result, World};

use crate::workload;

/// Each signal's handler and whether it is blocked, and the alternate stack.
fn signal_handling() -> (Vec<(usize, i32)>, usize) {
    // SAFETY: all three structs are plain data, and null arguments make the calls only read.
    unsafe {
        let (mut stack, mut mask): (libc::stack_t, _) = (mem::zeroed(), mem::zeroed());
        libc::sigaltstack(ptr::null(), &mut stack);
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
        let of = |signal| {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            (action.sa_sigaction, libc::sigismember(&mask, signal))
        };
        ((1..32).map(of).collect(), stack.ss_sp.addr())
    }
}

#[test]
fn signal_handling_and_the_environment_stay_as_they_were() {
    extern "C" fn handler(_: i32) {}
    // The PMIx client notes its own choices there.
    let variables =
        || -> BTreeMap<_, _> { env::vars().filter(|v| !v.0.starts_with("PMIX_")).collect() };

    for launcher in [Launcher::OpenMpi, Launcher::Mpich] {
        job(2).only(&[Setup::AUTO, Setup::RDMA_TCP]).launcher(launcher).run(|| -> Result<()> {
            // SAFETY: the handler does nothing.
            unsafe { libc::signal(libc::SIGHUP, handler as *const () as usize) };
            let before = (signal_handling(), variables());
            let world = World::init(&Config::new())?;
            workload::everything(&world, 1)?;
            assert_eq!((signal_handling(), variables()), before);
            world.finalize()?;
            assert_eq!((signal_handling(), variables()), before);
            Ok(())
        });
    }
}

#[test]
fn shared_segments_are_private_to_the_user() {
    job(2).only(&[Setup::AUTO, Setup::RDMA_SHM]).run(|| {
        onesided::run(|world| {
            let window = world.allocate::<u8>(1 << 20)?;
            let is_shared = |file: &str| file.starts_with("/dev/shm") || file.starts_with("/memfd");
            let descriptors = fs::read_dir("/proc/self/fd").unwrap().map(|fd| fd.unwrap().path());
            let files: Vec<_> = descriptors
                .filter(|fd| fs::read_link(fd).is_ok_and(|file| is_shared(&file.to_string_lossy())))
                .collect();
            assert!(!files.is_empty());
            for file in files.iter().map(|fd| fs::metadata(fd).unwrap()) {
                assert_eq!((file.mode() & 0o077, file.nlink()), (0, 0), "open to others, or named");
            }
            let me = std::process::id().to_string();
            for line in fs::read_to_string("/proc/sysvipc/shm").unwrap().lines() {
                let fields: Vec<_> = line.split_whitespace().collect();
                assert!(fields[4] != me || fields[2].ends_with("00"), "open to others: {line}");
            }
            window.free()
        })
    });
}

/// The TCP ports on which this process listens.
fn listening_sockets() -> Vec<String> {
    let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")));
    let (tables, mine) =
        (tables.map(Result::unwrap_or_default).concat(), process::descriptors("self"));
    let listeners = tables.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let is_mine = |inode| mine.values().any(|file| *file == format!("socket:[{inode}]"));
    listeners.filter(|row| row[3] == "0A" && is_mine(row[9])).map(|row| row[1].into()).collect()
}

#[test]
fn a_port_is_opened_only_if_some_rank_is_remote() {
    job(2).only(&[Setup::AUTO, Setup::FRAMED_SHM, Setup::AUTO_TCP]).run(|| {
        onesided::run(|world| {
            workload::everything(world, 1)?;
            let ports = listening_sockets();
            assert_eq!(!ports.is_empty(), harness::setup().is_tcp(), "{ports:?}");
            assert!(world.info().transports.contains(&"tcp/lo".into()));
            Ok::<_, onesided::Error>(())
        })
    });
}

/// Where UCX emulates them, they let any peer reach any address.
#[test]
fn ucx_serves_put_and_get_only_if_rdma_needs_them() {
    const UCP_FEATURE_RMA: u64 = 1 << 1;
    let job = job(2).only(&[Setup::AUTO, Setup::AUTO_TCP, Setup::RDMA_TCP]);
    for output in job.env("UCX_LOG_LEVEL", "debug").run(|| onesided::run(World::barrier)) {
        let contexts = output.stdout.lines().filter(|line| line.contains("created ucp context"));
        let features = Vec::from_iter(contexts.filter_map(|line| {
            u64::from_str_radix(line.split_once("features 0x")?.1.split(' ').next()?, 16).ok()
        }));
        assert!(!features.is_empty(), "{output}");
        let serves = features.iter().any(|features| features & UCP_FEATURE_RMA != 0);
        assert_eq!(serves, output.setup.route() == "rdma", "{}", output.setup.name);
    }
}

/// Checks that start-up fails in a process of its own, with `variable` set.
fn assert_refused(variable: &str, value: &str, kind: ErrorKind, words: &str) {
    job(1).only(&[Setup::AUTO]).launcher(Launcher::None).env(variable, value).run(|| {
        let error = World::init(&Config::new()).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    });
}

#[test]
fn what_prevents_start_up_is_named() {
    assert_refused("UCX_DIR", "/nonexistent", ErrorKind::Transport, "UCX_DIR=/nonexistent has no");
    assert_refused("UCX_TLS", "pigeon", ErrorKind::Transport, "UCX_TLS");
    assert_refused("ONESIDED_WAIT", "busy", ErrorKind::Setting, "adaptive, spin or block");
    assert_refused("SLURM_STEP_NUM_TASKS", "4", ErrorKind::Bootstrap, "srun --mpi=pmix");
    assert_refused("PMI_FD", "5", ErrorKind::Bootstrap, "PMI_RANK");
}

#[test]
fn a_misspelt_setting_gets_a_warning_and_nothing_else_is_printed() {
    let job = job(1).only(&[Setup::AUTO]).launcher(Launcher::None).env("ONESIDED_ROUT", "rdma");
    for output in job.run(|| onesided::run(|world| workload::everything(world, 1))) {
        assert!(output.stderr.starts_with("onesided: warning: ONESIDED_ROUT is not"), "{output}");
        assert_eq!((output.stdout.as_str(), output.stderr.lines().count()), ("", 1), "{output}");
    }
}

#[test]
fn the_ucx_under_ucx_dir_is_the_one_loaded() {
    job(1).launcher(Launcher::None).only(&[Setup::AUTO]).run(|| {
        onesided::run(|world| {
            let info = world.info();
            let prefix = env::var("UCX_DIR").unwrap_or_default();
            assert!(info.ucx_path.starts_with(&prefix) && info.ucx_path.contains("libucp"));
            assert_eq!(info.launcher, "single");
            world.barrier()
        })
    });
}

#[test]
fn a_peer_of_another_wire_version_is_refused() {
    job(1).launcher(Launcher::None).only(&[Setup::AUTO]).run(|| {
        // Rank 1 is this rank's echo, but for the version that leads its first message.
        let error = World::init_with(&Config::new(), 0, 2, |mine, all| {
            all.copy_from_slice(&mine.repeat(2));
            if mine.len() > size_of::<u32>() {
                all[mine.len()..][..4].copy_from_slice(&999u32.to_le_bytes());
            }
            Ok(())
        })
        .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Protocol, "{error}");
        assert!(error.to_string().contains("rank 1 speaks wire version 999"), "{error}");
    });
}
