//! A hash table over all ranks.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::{Element, World};
use crate::Result;
use crate::error::error;
use crate::raw::{self, ElementType, Op, Write};

/// A hash table over the ranks of a group, which grows and shrinks by itself. Keys are equal if their
/// bytes are.
///
/// - Any rank writes at any time. Writes become visible in the next [`sync`](Self::sync), and those
///   of one rank apply in order. Until then, every read sees the map as the last sync left it.
/// - A lookup reads the owners' memory, so they may be computing.
/// - A write takes all its keys or none, and never times out. It keeps pace with the owners that are
///   writing or syncing, in the memory of a [`Mailbox`](super::Mailbox). What is for an owner that is
///   doing neither stays with the writer until it is.
/// - Once a write or a sync has met a death, or a rank has no memory to grow, the map refuses every
///   call that returns a `Result`. [`local`](Self::local) and [`len`](Self::len) still answer, then
///   and during an unfinished sync, but each may tell of the state before that sync or after it.
///
/// Dropping a map leaves its memory reserved, since peers may be reading it. Call [`free`](Self::free).
///
/// ```
/// # onesided::run(|world| {
/// let mut counts = world.map::<[u8; 3], usize>()?;
/// counts.update(&[*b"GAT", *b"TAC", *b"GAT"], &[1; 3], onesided::Op::Sum)?;
/// counts.sync()?;
/// assert_eq!(counts.get(&[*b"GAT", *b"AAA"])?, [Some(2 * world.size()), None]);
/// counts.free()
/// # }).unwrap();
/// ```
#[must_use = "a map's memory stays reserved unless it is freed"]
pub struct Map<K, V> {
    raw: raw::Map<PhantomData<(K, V)>>,
}

impl World {
    /// An empty [`Map`]. Collective; it fails on all ranks or on none. For a set, `V` is `()`.
    pub fn map<K: Pod, V: Pod>(&self) -> Result<Map<K, V>> {
        let (key, value) = (ElementType::of::<K>(), ElementType::of::<V>());
        Ok(Map { raw: raw::Map::create(&self.raw, key, value, PhantomData)? })
    }
}

impl<K: Pod, V: Pod> Map<K, V> {
    /// Gives each of `keys` its value. Where ranks race for a key, one of them wins.
    pub fn insert(&mut self, keys: &[K], values: &[V]) -> Result<()> {
        self.raw.write(Write::Insert, bytes(keys), bytes(values))
    }

    /// Combines each of `values` into the value of its key, or inserts it if there is none.
    ///
    /// Values for one key may be combined before they leave, which changes how floats are rounded.
    pub fn update(&mut self, keys: &[K], values: &[V], op: Op) -> Result<()>
    where
        V: Element,
    {
        self.raw.write(Write::Update(V::ELEMENT, op), bytes(keys), bytes(values))
    }

    /// Removes those of `keys` that are there.
    pub fn remove(&mut self, keys: &[K]) -> Result<()> {
        self.raw.write(Write::Remove, bytes(keys), &[])
    }

    /// Waits until every rank has called it, and all their writes are visible. Collective.
    ///
    /// After a timeout, the map takes no lookup or write until this has been repeated. A map that has
    /// to grow or shrink makes a window, so no other thread may be in a collective call on the same
    /// group. A timeout in that step is final: it ends the map on all ranks, and its error says so.
    pub fn sync(&mut self) -> Result<()> {
        self.raw.sync()
    }

    /// The value of each of `keys`. After a timeout it may be repeated.
    pub fn get(&self, keys: &[K]) -> Result<Vec<Option<V>>> {
        let (mut values, len) = (Vec::new(), keys.len());
        let no_memory = |_| error!(Resource, "get: there is no memory for {len} values");
        values.try_reserve_exact(len).map_err(no_memory)?;
        values.resize(len, None);
        self.raw.get(bytes(keys), &mut values).map(|()| values)
    }

    /// This rank's entries, in no particular order.
    ///
    /// ```
    /// # onesided::run(|world| {
    /// let mut squares = world.map::<u32, u32>()?;
    /// squares.insert(&[2, 3], &[4, 9])?;
    /// squares.sync()?;
    /// assert!(squares.local().all(|(key, _)| squares.owner(&key) == world.rank()));
    /// assert_eq!(squares.len(), 2);
    /// # squares.free() }).unwrap();
    /// ```
    pub fn local(&self) -> impl Iterator<Item = (K, V)> {
        self.raw.local().map(|(key, value)| (pod_read_unaligned(key), pod_read_unaligned(value)))
    }

    /// The rank that holds `key`. It is the same in all maps over as many ranks.
    #[inline]
    pub fn owner(&self, key: &K) -> usize {
        self.raw.owner(bytes_of(key))
    }

    /// How many entries it has, on all ranks together.
    pub fn len(&self) -> usize {
        self.raw.len()
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Frees the map. Collective. After an error, the memory stays reserved as if it were dropped.
    pub fn free(mut self) -> Result<()> {
        self.raw.free()
    }
}

impl<V: Pod> raw::Answers for Vec<Option<V>> {
    #[inline(always)]
    fn found(&mut self, position: usize, value: &[u8]) {
        self[position] = Some(pod_read_unaligned(value));
    }

    fn repeat(&mut self, position: usize, earlier: usize) {
        self[position] = self[earlier];
    }
}

/// Values may have no size.
fn bytes<T: Pod>(items: &[T]) -> &[u8] {
    if size_of::<T>() == 0 { &[] } else { bytemuck::cast_slice(items) }
}

impl<K, V> fmt::Debug for Map<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map").field("len", &self.raw.len()).finish_non_exhaustive()
    }
}
