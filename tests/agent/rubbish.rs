//! Clients that are not this library: they write their own bytes to a server that the test starts.
//!
//! `FUZZ_SEED` and `FUZZ_CASES` choose the generated ones.

use std::io::{IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::{env, fs, thread};

use fastrand::Rng;
use onesided::{Access, Agent};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::handles::{AGENT, PORT, changed};
use crate::support::{Child, WORDS, Way, counting, eventually, patience};

// The codes of records.
const PUT: u8 = 0;
const GET: u8 = 1;
const ACCUMULATE: u8 = 2;
const LOCK: u8 = 5;
const GRANT: u32 = 1;
/// Where the ring to the server starts in the memory of a line, and its first message.
const RING: u64 = 4096 + (1 << 20) + 128;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn connect(handle: &[u8]) -> TcpStream {
    let port = u16::from_le_bytes([handle[PORT], handle[PORT + 1]]);
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(patience())).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// What a real agent says first, as a listener of the test's hears it.
fn greeting_for(handle: &[u8]) -> [u8; 52] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let handle = changed(handle, PORT, &listener.local_addr().unwrap().port().to_le_bytes());
    let caller = thread::spawn(move || Way::Tcp.agent().open::<u8>(&handle).is_err());
    let mut greeting = [0; 52];
    listener.accept().unwrap().0.read_exact(&mut greeting).unwrap();
    assert!(caller.join().unwrap());
    greeting
}

fn frame(kind: u16, body: &[u8]) -> Vec<u8> {
    let grant = GRANT.to_ne_bytes();
    [&kind.to_ne_bytes()[..], &[0; 2], &grant, &grant, &[0; 12], body].concat()
}

fn open(greeting: &[u8; 52]) -> Vec<u8> {
    frame(2, &[&[0, 1, 0], &greeting[28..]].concat())
}

fn record(code: u8, len: u32, offset: u64) -> Vec<u8> {
    [&[code, 0, 0, 0][..], &len.to_ne_bytes(), &offset.to_ne_bytes()].concat()
}

fn in_stream(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u64).to_le_bytes(), frame].concat()
}

/// A stream on which [`GRANT`] is open.
fn admitted(handle: &[u8], greeting: &[u8; 52]) -> TcpStream {
    let mut stream = connect(handle);
    stream.write_all(&[&greeting[..], &in_stream(&open(greeting))].concat()).unwrap();
    let mut front = [0; 9 + 8];
    stream.read_exact(&mut front).unwrap();
    let mut grant = vec![0; u64::from_le_bytes(front[9..].try_into().unwrap()) as usize];
    stream.read_exact(&mut grant).unwrap();
    assert_eq!((front[8], grant[24]), (0, 1), "it was not let in");
    stream
}

/// All that comes until the server hangs up.
fn rest_of(mut stream: impl Read) -> Vec<u8> {
    let mut rest = Vec::new();
    let outcome = stream.read_to_end(&mut rest);
    assert!(!outcome.is_err_and(|cause| cause.kind() == std::io::ErrorKind::WouldBlock));
    rest
}

fn next_file(socket: &UnixStream) -> fs::File {
    loop {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, mut bytes) = (RecvAncillaryBuffer::new(&mut space), [0; 9]);
        let parts = &mut [IoSliceMut::new(&mut bytes)];
        assert!(recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC).unwrap().bytes > 0);
        if let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() {
            return fs::File::from(files.next().unwrap() as OwnedFd);
        }
    }
}

/// A line on this host, and the memory of its rings, in which these frames wait.
fn neighbour(handle: &[u8], greeting: &[u8; 52], frames: &[Vec<u8>]) -> (UnixStream, fs::File) {
    let agent = u128::from_le_bytes(handle[AGENT..][..16].try_into().unwrap());
    let address = SocketAddr::from_abstract_name(format!("onesided-agent-{agent:032x}")).unwrap();
    let mut socket = UnixStream::connect_addr(&address).unwrap();
    socket.set_read_timeout(Some(patience())).unwrap();
    socket.write_all(greeting).unwrap();
    let (rings, mut at) = (next_file(&socket), RING);
    for (number, frame) in (1_u64..).zip(frames) {
        rings.write_all_at(frame, at + 8).unwrap();
        rings.write_all_at(&(number << 32 | frame.len() as u64).to_ne_bytes(), at).unwrap();
        at += (8 + frame.len() as u64).next_multiple_of(64);
    }
    let _ = socket.write_all(&[0]);
    (socket, rings)
}

fn assert_serves(agent: &Agent, handle: &[u8]) {
    let remote = agent.open::<u64>(handle).unwrap();
    assert_eq!(remote.rget(vec![0; 2], 2).unwrap().wait().unwrap(), [2, 3]);
}

#[test]
fn without_the_secret_nothing_is_read_or_written() {
    let region = counting(&Way::Tcp.agent(), 4, Access::ReadWrite).unwrap();
    let (handle, greeting) = (region.handle(), greeting_for(region.handle()));
    let records = [record(GET, 32, 0), record(PUT, 8, 0), vec![9; 8]].concat();
    let requests = [in_stream(&open(&greeting)), in_stream(&frame(0, &records))].concat();
    let answer = |greeting: &[u8]| {
        let mut stream = connect(handle);
        stream.write_all(&[greeting, &requests].concat()).unwrap();
        rest_of(stream)
    };
    assert!(answer(&[]).is_empty());
    for byte in 0..greeting.len() {
        let mut wrong = greeting;
        wrong[byte] ^= 0x10;
        assert!(answer(&wrong).len() <= 9, "more than a refusal came");
    }
    assert_eq!(region.local().to_vec(), [0, 1, 2, 3]);

    // The same requests do their work after the right greeting.
    let mut stream = connect(handle);
    stream.write_all(&[&greeting[..], &requests].concat()).unwrap();
    eventually("the put arrives", || region.local().load(0).unwrap() != 0);
}

#[test]
fn the_owner_checks_access_and_bounds() {
    let agent = Way::Tcp.agent();
    let region = counting(&agent, 1 << 17, Access::Read).unwrap();
    let (handle, greeting) = (region.handle(), greeting_for(region.handle()));
    let write = |code| [record(code, 8, 0), vec![9; 8]].concat();
    for forbidden in [write(PUT), write(ACCUMULATE), record(LOCK, 1, 0), record(GET, 1 << 20, 0)] {
        let mut stream = admitted(handle, &greeting);
        stream.write_all(&in_stream(&frame(0, &forbidden))).unwrap();
        assert!(rest_of(stream).is_empty());
    }
    let mut stream = admitted(handle, &greeting);
    stream.write_all(&in_stream(&frame(0, &record(GET, 16, (1 << 20) - 8)))).unwrap();
    let mut reply = [0; 8 + 24 + 16];
    stream.read_exact(&mut reply).unwrap();
    assert_eq!((reply[0], reply[32]), (40, 11), "the reply is more than a refusal");
    assert!(region.local().to_vec().into_iter().eq(0..1 << 17));
}

#[test]
fn the_kernel_keeps_a_neighbour_from_writing_or_shortening_what_it_maps() {
    let region = counting(&Way::Mapped.agent(), 4, Access::Read).unwrap();
    let greeting = greeting_for(region.handle());
    let (socket, rings) = neighbour(region.handle(), &greeting, &[open(&greeting)]);
    let (file, mut word) = (next_file(&socket), [0; 8]);
    file.read_exact_at(&mut word, (64 << 10) + 24).unwrap();
    assert_eq!(u64::from_ne_bytes(word), 3);
    assert!(file.write_at(&[9], 64 << 10).is_err());
    assert!(file.set_len(0).is_err() && rings.set_len(0).is_err());
}

#[test]
fn clients_that_stall_cost_bounded_memory_and_delay_nobody() {
    let (server, handle) = Child::owner(Way::Mapped);
    let (agent, greeting) = (Way::Tcp.agent(), greeting_for(&handle));
    assert_serves(&agent, &handle);
    let (descriptors, resident) = (server.descriptors(), server.resident_kib());

    // Each frame asks for 16 MB, in pieces that are copied, and no reply is ever read.
    let gets = |_| record(GET, 2000, 8 * fastrand::u64(..WORDS as u64 - 250));
    let greedy = frame(0, &(0..8000).flat_map(gets).collect::<Vec<_>>());
    let streams = [(); 4].map(|()| {
        let mut stream = admitted(&handle, &greeting);
        stream.set_nonblocking(true).unwrap();
        let _ = stream.write_all(&in_stream(&greedy).repeat(50));
        stream
    });
    let line = neighbour(&handle, &greeting, &[open(&greeting), greedy]);
    let mut half_a_frame = admitted(&handle, &greeting);
    half_a_frame.write_all(&in_stream(&[0; 100_000])[..50_000]).unwrap();
    let silent = Vec::from_iter((0..400).map(|_| connect(&handle)));

    assert_serves(&agent, &handle);
    assert_serves(&Way::Rings.agent(), &handle);
    assert!(server.descriptors() <= descriptors + 256 + 9, "{}", server.descriptors());
    let grown = server.resident_kib().saturating_sub(resident);
    assert!(grown < 6 << 10, "the server has grown by {grown} KiB");
    drop((streams, line, half_a_frame, silent));
    eventually("all is let go", || server.descriptors() <= descriptors);
}

/// A frame that is nearly right, since one that is all noise fails at its first field.
fn generated_frame(random: &mut Rng) -> Vec<u8> {
    let mut records = Vec::new();
    for _ in 0..random.usize(1..6) {
        let code = if random.u8(..8) == 0 { random.u8(..20) } else { random.u8(..4) };
        let len = *random.choice(&[8, 8, 8, 64, 64, 4096, 1, 0, 16 << 10, 1 << 20]).unwrap();
        let offset = *random.choice(&[0, 8, 100, 4088, 4095, 4096, u64::MAX, 1 << 63]).unwrap();
        let (mut record, mut bytes) = (record(code, len, offset), u64::from(len));
        if random.u8(..4) == 0 {
            let count = *random.choice(&[2, 2, 3, 0, 1 << 14, u64::MAX]).unwrap();
            let stride = *random.choice(&[0, 8, -8, 4000, i64::MAX, i64::MIN]).unwrap();
            record[3] = 1;
            record.extend([count.to_ne_bytes(), stride.to_ne_bytes()].concat());
            bytes = bytes.saturating_mul(count);
        }
        record.extend((0..if code == GET { 0 } else { bytes.min(5000) }).map(|_| random.u8(1..)));
        records.extend(record);
    }
    let mut frame = frame(if random.u8(..16) == 0 { random.u16(..5) } else { 0 }, &records);
    for _ in 0..random.usize(..4).saturating_sub(1) {
        let at = random.usize(..frame.len().min(64));
        frame[at] = random.u8(..);
    }
    frame.truncate(if random.u8(..16) == 0 { random.usize(..frame.len()) } else { usize::MAX });
    frame
}

#[test]
fn generated_frames_stay_inside_what_is_granted() {
    let (agent, origin) = (Way::Rings.agent(), Way::Rings.agent());
    let mut memory = vec![0_u8; 3 * 4096];
    let middle = std::ptr::slice_from_raw_parts_mut(memory.as_mut_ptr().wrapping_add(4096), 4096);
    // SAFETY: the memory is not used again until the region has been freed.
    let writable = unsafe { agent.expose_borrowed(middle, Access::ReadWrite) }.unwrap();
    let readable = counting(&agent, 512, Access::Read).unwrap();
    let targets =
        [writable.handle(), readable.handle()].map(|handle| (handle, greeting_for(handle)));

    let first = setting("FUZZ_SEED", 0);
    for seed in first..first + setting("FUZZ_CASES", 600) {
        let mut random = Rng::with_seed(seed);
        let (handle, greeting) = &targets[random.usize(..2)];
        let frames = [open(greeting), generated_frame(&mut random), generated_frame(&mut random)];
        if random.bool() {
            let mut stream = connect(handle);
            let mut bytes =
                [greeting.to_vec(), frames.iter().flat_map(|f| in_stream(f)).collect()].concat();
            bytes.extend((0..random.usize(..20)).map(|_| random.u8(..)));
            let _ = stream.write_all(&bytes).and_then(|()| stream.shutdown(Shutdown::Write));
            rest_of(stream);
        } else {
            let (socket, rings) = neighbour(handle, greeting, &frames);
            // The count of what it has read, and the length of a message, while they are in use.
            rings.write_all_at(&random.u64(..).to_ne_bytes(), 4096).unwrap();
            rings
                .write_all_at(&random.u32(..).to_ne_bytes(), RING + 64 * random.u64(1..8))
                .unwrap();
            let _ = socket.shutdown(Shutdown::Write);
            rest_of(socket);
        }
        assert!(readable.local().to_vec().into_iter().eq(0..512), "seed {seed}");
    }
    assert_serves(&origin, readable.handle());
    writable.free().unwrap();
    let changed =
        Vec::from_iter(memory.chunks(4096).map(|page| page.iter().any(|&byte| byte != 0)));
    assert_eq!(changed, [false, true, false]);
}
