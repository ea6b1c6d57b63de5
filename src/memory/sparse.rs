//! Which parts of a shared file have been touched. Reading the rest would commit it.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use rustix::fs::{SeekFrom, fstat, seek};
use rustix::io::Errno;

/// A descriptor that the program may close without notice, and whose number it may use again.
#[derive(Clone, Copy)]
pub(super) struct KnownFile {
    number: RawFd,
    identity: Option<(u64, u64)>,
}

impl KnownFile {
    pub fn new(file: BorrowedFd) -> Self {
        Self { number: file.as_raw_fd(), identity: identity_of(file) }
    }

    /// The descriptor, if it is still that file's.
    pub fn get(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: a number that is closed, or another file's, is only asked what it is.
        let file = unsafe { BorrowedFd::borrow_raw(self.number) };
        (identity_of(file) == self.identity).then_some(file)
    }

    /// The runs that are no holes among `len` bytes at `offset`, counted from there. What cannot be
    /// told counts as touched.
    pub fn touched(&self, offset: u64, len: usize) -> impl Iterator<Item = Range<usize>> {
        let (file, mut at) = (self.get(), 0);
        let find = move |from: SeekFrom| {
            Ok::<_, Errno>(((seek(file.ok_or(Errno::BADF)?, from)? - offset) as usize).min(len))
        };
        std::iter::from_fn(move || {
            let start = match find(SeekFrom::Data(offset + at as u64)) {
                Err(Errno::NXIO) => len,
                found => found.unwrap_or(at),
            };
            (start < len).then(|| {
                at = find(SeekFrom::Hole(offset + start as u64)).unwrap_or(len);
                start..at
            })
        })
    }
}

fn identity_of(file: BorrowedFd) -> Option<(u64, u64)> {
    fstat(file).ok().map(|file| (file.st_dev, file.st_ino))
}
