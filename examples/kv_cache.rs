//! A server of cache blocks, and clients that come and go. It needs no launcher:
//! `cargo run --example kv_cache`.
//!
//! The server exposes its blocks, and starts this program again for each client. The first is killed
//! in the middle of a transfer, and the second checks every block.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

use onesided::{Access, Agent, Config, Wait};

const BLOCKS: usize = 4096;
const BLOCK: usize = 1024;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let agent = Agent::start(&Config::new())?;
    match std::env::args().nth(1) {
        None => serve(&agent),
        Some(role) => read(&agent, role == "for-ever"),
    }
}

fn serve(agent: &Agent) -> Result<()> {
    let cache = agent.allocate::<u32>(BLOCKS * BLOCK, Access::Read)?;
    (0..BLOCKS).try_for_each(|block| cache.local().write(block * BLOCK, &[block as u32; BLOCK]))?;

    let mut doomed = start_client("for-ever", cache.handle())?;
    BufReader::new(doomed.stdout.take().ok_or("no pipe")?).read_line(&mut String::new())?;
    doomed.kill()?;
    doomed.wait()?;
    println!("a client was killed in the middle of a transfer");

    if !start_client("once", cache.handle())?.wait()?.success() {
        return Err("the second client failed".into());
    }
    cache.wait_notifications(0, 1, Wait::new())?;
    println!("the next found {BLOCKS} blocks right");
    Ok(cache.free()?)
}

/// A handle is plain bytes, so a pipe will do.
fn start_client(role: &str, handle: &[u8]) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut client = command.arg(role).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    client.stdin.take().ok_or("no pipe")?.write_all(handle)?;
    Ok(client)
}

fn read(agent: &Agent, for_ever: bool) -> Result<()> {
    let mut handle = Vec::new();
    io::stdin().read_to_end(&mut handle)?;
    let cache = agent.open::<u32>(&handle)?;

    let blocks = Vec::from_iter((0..BLOCKS).map(|row| row * 1237 % BLOCKS));
    let local = Vec::from_iter((0..BLOCKS).map(|row| row * BLOCK));
    let remote = Vec::from_iter(blocks.iter().map(|block| block * BLOCK));
    let batch = cache.prepare(&local, &remote, &[BLOCK; BLOCKS], BLOCKS * BLOCK)?;
    let mut request = cache.rget_batch(&batch, vec![0; BLOCKS * BLOCK])?;
    if for_ever {
        println!("reading");
        loop {
            request = cache.rget_batch(&batch, request.wait()?)?;
        }
    }
    let rows = request.wait()?;
    if !rows.chunks(BLOCK).zip(blocks).all(|(row, block)| row == [block as u32; BLOCK]) {
        return Err("a block is wrong".into());
    }
    cache.notify(0)?;
    Ok(cache.flush(Wait::new())?)
}
