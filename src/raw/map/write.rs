//! Sends writes to their owners. Those to a common key are combined first.

use super::Sizes;
use super::changes::Write;
use super::lifecycle::Map;
use super::table::Hash;
use crate::data::Op;
use crate::error::{Result, ensure};

/// The writes to one key among so many become one.
const BLOCK: usize = 4096;
/// Fewer are not worth it.
const SHORTEST_COMBINED: usize = 64;
/// After a block with few repeats, so many go as they are.
const BLOCKS_SKIPPED: usize = 15;

impl<S: Sizes> Map<S> {
    /// The rank that holds `key`.
    #[inline]
    pub fn owner(&self, key: &[u8]) -> usize {
        Hash::of(key).owner(self.world.size())
    }

    /// Writes to each of `keys`, in order, with `values` unless it removes them. It takes them all
    /// or none, and never times out.
    pub fn write(&mut self, write: Write, keys: &[u8], values: &[u8]) -> Result<()> {
        let (sizes, call) = (self.sizes, name(write));
        let count = self.count(call, keys)?;
        if let Write::Update(element, op) = write {
            let size = sizes.value();
            ensure!(
                element.size() == size,
                Type,
                "update: values have {size} bytes, unlike {element:?}"
            );
            ensure!(element.supports(op), Op, "update: {op:?} is not defined on {element:?}");
        }
        ensure!(
            write == Write::Remove || count * sizes.value() == values.len(),
            Layout,
            "{call}: there are {count} keys, but {} values",
            values.len() / sizes.value().max(1)
        );
        let zeros =
            vec![0; if write == Write::Remove { count.min(BLOCK) * sizes.value() } else { 0 }];
        let (mut combined, mut skipped) = (Combined::default(), 0);
        for (number, keys) in keys.chunks(BLOCK * sizes.key()).enumerate() {
            let (start, len) = (number * BLOCK, keys.len() / sizes.key());
            let values =
                if write == Write::Remove { &zeros } else { &values[start * sizes.value()..] };
            let mut block = (keys, &values[..len * sizes.value()]);
            if skipped > 0 {
                skipped -= 1;
            } else if len >= SHORTEST_COMBINED && is_associative(write) {
                combined.fill(sizes, write, block);
                block = (&combined.keys, &combined.values);
                // A key matters once it is a good part of what its owner gets.
                let repeats = len - combined.keys.len() / sizes.key();
                skipped = if repeats * self.world.size().max(4) < len { BLOCKS_SKIPPED } else { 0 };
            }
            self.send(write, block, count - start)?;
        }
        self.mailbox.step_away();
        Ok(())
    }

    /// The number of `keys`, if the map takes a call on them.
    pub(super) fn count(&self, call: &str, keys: &[u8]) -> Result<usize> {
        self.check_open(call)?;
        self.mailbox.check_process()?;
        let (len, size) = (keys.len(), self.sizes.key());
        ensure!(len.is_multiple_of(size), Type, "{call}: {len} bytes are not whole keys of {size}");
        Ok(len / size)
    }

    fn send(&mut self, write: Write, (keys, values): Block, left: usize) -> Result<()> {
        let (sizes, ranks, code) = (self.sizes, self.world.size(), write.code());
        for (number, key) in keys.chunks_exact(sizes.key()).enumerate() {
            let item = [key, &values[number * sizes.value()..][..sizes.value()], &code];
            let owner = Hash::of(key).owner(ranks);
            if !self.mailbox.outbox().push_quickly(owner, item) {
                self.send_slowly(name(write), owner, item, left)?;
            }
        }
        Ok(())
    }

    /// As a rule, a rank that has so many writes `left` to send has about as many to receive.
    #[cold]
    #[inline(never)]
    fn send_slowly(
        &mut self,
        call: &str,
        owner: usize,
        item: [&[u8]; 3],
        left: usize,
    ) -> Result<()> {
        if !self.mailbox.outbox().push(owner, item)? {
            return Ok(());
        }
        let Self { world, changes, published, .. } = self;
        self.mailbox.keep_pace_briefly(call, &mut |writes, _| {
            changes.apply(world, &published.table, writes, left)
        })
    }
}

fn name(write: Write) -> &'static str {
    match write {
        Write::Insert => "insert",
        Write::Update(..) => "update",
        Write::Remove => "remove",
    }
}

/// But for rounding. A comparison is not, where a NaN would hide the values after it.
fn is_associative(write: Write) -> bool {
    match write {
        Write::Update(element, Op::Min | Op::Max | Op::MinLoc | Op::MaxLoc) => element.is_integer(),
        _ => true,
    }
}

/// Keys, and as many values.
type Block<'a> = (&'a [u8], &'a [u8]);

/// A block in which most repeats of a key have become one write.
#[derive(Default)]
struct Combined {
    keys: Vec<u8>,
    values: Vec<u8>,
    /// By hash, the number of the latest such key.
    latest: Vec<u16>,
}

impl Combined {
    fn fill(&mut self, sizes: impl Sizes, write: Write, (keys, values): Block) {
        self.keys.clear();
        self.values.clear();
        self.latest.clear();
        self.latest.resize(4 * keys.len() / sizes.key(), u16::MAX);
        for (number, key) in keys.chunks_exact(sizes.key()).enumerate() {
            let value = &values[number * sizes.value()..][..sizes.value()];
            let place = Hash::of(key).owner(self.latest.len());
            let latest = usize::from(self.latest[place]);
            if self.keys.get(latest * sizes.key()..(latest + 1) * sizes.key()) == Some(key) {
                write.combine(&mut self.values[latest * sizes.value()..][..sizes.value()], value);
            } else {
                self.latest[place] = (self.keys.len() / sizes.key()) as u16;
                self.keys.extend_from_slice(key);
                self.values.extend_from_slice(value);
            }
        }
    }
}
