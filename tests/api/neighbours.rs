//! Large transfers on a neighbour's own memory, which the kernel copies where it may.

use std::time::Duration;

use harness::{Job, Setup, job};
use onesided::{ErrorKind, Layout, Op, Result, World};

use crate::support::*;

/// So many words go by the kernel even where its calls are slow.
const LEN: usize = 60_000;

fn two_neighbours() -> Job {
    job(2).only(&[Setup::AUTO])
}

/// Rank 0 writes and reads rank 1's heap, whole and in long rows.
fn move_blocks(world: &World, kind: Kind, stops_target: bool) -> Result<()> {
    let (window, site) = kind.open::<u64>(world, LEN)?;
    let (numbered, at) = (Vec::from_iter(0..LEN as u64), site.at(1, 0));
    let with_rows = |index| if index % 20_000 < 10_000 { 7 } else { index as u64 };
    window.lock_all(|epoch| {
        // The lock, and what is attached, must have been confirmed once.
        epoch.rget(vec![0; LEN], 1, at)?.wait()?;
        if let Some(_stopped) = Stopped::by_rank_0(world, &[1][..stops_target.into()])? {
            epoch.put(&numbered, 1, at).and(epoch.flush(1))?;
            assert_eq!(epoch.rget(vec![0; LEN], 1, at)?.wait()?, numbered);
            let rows = Layout::strided(3, 10_000, 20_000)?;
            epoch.rput(vec![7; 30_000], 1, rows.at(at))?.wait().and(epoch.flush(1))?;
            assert_all(&epoch.rget(vec![0; LEN], 1, at)?.wait()?, with_rows);
        }
        if world.rank() == 0 {
            // The first short reads find the target asleep, and the later ones may have woken it.
            std::thread::sleep(Duration::from_millis(20));
            for start in (0..LEN).step_by(500) {
                let (none, at) = (vec![0; 500], site.at(1, start));
                let read = epoch.rget_accumulate(none.clone(), none, 1, at, Op::NoOp)?;
                assert_all(&read.wait()?.1, |index| with_rows(start + index));
            }
        }
        Ok(())
    })?;
    site.close(window)
}

fn is_kept_out_by_yama() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let is_kept_out =
        scope.is_ok_and(|it| it.trim() != "0") && !rustix::process::geteuid().is_root();
    is_kept_out.then(|| eprintln!("skipped: Yama keeps ranks out of each other's memory")).is_some()
}

#[test]
fn short_reads_go_around_a_neighbour_that_has_been_away() {
    if is_kept_out_by_yama() {
        return;
    }
    within(two_neighbours().env("ONESIDED_TIMEOUT", "20s"), |world| {
        let window = world.expose(Vec::from_iter(0..100_u64))?;
        window.lock_all(|epoch| {
            let read = |at: usize| {
                let mut word = [u64::MAX];
                epoch.scope(|epoch| epoch.get(&mut word, 1, at))?;
                epoch.flush(1).map(|()| assert_eq!(word, [at as u64]))
            };
            (0..2).try_for_each(read)?;
            if let Some(stopped) = Stopped::by_rank_0(world, &[1])? {
                let sleeps = world.stats().sleeps;
                std::thread::scope(|scope| {
                    // A fetching atomic needs the target, and is kept waiting.
                    let atomic = scope.spawn(|| epoch.fetch_add(0, 1, 0));
                    sleep_until(|| Ok(world.stats().sleeps > sleeps + 1))?;
                    drop(stopped);
                    atomic.join().unwrap()
                })?;
            }
            let stopped = Stopped::by_rank_0(world, &[1])?;
            stopped.map_or(Ok(()), |_stopped| (2..100).try_for_each(read))
        })?;
        window.free().map(drop)
    });
}

#[test]
fn a_stopped_neighbour_delays_no_large_put_or_get() {
    if is_kept_out_by_yama() {
        return;
    }
    within(two_neighbours().env("ONESIDED_TIMEOUT", "20s"), |world| {
        [Kind::Heap, Kind::Dynamic].into_iter().try_for_each(|kind| move_blocks(world, kind, true))
    });
}

#[test]
fn frames_carry_what_the_kernel_refuses() {
    within(two_neighbours(), |world| {
        // A refusal may come after the first success, as when a program drops its privileges.
        move_blocks(world, Kind::Heap, false)?;
        forbid(&[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev]);
        [Kind::Heap, Kind::Dynamic].into_iter().try_for_each(|kind| move_blocks(world, kind, false))
    });
}

/// Has these system calls fail on this thread, as a container's filter would.
fn forbid(calls: &[libc::c_long]) {
    use libc::*;
    let line = |code: u32, skip, k| sock_filter { code: code as u16, jt: 0, jf: skip, k };
    let mut filter = vec![line(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &call in calls {
        filter.push(line(BPF_JMP | BPF_JEQ | BPF_K, 1, call as u32));
        filter.push(line(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | EPERM as u32));
    }
    filter.push(line(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW));
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which is valid during the call.
    unsafe {
        assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
    }
}

#[test]
fn a_large_put_to_what_was_attached_a_moment_ago_is_refused() {
    within(two_neighbours(), |world| {
        let mut window = world.dynamic::<u64>()?;
        let regions = world.allgather(window.attach(vec![0; LEN])?)?;
        let (to, ones, twos) = (right(world), vec![1; LEN], vec![2; LEN]);
        let at = regions[to].at(0);
        window.lock_all(|epoch| {
            (0..3).try_for_each(|_| epoch.put(&ones, to, at).and(epoch.flush(to)))
        })?;
        world.barrier()?;
        let buffer = window.detach(regions[world.rank()])?;
        world.barrier()?;
        let late = window.lock_all(|epoch| epoch.flush(to).and(epoch.put(&twos, to, at)));
        refused(late, ErrorKind::Range, &["attached"]);
        world.barrier()?;
        assert_eq!(buffer, ones);
        window.free()
    });
}
