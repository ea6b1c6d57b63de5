//! Agents that own regions and visit each other's, while everything ends at random points.
//!
//! The checks follow the endings that docs/agents.md promises.

mod board;
mod closing;
mod owner;
mod plan;
mod transfers;
mod visitor;

use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use onesided::machine::{
    Ending, Outcome, compute, expect_silences, has_printed, note, threads, until,
};
use onesided::{Agent, Result};

use self::board::Board;
use self::owner::Owner;
use self::plan::Exit;
pub use self::plan::Plan;
pub use self::transfers::Transfers;
use self::visitor::Account;
use crate::seeds::Seeded;
use crate::support::impatiently;

/// Whatever is on its way has landed after this long.
const SETTLING: Duration = Duration::from_millis(12);

impl Seeded for Plan {
    const FAMILY: &str = "agents";
    const SEEDS: u64 = 200;
    const SIGHTS: &[&str] = &[
        "mapped",
        "framed on one host",
        "framed between hosts",
        "rdma",
        "revoked",
        "closed in use",
        "owner lost",
    ];

    fn new(seed: u64) -> Self {
        Self::draw(seed)
    }

    fn name(&self) -> String {
        format!("{} agents", self.processes.len())
    }

    fn run(&self, is_traced: bool) -> (Outcome<()>, Vec<&'static str>) {
        let board = Board::new(self);
        // SAFETY: the board takes only numbers, and addresses for this run.
        let outcome =
            unsafe { self.cluster.run_apart(self.seed, is_traced, |me| live(&board, me)) };
        (outcome, board.sights())
    }

    fn complaint(&self, outcome: &Outcome<()>) -> Option<String> {
        let mut endings = outcome.endings.iter().enumerate();
        let undue = endings.find(|(_, end)| matches!(end, Ending::Failed(_) | Ending::Aborted(_)));
        outcome
            .violation
            .clone()
            .or(undue.map(|(rank, end)| format!("rank {rank} ends as {end:?}")))
    }
}

/// The life of one process, which has a thread for each of its parts.
fn live(board: &Board, me: usize) -> Result<()> {
    let (plan, process) = (board.plan, &board.plan.processes[me]);
    let agent = Agent::start(&process.config)?;
    let regions = (0..plan.regions.len()).filter(|&region| plan.regions[region].owner == me);
    let owners = regions.map(|region| Owner::expose(board, &agent, region));
    let owners = owners.collect::<Result<Vec<_>>>()?;
    let visits = (0..plan.visits.len()).filter(|&visit| plan.visits[visit].origin == me);
    let accounts = Vec::from_iter(visits.map(|visit| Mutex::new(Account::new(board, visit))));

    let close = |rng: &mut Rng| {
        board.update(|facts| facts.is_closing[me] = true);
        accounts.iter().for_each(|account| account.lock().unwrap().begin_call());
        let closed = impatiently(rng, |wait| agent.close(wait));
        accounts.iter().for_each(|account| account.lock().unwrap().end_call(closed.is_err()));
        note(format_args!("has closed its agent: {closed:?}"));
        match closed {
            Ok(()) => {
                accounts.iter().for_each(|account| account.lock().unwrap().note_close());
                owners.iter().for_each(Owner::take_back);
            }
            Err(error) => {
                let is_due = |account: &Mutex<Account>| account.lock().unwrap().may_fail(&error);
                assert!(accounts.iter().any(is_due), "an agent cannot close: {error:?}");
            }
        }
    };
    let rng = || Rng::with_seed(process.seed);
    let mut parts: Vec<Box<dyn Fn() + Sync>> = Vec::new();
    for owner in &owners {
        parts.extend([Box::new(|| owner.serve()) as _, Box::new(|| owner.keep_storing()) as _]);
    }
    for account in &accounts {
        parts.push(Box::new(|| visitor::visit(&agent, account)));
    }
    if let Exit::CloseAfter(operations) = process.exit {
        parts.push(Box::new(move || {
            let rng = &mut rng();
            await_moment(board, rng, operations, |visit| plan.concerns(visit, me));
            if (0..plan.visits.len()).any(|it| plan.visits[it].origin == me && !board.is_over(it)) {
                // An owner whose grant is never answered waits for what might be on its way.
                expect_silences();
            }
            close(rng);
        }));
    }
    threads(parts.len(), |part| parts[part]());
    if process.exit == Exit::Close {
        close(&mut rng());
    }
    if process.lingers {
        compute(SETTLING);
    }
    owners.iter().for_each(Owner::check_quiet);
    let requests = Vec::from_iter(accounts.iter().map(|it| it.lock().unwrap().check_quiet()));
    // Nothing looks at the regions any more, which go with the agent.
    board.update(|facts| facts.is_closing[me] = true);
    owners.iter().for_each(Owner::hide);
    drop(parts);
    drop((requests, owners, agent));
    if !has_printed() {
        accounts.iter().for_each(|account| account.lock().unwrap().note_close());
    }
    Ok(())
}

/// Returns some time after the chosen visits have begun that many operations, or have ended.
fn await_moment(board: &Board, rng: &mut Rng, operations: usize, chosen: impl Fn(usize) -> bool) {
    let visits = || (0..board.plan.visits.len()).filter(|&visit| chosen(visit));
    let begun =
        || visits().map(|visit| board.read(|facts| facts.visits[visit].begun)).sum::<usize>();
    until(|| begun() >= operations || visits().all(|visit| board.is_over(visit)));
    pause(rng);
}

/// From nothing to a millisecond, with every order of magnitude as likely as any other.
fn pause(rng: &mut Rng) {
    let bits = rng.u32(..=20);
    compute(Duration::from_nanos(rng.u64(..1 << bits)));
}
