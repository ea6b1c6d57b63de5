//! PMI-1: lines of `key=value` on an inherited socket. MPICH's Hydra and Slurm serve it.

use std::env;
use std::fmt::{Display, Write as _};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::str::FromStr;

use super::{Bootstrap, Seat, exit_guard};
use crate::error::{ensure, error};
use crate::memory::Uninherited;
use crate::{Error, Result};

/// Hydra 4 cuts values at 1,023 characters and reports success. Each byte takes two.
const CHUNK_BYTES: usize = 480;

/// Ends a value that continues under the next key. Any other ends in [`LAST`].
const MORE: char = '+';
const LAST: char = '.';

pub(super) struct Pmi1 {
    socket: BufReader<Uninherited<UnixStream>>,
    rank: usize,
    size: usize,
    store: String,
    round: usize,
}

impl Pmi1 {
    pub fn join() -> Result<Self> {
        let (rank, size) = (number("PMI_RANK")?, number("PMI_SIZE")?);
        ensure!(rank < size, Bootstrap, "PMI_RANK={rank} is not below PMI_SIZE={size}");
        let fd: u16 = number("PMI_FD")?;
        let socket = inherited_socket(fd.into()).map_err(|cause| {
            error!(Bootstrap, "PMI_FD={fd} is not the launcher's socket: {cause}")
        })?;

        let socket = BufReader::new(Uninherited::new(socket));
        let mut client = Self { socket, rank, size, store: String::new(), round: 0 };
        client.ask("init pmi_version=1 pmi_subversion=1")?;
        client.store = client.ask("get_my_kvsname")?.field("kvsname")?.to_owned();
        exit_guard::arm();
        Ok(client)
    }

    fn ask(&mut self, command: impl Display) -> Result<Reply> {
        self.send(command)?;
        let mut line = Vec::new();
        self.socket.read_until(b'\n', &mut line).map_err(lost)?;
        if !line.ends_with(b"\n") {
            return Err(lost(ErrorKind::UnexpectedEof.into()));
        }
        Reply::new(&line)
    }

    fn send(&mut self, command: impl Display) -> Result<()> {
        (&**self.socket.get_ref()).write_all(format!("cmd={command}\n").as_bytes()).map_err(lost)
    }

    fn fetch(&mut self, rank: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for chunk in 0.. {
            let reply = self.ask(format!("get {}", self.key(rank, chunk)))?;
            let more = decode(reply.field("value")?, &mut bytes)
                .ok_or_else(|| error!(Bootstrap, "the launcher garbled rank {rank}'s address"))?;
            if !more {
                break;
            }
        }
        Ok(bytes)
    }

    fn key(&self, rank: usize, chunk: usize) -> String {
        format!("kvsname={} key=onesided-{}-{rank}-{chunk}", self.store, self.round)
    }
}

impl Bootstrap for Pmi1 {
    fn seat(&self) -> Seat {
        Seat { launcher: "pmi1", rank: self.rank, size: self.size }
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.round += 1;
        for (chunk, value) in encode(mine).enumerate() {
            self.ask(format!("put {} value={value}", self.key(self.rank, chunk)))?;
        }
        self.ask("barrier_in")?;
        (0..self.size).map(|rank| self.fetch(rank)).collect()
    }

    fn finalize(&mut self) -> Result<()> {
        exit_guard::disarm();
        self.ask("finalize").map(drop)
    }

    fn abort(&mut self, status: i32, _message: &str) {
        // If the launcher is gone, the job is ending anyway.
        let _ = self.send(format_args!("abort exitcode={status}"));
    }
}

/// One line from the launcher. Its fields and their order differ between versions.
struct Reply(String);

impl Reply {
    fn new(line: &[u8]) -> Result<Self> {
        let reply = Self(String::from_utf8_lossy(line).trim_end().to_owned());
        let refused = reply.field("rc").is_ok_and(|code| code != "0");
        ensure!(!refused, Bootstrap, "the launcher refused a PMI request: {}", reply.0);
        Ok(reply)
    }

    fn field(&self, name: &str) -> Result<&str> {
        let mut fields = self.0.split(' ').filter_map(|field| field.split_once('='));
        fields
            .find_map(|(key, value)| (key == name).then_some(value))
            .ok_or_else(|| error!(Bootstrap, "the launcher's reply has no {name}: {}", self.0))
    }
}

fn encode(bytes: &[u8]) -> impl Iterator<Item = String> {
    let chunks = bytes.len().div_ceil(CHUNK_BYTES).max(1);
    (0..chunks).map(move |chunk| {
        let mut value = String::new();
        for byte in bytes.iter().skip(chunk * CHUNK_BYTES).take(CHUNK_BYTES) {
            let _ = write!(value, "{byte:02x}");
        }
        value.push(if chunk + 1 < chunks { MORE } else { LAST });
        value
    })
}

/// Appends one value's bytes, and says whether more follow.
fn decode(value: &str, bytes: &mut Vec<u8>) -> Option<bool> {
    let digits = value.strip_suffix([MORE, LAST])?;
    for at in (0..digits.len()).step_by(2) {
        bytes.push(u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()?);
    }
    Some(value.ends_with(MORE))
}

fn number<T: FromStr>(name: &str) -> Result<T> {
    let value = env::var(name).unwrap_or_default();
    value.parse().map_err(|_| error!(Bootstrap, "the launcher's {name}={value:?} is not a number"))
}

/// A duplicate, so that the descriptor itself stays open until the process ends or runs another
/// program.
fn inherited_socket(fd: RawFd) -> io::Result<UnixStream> {
    // SAFETY: the borrow only serves calls that fail cleanly if `fd` is not open.
    let original = unsafe { BorrowedFd::borrow_raw(fd) };
    let file = File::from(original.try_clone_to_owned()?);
    if !file.metadata()?.file_type().is_socket() {
        return Err(io::Error::from_raw_os_error(libc::ENOTSOCK));
    }
    rustix::io::fcntl_setfd(original, rustix::io::FdFlags::CLOEXEC)?;
    Ok(OwnedFd::from(file).into())
}

fn lost(cause: io::Error) -> Error {
    error!(Bootstrap, "lost the launcher's PMI connection: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_fit_hydra_and_round_trip() {
        for len in [0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 5000] {
            let sent: Vec<u8> = (0..len).map(|i| i as u8).collect();
            let (mut received, mut more) = (Vec::new(), true);
            for value in encode(&sent) {
                assert!(more && value.len() < 1023);
                more = decode(&value, &mut received).unwrap();
            }
            assert!(!more && received == sent);
        }
    }

    #[test]
    fn a_cut_value_is_noticed() {
        for value in ["", "00ff", "0.", "zz."] {
            assert_eq!(decode(value, &mut Vec::new()), None);
        }
    }

    #[test]
    fn replies_are_read_by_key() {
        let reply = Reply::new(b"cmd=get_result value=ab. found=TRUE rc=0\n").unwrap();
        assert_eq!(reply.field("value").unwrap(), "ab.");
        assert!(Reply::new(b"cmd=get_result rc=-1 msg=key_not_found\n").is_err());
    }
}
