//! Two real workers in one process.

use std::ptr;
use std::time::{Duration, Instant};

use super::handles::Endpoint;
use super::*;
use crate::network::{Atomic, Event, Network, PeerId, Post, Posted};

type Message = (Vec<u8>, Vec<u8>);

fn worker(transports: Transports) -> Worker {
    let needs = Needs { rma: true, ..Needs::messages(transports) };
    Worker::new(&Inventory::new(transports).unwrap(), needs).unwrap()
}

struct Pair {
    origin: Worker,
    target: Worker,
    endpoint: Endpoint,
    received: Vec<Message>,
}

impl Pair {
    fn new() -> Self {
        let [origin, target] = [Transports::NetworkAndHost; 2].map(worker);
        let endpoint = origin.connect(target.address(), PeerId(1)).unwrap();
        Self { origin, target, endpoint, received: Vec::new() }
    }

    fn drive_until(&mut self, mut done: impl FnMut(&Self) -> bool) {
        let start = Instant::now();
        while !done(self) {
            assert!(start.elapsed() < Duration::from_secs(30), "no progress");
            self.origin.poll(&mut |_, _| panic!("the target sends nothing"));
            self.target.poll(&mut |head, body| self.received.push((head.into(), body.into())));
        }
    }

    fn finish(&mut self, posted: Posted, expected: u64) {
        match posted {
            Posted::Done => {}
            Posted::Failed(error) => panic!("{error}"),
            Posted::Pending => self.drive_until(|pair| match pair.origin.next_event() {
                None => false,
                Some(Event::Completed { token, status: Ok(()) }) if token == expected => true,
                Some(other) => panic!("{other:?}"),
            }),
        }
    }
}

#[test]
fn messages_of_every_size_arrive_whole_and_in_order() {
    let mut pair = Pair::new();
    let largest = pair.origin.abilities().max_message - 64;
    let sent = [0, 1, 5000, largest, 3 * largest]
        .map(|len| (vec![len as u8; 64], (0..len).map(|i| (i % 251) as u8).collect::<Vec<_>>()));
    for (header, payload) in &sent {
        let send = Post::Send { header, payload: payload.as_ptr(), len: payload.len() };
        // SAFETY: both buffers outlive the wait.
        let posted = unsafe { pair.origin.post(&pair.endpoint, send, 7) };
        pair.finish(posted, 7);
    }
    pair.drive_until(|pair| pair.received.len() == sent.len());
    assert!(pair.received == sent);
}

#[test]
fn a_message_sent_from_the_handler_to_itself_is_not_nested() {
    let worker = worker(Transports::Network);
    let endpoint = worker.connect(worker.address(), PeerId(0)).unwrap();
    let send = |header: &'static [u8]| {
        // SAFETY: the header is static, and there is no payload.
        let posted = unsafe {
            worker.post(&endpoint, Post::Send { header, payload: ptr::null(), len: 0 }, 0)
        };
        assert!(!matches!(posted, Posted::Failed(_)), "{posted:?}");
    };
    send(b"first");
    send(b"second");
    let (mut seen, start) = (Vec::new(), Instant::now());
    while seen.len() < 3 && start.elapsed() < Duration::from_secs(30) {
        worker.poll(&mut |header, _| {
            if header == b"first" {
                send(b"answer");
            }
            seen.push(String::from_utf8_lossy(header).into_owned());
        });
    }
    assert_eq!(seen, ["first", "second", "answer"]);
}

#[test]
fn rma_and_atomics_reach_registered_memory() {
    let mut pair = Pair::new();
    let mut memory = vec![0u64; 2];
    let base = memory.as_mut_ptr();
    // SAFETY: `memory` outlives the registration, and every local word outlives its wait.
    unsafe {
        let registration = pair.target.register(base.cast(), 16).unwrap();
        let key = pair.origin.unpack(&pair.endpoint, registration.as_ref()).unwrap();
        let (at, value, mut read) = (base as u64 + 8, 12u64, 0u64);

        let put = Post::Put {
            from: (&raw const value).cast(),
            len: 8,
            to: at,
            key: &key,
            registered: None,
        };
        let posted = pair.origin.post(&pair.endpoint, put, 1);
        pair.finish(posted, 1);
        let posted = pair.origin.flush_all(2).expect("this UCX has ucp_worker_flush_nb");
        pair.finish(posted, 2);
        assert_eq!(base.add(1).read(), 12);

        use Atomic::*;
        let steps = [(Add, 3, 12), (And, 6, 15), (Or, 9, 6), (Xor, 1, 15), (Swap, 5, 14)];
        for (op, operand, old) in steps.into_iter().chain([(CompareSwap, 5u64, 5u64)]) {
            let (operand, mut reply) = ((&raw const operand).cast(), 99u64);
            let into = (&raw mut reply).cast();
            let atomic = Post::Atomic { op, width: 8, operand, reply: into, at, key: &key };
            let posted = pair.origin.post(&pair.endpoint, atomic, 3);
            pair.finish(posted, 3);
            assert_eq!(reply, old, "{op:?}");
        }
        let get = Post::Get {
            into: (&raw mut read).cast(),
            len: 8,
            from: at,
            key: &key,
            registered: None,
        };
        let posted = pair.origin.post(&pair.endpoint, get, 4);
        pair.finish(posted, 4);
        assert_eq!(read, 99);

        assert!(pair.target.register(ptr::null_mut(), 0).unwrap().as_ref().is_empty());
    }
}

#[test]
fn shared_queues_are_used_only_on_request() {
    let queues = |transports| worker(transports).shared_queues().collect::<Vec<_>>();
    assert_eq!(queues(Transports::Only("sysv")), ["sysv"]);
    if std::env::var_os("UCX_TLS").is_none() {
        assert_eq!(queues(Transports::Network), [""; 0]);
        let on_host = queues(Transports::NetworkAndHost);
        assert!(on_host.contains(&"posix") && !on_host.contains(&"sysv"), "{on_host:?}");
    }
}

#[test]
fn an_echo_gets_through_a_full_queue_behind_the_messages_in_it() {
    let [origin, target] = ["posix"; 2].map(|name| worker(Transports::Only(name)));
    let endpoint = origin.connect(target.address(), PeerId(1)).unwrap();
    let message = || Post::Send { header: b"ahead", payload: ptr::null(), len: 0 };
    // SAFETY: the header is static, and there is no payload.
    let send = || unsafe { origin.post(&endpoint, message(), 0) };
    let ahead =
        std::iter::repeat_with(send).take_while(|sent| matches!(sent, Posted::Done)).count();
    target.send_echo().unwrap();

    let (mut received, start) = (0, Instant::now());
    while target.awaits_echo() {
        assert!(start.elapsed() < Duration::from_secs(30), "no echo");
        target.poll(&mut |_, _| received += 1);
    }
    assert!(ahead > 0 && received == ahead, "{received} of {ahead}");
}
