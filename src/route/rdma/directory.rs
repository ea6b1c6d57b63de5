//! Finds the remote key for a target range.

use std::rc::Rc;

use bytemuck::Zeroable;

use super::Job;
use super::port::{Done, Port, Remote};
use crate::error::Result;
use crate::memory::{ControlBlock, RangeMap};
use crate::network::Network as _;
use crate::platform::{Endpoint, Net, RemoteKey};
use crate::protocol::Ticket;
use crate::protocol::frame::Location;
use crate::route::Network;
use crate::route::framed::Frames;

/// What a rank publishes for the `rdma` route: addresses with their packed keys.
pub(crate) struct Keys {
    pub control: (u64, Box<[u8]>),
    /// The key is empty if the window is dynamic, or has no bytes on that rank.
    pub data: (u64, Box<[u8]>),
}

impl Keys {
    pub(super) fn control(&self, net: &Net, endpoint: &Endpoint) -> Result<Remote> {
        unpack(net, endpoint, self.control.0, &self.control.1)
    }
}

fn unpack(net: &Net, endpoint: &Endpoint, base: u64, key: &[u8]) -> Result<Remote> {
    Ok(Remote { base, key: Rc::new(net.unpack(endpoint, key)?) })
}

pub(super) enum Resolution {
    Pending,
    Known(Remote),
    /// No one region holds the whole range.
    Unknown,
}

pub(super) enum Directory {
    Fixed(Remote),
    Dynamic(Cache),
}

/// Keys of a dynamic window's regions. They hold while the owner's generation word is unchanged,
/// which is read again for every operation, or for all that queued up meanwhile.
#[derive(Default)]
pub(super) struct Cache {
    regions: RangeMap<Rc<RemoteKey>>,
    generation: u64,
    checked: Ticket,
    checking: bool,
    /// A question to the owner, by its ticket in the frames, and room for the answer.
    asked: Option<(Ticket, Box<Location>)>,
}

impl Directory {
    pub fn new(net: &Net, endpoint: &Endpoint, keys: &Keys) -> Result<Self> {
        let (base, key) = &keys.data;
        Ok(if key.is_empty() {
            Self::Dynamic(Cache::default())
        } else {
            Self::Fixed(unpack(net, endpoint, *base, key)?)
        })
    }

    /// `last` is the channel's latest ticket.
    pub fn resolve(
        &mut self,
        job: &Job,
        last: Ticket,
        port: &mut Port,
        frames: &mut Frames,
        network: &mut Network,
    ) -> Result<Resolution> {
        let cache = match self {
            Self::Fixed(remote) => return Ok(Resolution::Known(remote.clone())),
            Self::Dynamic(cache) => cache,
        };
        if cache.checked < job.ticket {
            if !std::mem::replace(&mut cache.checking, true) {
                port.read_control(
                    ControlBlock::GENERATION,
                    Done::Generation { covers: last },
                    network,
                )?;
            }
            return Ok(Resolution::Pending);
        }
        if let Some((region, key)) = cache.regions.find(job.span.start) {
            let remote = Remote { base: 0, key: key.clone() };
            return Ok(if job.span.end <= region.end {
                Resolution::Known(remote)
            } else {
                Resolution::Unknown
            });
        }
        let Some((_, location)) =
            cache.asked.take_if(|(ticket, _)| frames.released(&network.outbox) >= *ticket)
        else {
            cache.asked.get_or_insert_with(|| {
                let mut location = Box::new(Location::zeroed());
                // SAFETY: the box is kept until the answer has arrived, or the frames are abandoned.
                (
                    unsafe {
                        frames.locate(job.span.start, &raw mut *location, &mut network.outbox)
                    },
                    location,
                )
            });
            return Ok(Resolution::Pending);
        };
        let Some(key) = location.key.get(..location.key_len as usize).filter(|key| !key.is_empty())
        else {
            return Ok(Resolution::Unknown);
        };
        let key = Rc::new(network.outbox.worker.unpack(&port.endpoint, key)?);
        if cache.regions.insert(location.start as usize, location.len as usize, key).is_err() {
            // It overlaps a region that was detached after the generation was read.
            cache.regions = RangeMap::default();
        }
        self.resolve(job, last, port, frames, network)
    }

    pub fn observe(&mut self, generation: u64, covers: Ticket) {
        let Self::Dynamic(cache) = self else { return };
        if std::mem::replace(&mut cache.generation, generation) != generation {
            cache.regions = RangeMap::default();
        }
        (cache.checked, cache.checking) = (covers, false);
    }
}
