//! A connection between two agents, once the greeting is over.

use std::sync::Arc;

use crate::error::{Result, error};
use crate::platform::{Poller, Socket, View};
use crate::transport::{Engine, Peer, RingLine, Role, StreamLine};

pub(super) const MALFORMED: &str = "it sent a malformed or forbidden message";

pub(super) struct Line {
    pub peer: Arc<Peer>,
    /// Present if the two share memory.
    pub rings: Option<Arc<RingLine>>,
}

impl Line {
    /// Makes a peer of the far end, which has this role and name.
    pub fn new(
        (socket, rings): (Socket, Option<View>),
        (role, name): (Role, String),
        (transport, poller): (&Engine, &Poller),
    ) -> Result<Self> {
        let (line, watched) = match rings {
            Some(memory) => {
                let rings = Arc::new(RingLine::new(socket, memory, role == Role::Owner));
                let peer = transport.add_stranger(role, name, rings.clone());
                let watched = poller.watch(&rings.socket, peer.id.0.into());
                (Self { peer, rings: Some(rings) }, watched)
            }
            None => {
                let stream = Arc::new(StreamLine::new(socket));
                let peer = transport.add_stranger(role, name, stream.clone());
                let watched = poller.watch(&stream.socket, peer.id.0.into());
                (Self { peer, rings: None }, watched)
            }
        };
        watched.map_err(|cause| {
            transport.lose(&line.peer, cause);
            error!(Resource, "cannot watch another socket: {cause}")
        })?;
        Ok(line)
    }

    /// The id of the process at the far end, if the kernel may be asked to copy for it.
    pub fn own_process(&self) -> Option<u32> {
        self.rings.as_ref()?.socket.own_process()
    }
}
