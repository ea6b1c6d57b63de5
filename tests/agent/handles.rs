//! Handles that are damaged, foreign or old, and places to listen that are no good.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use onesided::{Access, Agent, ErrorKind, Result, Wait};

use crate::support::{Way, assert_fails, counting, on_every_way};

// Where the fields of version 1 lie.
const VERSION: usize = 4;
const KIND: usize = 8;
pub const PORT: usize = 25;
const KERNEL: usize = 27;
pub const AGENT: usize = 35;
const NUMBER: usize = 51;
const SECRET: usize = 59;

/// The handle with other bytes at `at`, and a checksum that fits.
pub fn changed(handle: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    let mut handle = handle[..handle.len() - 4].to_vec();
    handle[at..][..bytes.len()].copy_from_slice(bytes);
    handle.extend(crc32fast::hash(&handle).to_le_bytes());
    handle
}

#[test]
fn a_bad_handle_gets_an_error_that_says_how() {
    let agent = Way::Mapped.agent();
    let region = counting(&agent, 4, Access::Read).unwrap();
    let (handle, open) = (region.handle(), |handle: &[u8]| agent.open::<u64>(handle));
    for len in 0..handle.len() {
        assert_fails(open(&handle[..len]), ErrorKind::Handle, "truncated");
    }
    for bit in 64..8 * handle.len() {
        let mut flipped = handle.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert_fails(open(&flipped), ErrorKind::Handle, "corrupt");
    }
    assert_fails(open(&[handle, b"\n"].concat()), ErrorKind::Handle, "corrupt");
    assert_fails(open(b"{\"agent\": \"prefill-0\"}"), ErrorKind::Handle, "foreign");
    assert_fails(open(&changed(handle, VERSION, &[2])), ErrorKind::Handle, "version 2");
    assert_fails(open(&changed(handle, KIND, &[1])), ErrorKind::Handle, "GPU");
    assert_fails(open(&changed(handle, KERNEL, &[0; 8])), ErrorKind::Setting, "ONESIDED_LISTEN");
    open(handle).unwrap();
}

#[test]
fn a_secret_opens_one_region_and_no_other() {
    on_every_way(|way| {
        let (owner, origin) = (way.agent(), way.agent());
        let [mine, other] = [(); 2].map(|()| counting(&owner, 4, Access::Read).unwrap());
        let forged = [
            changed(mine.handle(), SECRET, &[0; 16]),
            changed(mine.handle(), NUMBER, &other.handle()[NUMBER..SECRET]),
            changed(mine.handle(), NUMBER, &[99]),
        ];
        // The first are refused at the greeting, and the second along a line that is open.
        let mut open = Vec::new();
        for _ in 0..2 {
            for handle in &forged {
                assert_fails(origin.open::<u64>(handle), ErrorKind::Handle, "secret");
            }
            open.push(origin.open::<u64>(mine.handle())?);
        }
        Ok(())
    });
}

#[test]
fn another_program_at_the_port_makes_a_handle_stale() {
    let agent = Way::Tcp.agent();
    let region = counting(&agent, 4, Access::Read).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let handle = changed(region.handle(), PORT, &server.local_addr().unwrap().port().to_le_bytes());
    thread::spawn(move || {
        let mut caller = server.accept().unwrap().0;
        caller.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        caller.read_to_end(&mut Vec::new())
    });
    assert_fails(agent.open::<u64>(&handle), ErrorKind::PeerFailed, "another program");
}

#[test]
fn a_place_to_listen_is_checked() {
    let start = |place: &str| Agent::start(&Way::Tcp.config().listen(place));
    assert_fails(start("no/such"), ErrorKind::Setting, "lo");
    let everywhere = Way::Tcp.config().advertise("0.0.0.0");
    assert_fails(Agent::start(&everywhere), ErrorKind::Setting, "ONESIDED_ADVERTISE: peers cannot");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let agent = start(&taken.local_addr().unwrap().to_string()).unwrap();
    assert_fails(agent.allocate::<u8>(1, Access::Read), ErrorKind::Resource, "cannot listen on");
}

#[test]
fn peers_are_sent_to_the_advertised_address() -> Result<()> {
    // As a container's host would, the test forwards one connection from another address and port.
    let outside = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = outside.local_addr().unwrap().port();
    let inside = format!("127.0.0.2:{port}");
    let owner = Agent::start(&Way::Tcp.config().listen(&inside).advertise("localhost"))?;
    let region = counting(&owner, 2, Access::Read)?;
    thread::spawn(move || {
        let ends = (outside.accept().unwrap().0, TcpStream::connect(inside).unwrap());
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &ends.0, &mut &ends.1));
            io::copy(&mut &ends.1, &mut &ends.0)
        })
    });
    let origin = Way::Tcp.agent();
    let peer = origin.connect(&owner.metadata()?, Wait::new())?;
    assert_eq!(peer.regions()[0].len(), 16);
    assert_eq!(origin.open::<u64>(region.handle())?.rget(vec![0; 2], 0)?.wait()?, [0, 1]);
    assert_eq!(region.handle()[PORT - 4..PORT], [127, 0, 0, 1]);

    let moved = Agent::start(&Way::Tcp.config().advertise("127.0.0.3:7000"))?;
    let handle = counting(&moved, 1, Access::Read)?.handle().to_vec();
    assert_eq!(handle[PORT - 4..PORT + 2], [127, 0, 0, 3, 0x58, 0x1b]);
    Ok(())
}
