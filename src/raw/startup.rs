//! Start-up: the ranks find out which of them share a host, and then exchange the addresses of
//! workers that open only what the job needs.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::agreement::{agree, read_card};
use super::routing::Site;
use crate::bootstrap::Bootstrap;
use crate::config::{Config, Progress, Route, Settings};
use crate::error::{Result, ensure};
use crate::link::Host;
use crate::platform::{Arena, Bell, Doorbell, Identity, Needs, Net, Survey, Transports};
use crate::progress::{Engine, Runtime};
use crate::protocol::WIRE_VERSION;

/// What a rank tells all others first.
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
    survey: Survey,
    doorbell: Arc<Doorbell>,
}

impl Local {
    fn new(config: &Config) -> Result<Self> {
        let settings = config.resolve()?;
        let survey = Survey::new(transports(&settings))?;
        let doorbell = Arc::new(Doorbell::new(Arena::new()?)?);
        Ok(Self { settings, survey, doorbell })
    }

    fn card(&self) -> Card {
        Card {
            identity: self.doorbell.identity(),
            route: self.settings.route.map_or(0, |route| 1 + route as u16),
            shm: self.settings.shm.into(),
            native: self.survey.has_native_rma().into(),
        }
    }

    /// Reaches the neighbours, and makes a worker for the rest.
    fn connect(&self, rank: usize, cards: &[Card]) -> Result<(Host, Net, Bell)> {
        let (settings, mine, mut neighbours) = (&self.settings, cards[rank], Vec::new());
        // Each starts with the next rank, so that they do not all queue at one doorbell.
        for other in (rank + 1..cards.len()).chain(0..rank) {
            ensure!(
                (cards[other].route, cards[other].shm) == (mine.route, mine.shm),
                Setting,
                "ranks {rank} and {other} differ in ONESIDED_ROUTE or ONESIDED_SHM, which must be the same on all"
            );
            let found = self.doorbell.reach(&cards[other].identity)?;
            neighbours.extend(found.map(|neighbour| (other, Arc::new(neighbour))));
        }
        let host = Host::new(rank, self.doorbell.clone(), neighbours, settings.shm)?;

        let forced = settings.route == Some(Route::Rdma);
        let needs = if forced || host.all_near().count() < cards.len() {
            // A rank without an adapter takes `rdma` too, in a window with ranks that have one.
            let chosen = settings.route.is_none() && cards.iter().any(|card| card.native != 0);
            Needs {
                transports: transports(settings),
                rma: forced || chosen,
                peers: cards.len(),
                processes_on_host: host.population(),
            }
        } else {
            Needs::messages(Transports::Only("self"))
        };
        let network = Net::new(&self.survey, needs)?;
        let bell = Bell::new(self.doorbell.clone(), &network)?;
        Ok((host, network, bell))
    }
}

/// Neighbours need UCX only on `rdma`, which `auto` picks only if there is an adapter for it.
fn transports(settings: &Settings) -> Transports {
    match settings.route {
        Some(Route::Rdma) if settings.shm => Transports::NetworkAndHost,
        _ => Transports::Network,
    }
}

/// Returns the runtime, and the site of every rank.
pub(super) fn start(
    config: &Config,
    bootstrap: &mut dyn Bootstrap,
) -> Result<(Arc<Runtime>, Vec<Site>)> {
    match Local::new(config) {
        Ok(local) => local
            .doorbell
            .clone()
            .answer_during(|answering| start_with(answering.map(|()| local), bootstrap)),
        failed => start_with(failed, bootstrap),
    }
}

fn start_with(
    local: Result<Local>,
    bootstrap: &mut dyn Bootstrap,
) -> Result<(Arc<Runtime>, Vec<Site>)> {
    let rank = bootstrap.rank();
    let mine = local.as_ref().map(|local| bytes_of(&local.card()).to_vec());
    let cards = agree(mine.map_err(Clone::clone), |mine| {
        same_version(WIRE_VERSION, mine, |mine| bootstrap.allgather(mine))
    })?;
    let cards = cards.iter().enumerate().map(|(other, card)| Ok(read_card(other, card)?.0));
    let (local, cards) = (local?, cards.collect::<Result<Vec<Card>>>()?);

    // A host is named by its lowest rank.
    let connected = local.connect(rank, &cards);
    let mine = connected.as_ref().map(|(host, network, _)| {
        let lowest = host.all_neighbours().next().map_or(rank, |(lowest, _)| lowest);
        [bytes_of(&(lowest as u32)), network.address()].concat()
    });
    let answers = agree(mine.map_err(Clone::clone), |mine| bootstrap.allgather(mine))?;
    let (mut sites, mut addresses) = (Vec::new(), Vec::new());
    for (other, answer) in answers.iter().enumerate() {
        let (host, address) = read_card(other, answer)?;
        sites.push(Site { host, native: cards[other].native != 0 });
        addresses.push(address.into());
    }
    let (Local { settings, .. }, (host, network, bell)) = (local, connected?);
    if rank == 0 && settings.shm {
        warn_of_a_divided_machine(&cards, &sites);
    }

    let host = Arc::new(host);
    let engine = Engine::new(host.clone(), network, addresses, &settings);
    let runtime = Arc::new(Runtime::new(settings, host, engine, bell));
    // A death on another host is noticed, and passed on, only by ranks that make progress.
    if runtime.settings.progress == Progress::Thread
        || runtime.host.all_near().count() < sites.len()
    {
        runtime.start_thread()?;
    }
    Ok((runtime, sites))
}

fn warn_of_a_divided_machine(cards: &[Card], sites: &[Site]) {
    let mut first_on = HashMap::new();
    let divided = cards.iter().enumerate().find_map(|(rank, card)| {
        let first = *first_on.entry(card.identity.machine()).or_insert(rank);
        (sites[first].host != sites[rank].host).then_some((first, rank))
    });
    if let Some((one, other)) = divided {
        let line = format!(
            "onesided: warning: ranks {one} and {other} are on one host but cannot share memory, \
             so they use the network; give their containers the same /dev/shm and network namespace\n"
        );
        eprint!("{line}");
    }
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
