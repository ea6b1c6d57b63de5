//! The ways in which two agents meet, and agents in other processes.

use std::io::{BufRead, BufReader, Read};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use onesided::{Access, Agent, Config, ErrorKind, Exposed, Op, Result, Route};

/// The words of a [`Role::Owner`]'s region. A read of them all is far more than a socket holds.
pub const WORDS: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Mapped,
    Rings,
    Tcp,
    Rdma,
}

pub const WAYS: [Way; 4] = [Way::Mapped, Way::Rings, Way::Tcp, Way::Rdma];

pub fn patience() -> Duration {
    harness::scaled(Duration::from_secs(40))
}

impl Way {
    pub fn config(self) -> Config {
        let config = Config::new().timeout(patience()).route(None).shm(true).listen("lo");
        match self {
            Self::Mapped => config,
            Self::Rings => config.route(Route::Framed),
            Self::Tcp => config.route(Route::Framed).shm(false),
            Self::Rdma => config.route(Route::Rdma).shm(false),
        }
    }

    pub fn agent(self) -> Agent {
        Agent::start(&self.config()).unwrap()
    }

    /// To an allocated region.
    pub fn route(self) -> Route {
        match self {
            Self::Mapped => Route::Mapped,
            Self::Rings | Self::Tcp => Route::Framed,
            Self::Rdma => Route::Rdma,
        }
    }
}

/// `AGENT_WAY` narrows them to one.
pub fn on_every_way(test: impl Fn(Way) -> Result<()>) {
    let is_wanted =
        |way: &Way| env::var("AGENT_WAY").ok().is_none_or(|it| it == format!("{way:?}"));
    for way in WAYS.into_iter().filter(is_wanted) {
        eprintln!("on {way:?}");
        test(way).unwrap();
    }
}

/// A region in which each word holds its index.
pub fn counting(agent: &Agent, len: usize, access: Access) -> Result<Exposed<u64>> {
    let region = agent.allocate(len, access)?;
    region.local().write(0, &Vec::from_iter(0..len as u64))?;
    Ok(region)
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = outcome else { panic!("it succeeded, where {kind:?} was due") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < patience(), "waited in vain until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Says the handle of [`WORDS`] counting words.
    Owner,
    /// As an owner, but says its metadata.
    Peer,
    /// Reads all of a region again and again.
    Reader,
    /// Puts and accumulates ever larger numbers, until it fails with an error that it says.
    Writer,
}

/// Is killed on drop, and ends by itself if the test's process does.
pub struct Child {
    process: process::Child,
    lines: Receiver<String>,
}

impl Child {
    /// `argument` is a handle, or where an owner listens.
    pub fn start(role: Role, way: Way, argument: &[u8]) -> Self {
        Self::start_with(role, way, argument, &[])
    }

    pub fn start_with(role: Role, way: Way, argument: &[u8], variables: &[(&str, &str)]) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args(["--exact", "support::child", "--ignored", "--nocapture"])
            .env("AGENT_CHILD", format!("{role:?} {way:?} {}", hex(argument)))
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, (sender, lines)) = (process.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(|line| line.ok()) {
                let _ = line.split_once("said ").map(|(_, said)| sender.send(said.to_owned()));
            }
        });
        Self { process, lines }
    }

    pub fn owner(way: Way) -> (Self, Vec<u8>) {
        let owner = Self::start(Role::Owner, way, b"lo");
        let handle = unhex(&owner.line());
        (owner, handle)
    }

    pub fn peer(way: Way) -> (Self, Vec<u8>) {
        let peer = Self::start(Role::Peer, way, b"lo");
        let metadata = unhex(&peer.line());
        (peer, metadata)
    }

    /// Returns once it is in the middle of its transfers.
    pub fn at_work(role: Role, way: Way, handle: &[u8]) -> Self {
        let child = Self::start(role, way, handle);
        assert_eq!(child.line(), "at work");
        child
    }

    pub fn line(&self) -> String {
        self.lines.recv_timeout(patience()).expect("the child says something")
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }

    pub fn mappings(&self) -> usize {
        fs::read_to_string(format!("/proc/{}/maps", self.id())).unwrap().lines().count()
    }

    pub fn resident_kib(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.trim().trim_end_matches(" kB").parse().unwrap()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn unhex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

#[test]
#[ignore = "it is what the other tests start"]
fn child() -> Result<()> {
    let Ok(task) = env::var("AGENT_CHILD") else { return Ok(()) };
    thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        process::exit(0);
    });
    let [role, way, argument] = Vec::from_iter(task.split(' '))[..] else { panic!("{task}") };
    let way = WAYS.into_iter().find(|known| format!("{known:?}") == way).unwrap();
    let argument = unhex(argument);
    if matches!(role, "Owner" | "Peer") {
        let agent = Agent::start(&way.config().listen(String::from_utf8(argument).unwrap()))?;
        let region = counting(&agent, WORDS, Access::ReadWrite)?;
        let said = if role == "Peer" { &agent.metadata()? } else { region.handle() };
        println!("said {}", hex(said));
        loop {
            thread::park();
        }
    }
    let remote = way.agent().open::<u64>(&argument)?;
    let work = |round: u64| {
        let requests = match role {
            "Reader" => vec![remote.rget(vec![0; remote.len()], 0)?],
            _ => vec![
                remote.rput(vec![round; remote.len() - 1], 1)?,
                remote.raccumulate(vec![1], 0, Op::Sum)?,
            ],
        };
        if round == if role == "Reader" { 1 } else { 2 } {
            println!("said at work");
        }
        onesided::Request::wait_all(requests)
    };
    let error = (1..).find_map(|round| work(round).err()).unwrap();
    println!("said {:?}", error.kind());
    Ok(())
}
