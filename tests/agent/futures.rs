//! What becomes of wakers, which are the program's code.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};

use harness::process::{resume, stop};
use onesided::{Access, Agent, Request, Wait};

use crate::support::{Child, Way, eventually};

#[derive(Default)]
struct Count(AtomicUsize);

impl Wake for Count {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Polls a request until it stops asking for that. Returns the count of its later wake-ups.
fn put_to_sleep(request: &mut Request<Vec<u64>>) -> Arc<Count> {
    loop {
        let count = Arc::new(Count::default());
        let waker = Waker::from(count.clone());
        assert!(Pin::new(&mut *request).poll(&mut Context::from_waker(&waker)).is_pending());
        if count.0.load(SeqCst) == 0 {
            return count;
        }
    }
}

#[test]
fn a_future_is_woken_by_its_own_operation_and_by_no_other() {
    for way in [Way::Rings, Way::Tcp] {
        let ((owner, handle), agent) = (Child::owner(way), way.agent());
        let busy = way.agent().expose(vec![0_u64], Access::Read).unwrap();
        let [slow, quick] = [&handle[..], busy.handle()].map(|it| agent.open::<u64>(it).unwrap());
        stop(owner.id());
        let mut gets = Vec::from_iter((0..20).map(|at| slow.rget(vec![0], at).unwrap()));
        let counts = Vec::from_iter(gets.iter_mut().map(put_to_sleep));
        (0..200).for_each(|_| drop(quick.rget(vec![0], 0).unwrap().wait().unwrap()));
        assert!(counts.iter().all(|count| count.0.load(SeqCst) == 0));
        resume(owner.id());
        eventually("all are woken", || counts.iter().all(|count| count.0.load(SeqCst) == 1));
    }
}

/// Its waker owns it, as those of most executors do.
struct Task(Mutex<Request<Vec<u64>>>, mpsc::Sender<Arc<Task>>);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let _ = self.1.clone().send(self);
    }
}

#[test]
fn a_waker_may_be_the_last_owner_of_its_request_and_of_the_agent() {
    let (owner, handle) = Child::owner(Way::Rings);
    let agent = Agent::start(&Way::Rings.config()).unwrap();
    let remote = agent.open::<u64>(&handle).unwrap();
    for is_last in [false, true] {
        stop(owner.id());
        let (sender, queue) = mpsc::channel();
        let task = Arc::new(Task(Mutex::new(remote.rget(vec![0], 0).unwrap()), sender));
        let left = Arc::downgrade(&task);
        task.wake();
        for task in queue.try_iter() {
            let waker = Waker::from(task.clone());
            let polled =
                Pin::new(&mut *task.0.lock().unwrap()).poll(&mut Context::from_waker(&waker));
            assert!(polled.is_pending());
        }
        drop(queue);
        if is_last {
            drop((remote, agent));
            resume(owner.id());
            return eventually("the task is dropped", || left.strong_count() == 0);
        }
        resume(owner.id());
        remote.flush(Wait::new()).unwrap();
        eventually("the task is dropped", || left.strong_count() == 0);
    }
}

struct Panicking;

impl Wake for Panicking {
    fn wake(self: Arc<Self>) {
        assert!(std::thread::current().name() != Some("onesided"), "a waker that panics");
    }
}

#[test]
fn a_waker_that_panics_stops_no_other() {
    let (owner, handle) = Child::owner(Way::Rings);
    let remote = Way::Rings.agent().open::<u64>(&handle).unwrap();
    stop(owner.id());
    let [mut first, mut second] = [0, 1].map(|at| remote.rget(vec![0], at).unwrap());
    put_to_sleep(&mut first);
    let waker = Waker::from(Arc::new(Panicking));
    assert!(Pin::new(&mut first).poll(&mut Context::from_waker(&waker)).is_pending());
    let count = put_to_sleep(&mut second);
    resume(owner.id());
    eventually("the second is woken", || count.0.load(SeqCst) == 1);
}
