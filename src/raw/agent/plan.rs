//! Turns pairs of picked blocks into one operation for each remote region.

use std::ptr;
use std::sync::Arc;

use super::blocks::{Block, Blocks, Owner};
use crate::agent::{Ends, Import};
use crate::data::{Buffer, Layout, Shape};
use crate::error::{Result, ensure, error};
use crate::protocol::{Action, Ticket};
use crate::transport::{OpenRegion, Operation};

/// On one host, a long transfer is copied in the background, by two threads. Each step of that looks
/// at all its parts, so it pays only for a few large ones.
const SHORTEST_IN_BACKGROUND: usize = 64 << 10;
const MOST_IN_BACKGROUND: usize = 1024;

pub(super) struct Plan {
    pub ends: Arc<Ends>,
    pub bytes: usize,
    pub pieces: usize,
    parts: Vec<Part>,
}

/// All that concerns one remote region.
struct Part {
    import: Arc<Import>,
    len: usize,
    /// It starts at an address.
    here: Side,
    /// It starts at an offset.
    there: Side,
}

struct Side {
    start: usize,
    /// Unless it is one block.
    layout: Option<Layout>,
}

/// The pieces of a part, in the order of the picks.
struct Pieces {
    here: Vec<usize>,
    there: Vec<usize>,
    lens: Vec<usize>,
}

impl Plan {
    pub fn new(
        writes: bool,
        (local, local_picks): (&Blocks, &[usize]),
        (remote, remote_picks): (&Blocks, &[usize]),
    ) -> Result<Self> {
        let (Owner::Local(sources), Owner::Peer(contact, imports)) = (&local.owner, &remote.owner)
        else {
            return Err(error!(
                Argument,
                "the first list must be the agent's, and the second a peer's"
            ));
        };
        ensure!(
            Arc::ptr_eq(&local.agent.0, &remote.agent.0),
            Argument,
            "the lists are two agents'"
        );
        let (ours, theirs) = (local_picks.len(), remote_picks.len());
        ensure!(ours == theirs, Argument, "it picks {ours} local blocks, and {theirs} remote ones");

        let mut is_used = vec![false; sources.len()];
        let mut groups = Vec::from_iter(imports.iter().map(|_| Pieces::new(ours / imports.len())));
        let (mut local_block, mut remote_block) = (local.list.reader(), remote.list.reader());
        for (pair, (&ours, &theirs)) in local_picks.iter().zip(remote_picks).enumerate() {
            let missing = |side, index: usize, list: &Blocks| {
                let (index, len) = (index.cast_signed(), list.len());
                error!(Range, "pair {pair} picks {side} block {index}, and that list has {len}")
            };
            let here = local_block(ours).ok_or_else(|| missing("local", ours, local))?;
            let there = remote_block(theirs).ok_or_else(|| missing("remote", theirs, remote))?;
            let (len, other) = (here.len, there.len);
            ensure!(len == other, Layout, "pair {pair} has {len} bytes here, and {other} there");
            is_used[here.region] = true;
            groups[there.region].push(here, there.address - imports[there.region].0.start);
        }

        let used = sources.iter().zip(is_used).filter(|(_, is_used)| *is_used);
        let sources = Vec::from_iter(used.map(|((_, source), _)| source.clone()));
        if let Some(source) = sources.iter().find(|source| !(writes || source.is_writable)) {
            let start = source.addresses.start;
            return Err(error!(Access, "the local region at {start:#x} may only be read"));
        }
        let pieces = groups.iter().map(|group| group.lens.len()).sum();
        let groups = groups.into_iter().zip(imports).filter(|(group, _)| !group.lens.is_empty());
        let parts = groups.map(|(group, (_, import))| Part::new(import, group, writes));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let bytes = parts.iter().map(|part| part.len).fold(0, usize::saturating_add);
        let ends = Arc::new(Ends { contact: contact.clone(), sources, writes });
        Ok(Self { ends, bytes, pieces, parts })
    }

    /// Fails if the peer has gone, or has revoked one of the regions.
    pub fn check(&self) -> Result<()> {
        self.ends.contact.check()?;
        self.parts.iter().try_for_each(|part| part.import.region.check())
    }

    /// Each step issues one part.
    ///
    /// # Safety
    /// The local regions stay valid until the operations are locally complete.
    pub unsafe fn issue(&self) -> impl Iterator<Item = (&OpenRegion, Result<Option<Ticket>>)> {
        let has_few_parts = self.parts.len() <= MOST_IN_BACKGROUND;
        self.parts.iter().map(move |Part { import, len, here, there }| {
            let issue = || {
                let local =
                    Buffer::new(ptr::with_exposed_provenance(here.start), here.shape(*len)?);
                let (action, buffers) = match self.ends.writes {
                    true => (Action::Put, (local, Buffer::NONE)),
                    false => (Action::Get, (Buffer::NONE, local)),
                };
                let target = (there.start.cast_signed(), there.shape(*len)?);
                // SAFETY: the lists have checked every block against its region, a remote region is
                // closed only after its work, and the caller vouches for the local ones.
                let mut operation =
                    unsafe { Operation::new(action, buffers, &import.region, target) };
                operation.post_size = Some(usize::MAX);
                if has_few_parts && *len >= SHORTEST_IN_BACKGROUND {
                    operation.call_len = self.bytes;
                }
                import.issue(operation)
            };
            (&import.region, issue())
        })
    }
}

impl Pieces {
    fn new(likely: usize) -> Self {
        let [here, there, lens] = [(); 3].map(|()| Vec::with_capacity(likely));
        Self { here, there, lens }
    }

    /// Merges it with the last, if it continues that on both sides.
    #[inline]
    fn push(&mut self, Block { address, len, .. }: Block, offset: usize) {
        match (self.here.last(), self.there.last(), self.lens.last_mut()) {
            _ if len == 0 => {}
            (Some(here), Some(there), Some(last))
                if (here + *last, there + *last) == (address, offset) =>
            {
                *last += len
            }
            _ => {
                self.here.push(address);
                self.there.push(offset);
                self.lens.push(len);
            }
        }
    }
}

impl Part {
    fn new(
        import: &Arc<Import>,
        Pieces { here, there, lens }: Pieces,
        writes: bool,
    ) -> Result<Self> {
        let (region, owner) = (&import.region, &import.region.peer.name);
        ensure!(
            !writes || region.permits(Action::Put, 0),
            Access,
            "{owner} lets a region only be read"
        );
        let (here, there) = (Side::new(here, &lens)?, Side::new(there, &lens)?);
        let len = here.layout.as_ref().map_or(lens[0], Layout::size);
        Ok(Self { import: import.clone(), len, here, there })
    }
}

impl Side {
    fn new(mut starts: Vec<usize>, lens: &[usize]) -> Result<Self> {
        let start = starts.iter().copied().min().unwrap_or(0);
        starts.iter_mut().for_each(|each| *each -= start);
        let list =
            || Layout::listed((&starts, 1), (lens, 1), usize::MAX).expect("blocks are in memory");
        Ok(Self { start, layout: (lens.len() > 1).then(list).transpose()? })
    }

    fn shape(&self, len: usize) -> Result<Shape<'_>> {
        self.layout.as_ref().map_or(Ok(Shape::bytes(len)), |layout| Shape::repeat(layout, 1))
    }
}
