//! Small items for any rank, gathered by destination.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::World;
use crate::error::error;
use crate::raw::{self, ElementType};
use crate::{Error, Result};

/// Sends small items to any rank, where a handler gets each exactly once. Items with one
/// destination share a message, so one costs a few nanoseconds.
///
/// - The handler runs on the caller's thread, in [`drain`](Self::drain) and
///   [`exchange`](Self::exchange). It borrows what it likes, and may send further items.
/// - What one rank sends another from outside a handler is handled in order.
/// - A handler's error or panic, a timeout and a death each end the call with an error on all ranks.
///   The mailbox then refuses every call. Its group stays usable, so make another.
/// - A rank's buffers take at most 12 MiB, for items of up to 4 KiB and up to 32,768 ranks. Past 64
///   ranks, items take two or three hops for that.
/// - What handlers send waits in those buffers. When they are full, the rank goes on only with the
///   items that descend from the newest, and exceeds the bound by the offspring of one message for
///   each generation. After 32 generations, as in the search of a large graph, it keeps the frontier.
///
/// ```
/// # onesided::run(|world| -> onesided::Result<()> {
/// // Each number is sent to its owner, which counts it and passes on its half.
/// let (mut mailbox, mut seen) = (world.mailbox::<usize>()?, 0);
/// let owner = |number: usize| number % world.size();
/// mailbox.send(owner(1000), 1000)?;
/// mailbox.drain(|number, out| {
///     seen += 1;
///     if number > 1 { out.send(owner(number / 2), number / 2) } else { Ok(()) }
/// })?;
/// assert_eq!(world.allreduce(seen, onesided::Op::Sum)?, 10 * world.size());
/// # Ok(()) }).unwrap();
/// ```
pub struct Mailbox<T> {
    raw: raw::Mailbox,
    items: PhantomData<fn(T) -> T>,
}

/// What the handler of a [`Mailbox`] sends by.
pub struct Outbox<'a, T> {
    raw: &'a mut raw::Outbox,
    items: PhantomData<fn(T)>,
}

/// What the source of a [`Mailbox::exchange`] sends by.
pub struct Sender<'a, T> {
    raw: &'a mut raw::Mailbox,
    handler: &'a mut raw::Handler<'a>,
    items: PhantomData<fn(T)>,
}

impl World {
    /// A [`Mailbox`] for items of `T`. Collective; it fails on all ranks or on none.
    pub fn mailbox<T: Pod>(&self) -> Result<Mailbox<T>> {
        const { assert!(size_of::<T>() > 0, "a mailbox cannot carry zero-sized items") };
        let name = format!("a mailbox of {}", ElementType::of::<T>());
        let raw = raw::Mailbox::create(&self.raw, name, size_of::<T>())?;
        Ok(Mailbox { raw, items: PhantomData })
    }
}

impl<T: Pod> Mailbox<T> {
    /// Queues `item` for `rank`. It stays in this rank's memory until the next drain, since nothing
    /// can handle it sooner, so send a great many by [`exchange`](Self::exchange).
    #[inline]
    pub fn send(&mut self, rank: usize, item: T) -> Result<()> {
        self.raw.check()?;
        self.raw.outbox().push(rank, [bytes_of(&item)]).map(drop)
    }

    /// Handles this rank's items until no item is left on any rank. Collective. [`Mailbox`] has an
    /// example.
    pub fn drain(&mut self, handler: impl FnMut(T, &mut Outbox<T>) -> Result<()>) -> Result<()> {
        self.exchange(|_| Ok(()), handler)
    }

    /// Runs `source`, and then drains. Collective, and a drain on another rank matches it.
    ///
    /// Items are handled while `source` sends, and it is held back when they are not, so it may send
    /// any number in bounded memory.
    ///
    /// ```
    /// # onesided::run(|world| -> onesided::Result<()> {
    /// let (ranks, mut counts) = (world.size(), vec![0; 100]);
    /// world.mailbox::<usize>()?.exchange(
    ///     |out| (0..100_000).try_for_each(|n| out.send(n % ranks, n % 100)),
    ///     |bin, _| Ok(counts[bin] += 1),
    /// )?;
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn exchange(
        &mut self,
        source: impl FnOnce(&mut Sender<T>) -> Result<()>,
        handler: impl FnMut(T, &mut Outbox<T>) -> Result<()>,
    ) -> Result<()> {
        self.exchange_fallible(source, handler)
    }

    /// [`drain`](Self::drain) for a handler with an error type of its own.
    pub fn drain_fallible<E: From<Error> + Display>(
        &mut self,
        handler: impl FnMut(T, &mut Outbox<T>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.exchange_fallible(|_| Ok(()), handler)
    }

    /// [`exchange`](Self::exchange) for closures with an error type of their own. The other ranks get
    /// an [`Error`] with its words.
    pub fn exchange_fallible<E: From<Error> + Display>(
        &mut self,
        source: impl FnOnce(&mut Sender<T>) -> Result<(), E>,
        mut handler: impl FnMut(T, &mut Outbox<T>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.raw.check()?;
        let mut failure = None;
        let mut handle = |items: &[u8], raw: &mut raw::Outbox| {
            let (mut out, mut items) =
                (Outbox { raw, items: PhantomData }, items.chunks_exact(size_of::<T>()));
            let handled = items.try_for_each(|item| handler(pod_read_unaligned(item), &mut out));
            handled.map_err(|cause| error!(Protocol, "{}", failure.insert(cause)))
        };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            source(&mut Sender { raw: &mut self.raw, handler: &mut handle, items: PhantomData })?;
            let drained = self.raw.drain("drain", &mut handle, 0);
            drained.map(drop).map_err(|cause| E::from(self.raw.fail(cause)))
        }));
        let outcome = outcome.unwrap_or_else(|payload| {
            self.raw.give_up(&error!(Protocol, "it panicked"));
            panic::resume_unwind(payload)
        });
        let outcome = failure.map_or(outcome, Err);
        outcome.inspect_err(|cause| self.raw.give_up(&error!(Protocol, "{cause}")))
    }
}

// The slow ways take the item by value, which keeps it out of memory on the quick ones.

impl<T: Pod> Outbox<'_, T> {
    /// Queues `item` for `rank`, to be handled in the same drain. It never waits.
    #[inline(always)]
    pub fn send(&mut self, rank: usize, item: T) -> Result<()> {
        match self.raw.push_quickly(rank, [bytes_of(&item)]) {
            true => Ok(()),
            false => Self::send_slowly(self.raw, rank, item),
        }
    }

    #[cold]
    #[inline(never)]
    fn send_slowly(raw: &mut raw::Outbox, rank: usize, item: T) -> Result<()> {
        raw.push(rank, [bytes_of(&item)]).map(drop)
    }
}

impl<T: Pod> Sender<'_, T> {
    /// Sends `item` to `rank`. Now and then it runs the handler, and waits for the other ranks.
    #[inline(always)]
    pub fn send(&mut self, rank: usize, item: T) -> Result<()> {
        match self.raw.outbox().push_quickly(rank, [bytes_of(&item)]) {
            true => Ok(()),
            false => Self::send_slowly(self.raw, self.handler, rank, item),
        }
    }

    #[cold]
    #[inline(never)]
    fn send_slowly(
        raw: &mut raw::Mailbox,
        handler: &mut raw::Handler,
        rank: usize,
        item: T,
    ) -> Result<()> {
        if raw.outbox().push(rank, [bytes_of(&item)])? {
            raw.keep_pace("exchange", handler).map_err(|cause| raw.fail(cause))?;
        }
        Ok(())
    }
}

macro_rules! opaque {
    ($($name:ident $(<$life:lifetime>)?),*) => {$(
        impl<T> fmt::Debug for $name<$($life,)? T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque!(Mailbox, Outbox<'_>, Sender<'_>);
