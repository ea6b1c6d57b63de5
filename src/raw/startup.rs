//! Start-up: the ranks exchange addresses, and find out which of them share a host.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::agreement::{agree, read_card};
use super::routing::Site;
use crate::bootstrap::Bootstrap;
use crate::config::{Config, Progress, Route, Settings};
use crate::error::{Result, ensure, error};
use crate::link::Host;
use crate::memory::{Arena, Block, Identity, Neighbour};
use crate::progress::{Bell, Engine, Runtime};
use crate::protocol::WIRE_VERSION;
use crate::ucx::{Transports, Worker};

/// What a rank tells all others. Its worker's address follows.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Card {
    identity: Identity,
    /// The settings on which routes depend.
    route: u16,
    shm: u16,
    native: u32,
}

/// What a rank sets up by itself.
struct Local {
    settings: Settings,
    worker: Worker,
    arena: Arc<Arena>,
    bell: Bell,
    lobby: Block,
    card: Card,
}

impl Local {
    fn new(config: &Config) -> Result<Self> {
        let settings = config.resolve()?;
        // Neighbours need UCX only on `rdma`, which `auto` picks only if there is an adapter for it.
        let transports = match settings.route {
            Some(Route::Rdma) if settings.shm => Transports::NetworkAndHost,
            _ => Transports::Network,
        };
        let (worker, arena, bell) = (Worker::new(transports)?, Arena::new()?, Bell::new()?);
        let (identity, lobby) = Identity::create(&arena, bell.descriptor())?;
        let route = settings.route.map_or(0, |route| 1 + route as u16);
        let card = Card {
            identity,
            route,
            shm: settings.shm.into(),
            native: worker.has_native_rma().into(),
        };
        Ok(Self { settings, worker, arena, bell, lobby, card })
    }
}

/// Returns the runtime, and the site of every rank.
pub(super) fn start(
    config: &Config,
    bootstrap: &mut dyn Bootstrap,
) -> Result<(Arc<Runtime>, Vec<Site>)> {
    let rank = bootstrap.rank();
    let local = Local::new(config);
    let mine = local.as_ref().map(|local| [bytes_of(&local.card), local.worker.address()].concat());
    let exchanged = agree(mine.map_err(Clone::clone), |mine| {
        same_version(WIRE_VERSION, mine, |mine| bootstrap.allgather(mine))
    })?;
    let Local { settings, worker, arena, bell, lobby, card: mine } = local?;

    let (mut cards, mut addresses) = (Vec::new(), Vec::new());
    for (other, card) in exchanged.iter().enumerate() {
        let (card, address) = read_card::<Card>(other, card)?;
        let alike = (card.route, card.shm) == (mine.route, mine.shm);
        ensure!(
            alike,
            Setting,
            "ranks {rank} and {other} differ in ONESIDED_ROUTE or ONESIDED_SHM, which must be the same on all"
        );
        cards.push(card);
        addresses.push(address.into());
    }

    // A host is named by its lowest rank. Ranks are neighbours if each has read that rank's token.
    let probed = probe(&mine.identity, &cards).and_then(|found| {
        ensure!(
            found.iter().any(|(other, _)| *other == rank),
            Resource,
            "cannot reach this rank's own shared memory; is /proc mounted?"
        );
        Ok(found)
    });
    let lowest = probed.as_ref().map(|found| (found[0].0 as u32).to_ne_bytes().to_vec());
    let hosts = agree(lowest.map_err(Clone::clone), |mine| bootstrap.allgather(mine))?;
    let site = |(other, host): (usize, &Vec<u8>)| {
        Ok(Site { host: read_card(other, host)?.0, native: cards[other].native != 0 })
    };
    let sites = hosts.iter().enumerate().map(site).collect::<Result<Vec<_>>>()?;
    let mut neighbours = probed?;
    neighbours.retain(|(other, _)| sites[*other].host == sites[rank].host);

    let host = Arc::new(
        Host::new(rank, arena, neighbours, settings.shm)
            .ok_or_else(|| error!(Bootstrap, "this rank is not on its own host"))?,
    );
    let engine = Engine::new(host.clone(), worker, addresses, &settings);
    let runtime = Arc::new(Runtime::new(settings, host, engine, bell, lobby));
    // A death on another host is noticed, and passed on, only by ranks that make progress.
    if runtime.settings.progress == Progress::Thread
        || runtime.host.all_near().count() < sites.len()
    {
        runtime.start_thread()?;
    }
    Ok((runtime, sites))
}

fn probe(mine: &Identity, cards: &[Card]) -> Result<Vec<(usize, Arc<Neighbour>)>> {
    let candidates =
        cards.iter().enumerate().filter(|(_, card)| mine.may_neighbour(&card.identity));
    let probe = |(rank, card): (usize, &Card)| {
        Neighbour::probe(card.identity).map(|found| Some((rank, Arc::new(found?)))).transpose()
    };
    candidates.filter_map(probe).collect()
}

/// The first exchange. In every release its messages begin with the wire version, as four
/// little-endian bytes, so that no release misreads another's.
fn same_version(
    version: u32,
    mine: &[u8],
    allgather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<Vec<Vec<u8>>> {
    let all = allgather(&[&version.to_le_bytes(), mine].concat())?;
    let open = |(rank, message): (usize, Vec<u8>)| {
        let (theirs, rest) = message
            .split_first_chunk()
            .map_or((0, &[][..]), |(theirs, rest)| (u32::from_le_bytes(*theirs), rest));
        ensure!(
            theirs == version,
            Protocol,
            "rank {rank} speaks wire version {theirs}, and this rank {version}; run one release of onesided on all ranks"
        );
        Ok(rest.to_vec())
    };
    all.into_iter().enumerate().map(open).collect()
}
