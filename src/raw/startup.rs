//! Start-up: the ranks find out which of them share a host, and then exchange the addresses of
//! workers that open only what the job needs.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of};

use crate::bootstrap::Bootstrap;
use crate::collective::{agree, read_card};
use crate::config::{Config, Progress, Route, Settings};
use crate::error::{Result, ensure, warn};
use crate::platform::{self, Arena, Bell, Doorbell, Identity, Inventory, Needs, Net, Transports};
use crate::profile::{Profile, wall_clock};
use crate::protocol::WIRE_VERSION;
use crate::ranks::{Host, Ranks, peer};
use crate::transport::{Engine, Local, Roster, Site};
use crate::wait::{Job, Runtime};

/// What a rank tells all others first.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Card {
    identity: Identity,
    /// The settings on which routes depend.
    route: u16,
    shm: u16,
    native_rma: u8,
    adapter_atomics: u8,
    names_transports: u8,
    /// The binary logarithm of what its arena can hold.
    capacity: u8,
    /// The time if it keeps a profile, and else 0. The first such names the job.
    job: u64,
    /// Random bits. Those of rank 0 mark the job's messages, so that no other job applies them.
    secret: u64,
}

impl Card {
    /// Its host is not known yet.
    fn site(&self) -> Site {
        Site {
            host: 0,
            native_rma: self.native_rma != 0,
            adapter_atomics: self.adapter_atomics != 0,
        }
    }
}

/// What a rank sets up by itself.
struct Preparation {
    settings: Settings,
    inventory: Inventory,
    doorbell: Arc<Doorbell>,
    secret: u64,
}

impl Preparation {
    fn new(arena: Option<Arc<Arena>>, config: &Config) -> Result<Self> {
        let settings = config.resolve()?;
        let inventory = Inventory::new(transports(&settings))?;
        let doorbell = Arc::new(Doorbell::new(arena.map_or_else(Arena::new, Ok)?)?);
        Ok(Self { settings, inventory, doorbell, secret: platform::random()? as u64 })
    }

    fn card(&self) -> Card {
        Card {
            identity: self.doorbell.identity(),
            route: self.settings.route.map_or(0, |route| 1 + route as u16),
            shm: self.settings.shm.into(),
            native_rma: self.inventory.has_native_rma().into(),
            adapter_atomics: self.inventory.has_adapter_atomics().into(),
            names_transports: self.inventory.is_users_list().into(),
            capacity: self.doorbell.arena().capacity().ilog2() as u8,
            job: self.settings.profile.as_ref().map_or(0, |_| wall_clock()),
            secret: self.secret,
        }
    }

    /// Reaches the neighbours, and makes a worker for the rest.
    fn connect(&self, rank: usize, cards: &[Card]) -> Result<(Host, Engine, Bell)> {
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
        neighbours.sort_by_key(|(rank, _)| *rank);
        let (process, arena) = (Arc::new(self.doorbell.owner()?), self.doorbell.arena().clone());
        let host = Host { rank, process, arena, neighbours, shm: settings.shm };

        let forced = settings.route == Some(Route::Rdma);
        let needs = if forced || host.near() < cards.len() {
            // A rank without an adapter takes `rdma` too, in a window with ranks that have one.
            let chosen = settings.route.is_none() && cards.iter().any(|card| card.native_rma != 0);
            Needs {
                transports: if all_have_adapters(cards) {
                    Transports::Adapters
                } else {
                    transports(settings)
                },
                rma: forced || chosen,
                peers: cards.len(),
                processes_on_host: host.population(),
            }
        } else {
            Needs::messages(Transports::Only("self"))
        };
        let network = Net::new(&self.inventory, needs)?;
        let bell = Bell::new(self.doorbell.clone(), &network)?;
        let (id, job, process) = (peer(rank), cards[0].secret, host.process.clone());
        let mut transport =
            Engine::new(Local { id, job, process, network, poller: None }, settings);
        let near = host.neighbours.iter().cloned().chain([(rank, host.process.clone())]);
        let least = near.clone().fold(mine.capacity, |it, (rank, _)| it.min(cards[rank].capacity));
        let near = near.map(|(rank, process)| (peer(rank), host.distance(rank), process));
        transport.add_ranks(cards.len(), &Vec::from_iter(near), (&host.arena, 1 << least))?;
        Ok((host, transport, bell))
    }
}

fn all_have_adapters(cards: &[Card]) -> bool {
    cards.iter().all(|card| card.native_rma != 0)
}

/// Neighbours need UCX only on `rdma`, which `auto` picks only if there is an adapter for it.
fn transports(settings: &Settings) -> Transports {
    match settings.route {
        Some(Route::Rdma) if settings.shm => Transports::NetworkAndHost,
        _ => Transports::Network,
    }
}

pub(super) fn start(
    arena: Option<Arc<Arena>>,
    config: &Config,
    bootstrap: &mut dyn Bootstrap,
) -> Result<Arc<Runtime>> {
    match Preparation::new(arena, config) {
        Ok(prepared) => prepared
            .doorbell
            .clone()
            .answer_during(|answering| start_with(answering.map(|()| prepared), bootstrap)),
        failed => start_with(failed, bootstrap),
    }
}

fn start_with(
    prepared: Result<Preparation>,
    bootstrap: &mut dyn Bootstrap,
) -> Result<Arc<Runtime>> {
    let rank = bootstrap.seat().rank;
    let mine = prepared.as_ref().map(|prepared| bytes_of(&prepared.card()).to_vec());
    let cards = agree(mine.map_err(Clone::clone), |mine| exchange_first(bootstrap, mine))?;
    let cards = cards.into_iter().enumerate().map(|(other, card)| Ok(read_card(other, &card)?.0));
    let (prepared, mut cards) = (prepared?, cards.collect::<Result<Vec<Card>>>()?);
    // Puts and gets would reach a rank without an adapter over TCP, where UCX checks no key.
    if !all_have_adapters(&cards) && cards.iter().any(|card| card.names_transports == 0) {
        cards.iter_mut().for_each(|card| (card.native_rma, card.adapter_atomics) = (0, 0));
    }

    let mut profile = None;
    let connected = prepared.connect(rank, &cards).and_then(|connected| {
        let job = cards.iter().map(|card| card.job).find(|&job| job != 0).unwrap_or(0);
        profile = Profile::new(&prepared.settings, job, Some((rank, cards.len())))?;
        Ok(connected)
    });
    // Of all that grows with the job, only what is needed is kept through the next exchange.
    let mut sites = Vec::from_iter(cards.iter().map(Card::site));
    let cards = (rank == 0 && prepared.settings.shm).then_some(cards);
    let mine = connected.as_ref().map(|(host, transport, _)| {
        transport.with_network(|network| [bytes_of(&host.name()), network.address()].concat())
    });
    let answers = agree(mine.map_err(Clone::clone), |mine| bootstrap.allgather(mine))?;
    let (Preparation { settings, .. }, (host, mut transport, bell)) = (prepared, connected?);
    transport.set_roster(read_answers(answers, &mut sites)?);
    if let Some(cards) = cards {
        warn_of_a_divided_machine(&cards, &sites);
    }

    let has_far_ranks = host.near() < sites.len();
    let crowded = host.population() > platform::processors();
    let job = Job::new(Ranks { host, sites }, &settings, &transport);
    let mut runtime = Runtime::new(job, settings, transport, bell);
    (runtime.profile, runtime.crowded) = (profile, crowded);
    let runtime = Arc::new(runtime);
    runtime.start_saving()?;
    // A death on another host is noticed, and passed on, only by ranks that make progress.
    if runtime.settings.progress == Progress::Thread || has_far_ranks {
        runtime.start_thread()?;
    } else if runtime.ranks.sites.len() > 1 {
        runtime.start_watching()?;
    }
    Ok(runtime)
}

/// Notes each rank's host, and returns their addresses.
fn read_answers(answers: Vec<Vec<u8>>, sites: &mut [Site]) -> Result<Roster> {
    for (other, (answer, site)) in answers.iter().zip(sites).enumerate() {
        site.host = read_card(other, answer)?.0;
    }
    Roster::new(answers.iter().map(|answer| &answer[size_of::<u32>()..]))
}

fn warn_of_a_divided_machine(cards: &[Card], sites: &[Site]) {
    let mut first_on = HashMap::new();
    let divided = cards.iter().enumerate().find_map(|(rank, card)| {
        let first = *first_on.entry(card.identity.machine()).or_insert(rank);
        (sites[first].host != sites[rank].host).then_some((first, rank))
    });
    if let Some((one, other)) = divided {
        warn(format_args!(
            "ranks {one} and {other} are on one host but cannot share memory, \
             so they use the network; give their containers the same /dev/shm and network namespace"
        ));
    }
}

/// The first exchange. In every release its messages begin with the wire version, as four
/// little-endian bytes, so that no release misreads another's.
fn exchange_first(bootstrap: &mut dyn Bootstrap, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
    let all = bootstrap.allgather(&[&WIRE_VERSION.to_le_bytes(), mine].concat())?;
    let open = |(rank, message): (usize, Vec<u8>)| {
        let (theirs, rest) = message
            .split_first_chunk()
            .map_or((0, &[][..]), |(theirs, rest)| (u32::from_le_bytes(*theirs), rest));
        ensure!(
            theirs == WIRE_VERSION,
            Protocol,
            "rank {rank} speaks wire version {theirs}, and this rank {WIRE_VERSION}; run one release of onesided on all ranks"
        );
        Ok(rest.to_vec())
    };
    all.into_iter().enumerate().map(open).collect()
}
