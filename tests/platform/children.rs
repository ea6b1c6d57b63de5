//! What a rank's children get of its runtime.

use std::io::{Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, Stdio};
use std::time::Duration;

use harness::{Launcher, Setup, job, process};
use onesided::{Config, Result, Route, World};

use crate::deaths::{assert_named, assert_survivors, meet_and_kill};
use crate::workload;

/// Forks, runs `in_parent` and then `in_child`, and checks that the child got to the end.
fn fork<T>(mut state: T, in_parent: impl FnOnce(&mut T), in_child: impl FnOnce(T)) -> T {
    let (mut turn, mut give_turn) = std::io::pipe().unwrap();
    // SAFETY: the child runs only this thread's code, and leaves without exit handlers.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            turn.read_exact(&mut [0]).unwrap();
            drop((turn, give_turn));
            libc::_exit(panic::catch_unwind(AssertUnwindSafe(|| in_child(state))).is_err().into());
        }
        in_parent(&mut state);
        give_turn.write_all(&[0]).unwrap();
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    state
}

#[test]
fn a_forked_child_has_its_own_copy_of_the_programs_memory() {
    job(2).only(&[Setup::AUTO]).run(|| {
        onesided::run(|world| -> Result<()> {
            for len in [1, 1000, 1 << 20] {
                let mut memory = world.memory::<u64>(len)?;
                memory[0] = 1;
                let memory = fork(
                    memory,
                    |memory| memory.fill(2),
                    |mut memory| {
                        assert!(memory[0] == 1 && memory[1..].iter().all(|&word| word == 0));
                        memory.fill(3);
                        drop(memory);
                        assert!(world.memory::<u64>(len).is_err());
                    },
                );
                assert!(memory.iter().all(|&word| word == 2));

                let (mut window, other) = (world.expose(memory)?, 1 - world.rank());
                assert_eq!(window.route_to(other)?, Route::Mapped);
                window.fence(|epoch| epoch.put(&[4][..], other, len - 1))?;
                assert_eq!(window.free()?[len - 1], 4);
            }
            Ok(())
        })
    });
}

#[test]
fn a_death_is_noticed_while_the_dead_ranks_children_live() {
    let body = || -> Result<()> {
        let world = World::init(&Config::new())?;
        let done = harness::scratch().join("done");
        if world.rank() == 1 {
            let script = r#"while [ -d "${0%/*}" ] && [ ! -e "$0" ]; do sleep 0.1; done"#;
            #[expect(clippy::zombie_processes, reason = "it outlives this process")]
            Command::new("sh").args(["-c", script]).arg(&done).spawn().unwrap();
            // SAFETY: the child only looks at files, and leaves without exit handlers.
            unsafe {
                if libc::fork() == 0 {
                    while harness::scratch().exists() && !done.exists() {
                        libc::usleep(100_000);
                    }
                    libc::_exit(0);
                }
            }
        }
        meet_and_kill(&world, 1);
        assert_named(&world.barrier().unwrap_err(), 1);
        std::fs::write(done, "").unwrap();
        println!("survived");
        Ok(())
    };
    let job = job(2).only(&[Setup::AUTO, Setup::AUTO_TCP]).keep_alive();
    assert_survivors(&job.limit(Duration::from_secs(30)).try_run(body), 1);
}

#[test]
fn children_inherit_no_descriptor() {
    let job = job(3).only(&[Setup::AUTO, Setup::AUTO_TCP, Setup::RDMA_SHM]);
    job.launcher(Launcher::Mpich).run(|| -> Result<()> {
        let before = process::descriptors("self");
        let assert_nothing_new = |process: &str| {
            let mut inherited = process::descriptors(process);
            inherited.retain(|number, _| *number > 2 && !before.contains_key(number));
            assert!(inherited.is_empty(), "{inherited:?}");
        };
        let world = World::init(&Config::new())?;
        workload::everything(&world, 1)?;

        // This runs no fork handler.
        let mut cat =
            Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        // Once it echoes, it has closed what its own start-up opened.
        cat.stdin.as_ref().unwrap().write_all(&[0]).unwrap();
        cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        assert_nothing_new(&cat.id().to_string());
        cat.wait().unwrap();
        drop(cat);
        fork((), |()| {}, |()| assert_nothing_new("self"));

        workload::everything(&world, 1)?;
        world.finalize()
    });
}
