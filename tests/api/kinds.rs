//! Windows and epochs of every kind, treated alike. The simulator's programs use them too.

use std::any::Any;
use std::mem::ManuallyDrop;

use bytemuck::Pod;
use onesided::{Epoch, Lock, Region, Result, Segment, Window, World};

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Allocated,
    Heap,
    Dynamic,
    Memory,
    DynamicMemory,
    Shared,
}

impl Kind {
    /// The last needs ranks that map each other.
    pub const EVERY: [Self; 6] = [
        Self::Allocated,
        Self::Heap,
        Self::Dynamic,
        Self::Memory,
        Self::DynamicMemory,
        Self::Shared,
    ];

    pub fn open<T: Pod + Send>(self, world: &World, len: usize) -> Result<(Window<T>, Site<T>)> {
        let mut site = Site { regions: Vec::new(), rank: world.rank(), buffer: None, twin: None };
        let window = match self {
            Self::Allocated => world.allocate(len)?,
            Self::Shared => world.allocate_shared(len)?,
            Self::Heap => site.expose(world, vec![T::zeroed(); len])?,
            Self::Memory => site.expose(world, world.memory(len)?)?,
            Self::Dynamic => {
                let window = world.dynamic()?;
                site.regions = world.allgather(window.attach(vec![T::zeroed(); len])?)?;
                window
            }
            Self::DynamicMemory => {
                let (twin, window) = (site.expose(world, world.memory(len)?)?, world.dynamic()?);
                let memory = twin.local().as_ptr();
                site.twin = Some(twin);
                // SAFETY: the site keeps the buffer for as long as it would for the twin alone.
                site.regions = world.allgather(unsafe { window.attach_borrowed(memory) }?)?;
                window
            }
        };
        Ok((window, site))
    }
}

/// Lets one test treat every kind of window alike.
pub struct Site<T: Pod> {
    regions: Vec<Region<T>>,
    rank: usize,
    buffer: Option<ManuallyDrop<Box<dyn Any + Sync>>>,
    /// A window over memory that is attached as borrowed, which has no segment otherwise.
    twin: Option<Window<T>>,
}

impl<T: Pod> Site<T> {
    /// The offset of element `index` of `rank`.
    pub fn at(&self, rank: usize, index: usize) -> usize {
        self.regions.get(rank).map_or(index, |region| region.at(index))
    }

    pub fn is_dynamic(&self) -> bool {
        !self.regions.is_empty()
    }

    /// This rank's elements.
    pub fn local<'a>(&'a self, window: &'a Window<T>) -> Segment<'a, T> {
        if let Some(twin) = &self.twin {
            return twin.local();
        }
        self.regions.get(self.rank).map_or(window.local(), |&mine| window.region(mine).unwrap())
    }

    /// This rank's elements, once every rank has got here and before any goes on.
    pub fn settled(&self, world: &World, window: &Window<T>) -> Result<Vec<T>> {
        world.barrier()?;
        let contents = self.local(window).to_vec();
        world.barrier()?;
        Ok(contents)
    }

    pub fn close(self, window: Window<T>) -> Result<()> {
        window.free()?;
        self.twin.map(Window::free).transpose()?;
        drop(self.buffer.map(ManuallyDrop::into_inner));
        Ok(())
    }

    fn expose(&mut self, world: &World, mut buffer: impl AsMut<[T]> + Any) -> Result<Window<T>> {
        let memory = &raw mut *buffer.as_mut();
        self.buffer = Some(ManuallyDrop::new(Box::new(Untouched(buffer))));
        // SAFETY: the buffer is left alone, and leaked unless `close` frees the window.
        unsafe { world.expose_borrowed(memory) }
    }
}

struct Untouched<B>(B);

// SAFETY: nothing reads the field.
unsafe impl<B> Sync for Untouched<B> {}

/// The ways to open an epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Exclusive,
    Shared,
    All,
    Fence,
    Post,
}

impl Access {
    pub const EVERY: [Self; 5] =
        [Self::Exclusive, Self::Shared, Self::All, Self::Fence, Self::Post];

    /// An epoch that reaches `target`. Every rank calls it.
    pub fn run<'env, T: Pod, R>(
        self,
        world: &World,
        window: &'env mut Window<T>,
        target: usize,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        let everyone: Vec<_> = (0..world.size()).collect();
        match self {
            Self::Exclusive => window.lock(Lock::Exclusive, target, body),
            Self::Shared => window.lock(Lock::Shared, target, body),
            Self::All => window.lock_all(body),
            Self::Fence => window.fence(body),
            Self::Post => {
                let window = &*window;
                window.post(&everyone, |_| window.start(&everyone, body))
            }
        }
    }
}
