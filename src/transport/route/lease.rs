//! The words at the front of a file that its owner lets strangers map, and may take back.
//!
//! A writer counts itself in and then looks at the flag. The owner sets the flag and then looks at
//! the counts. So each write either does not begin, or is waited for.

use std::sync::atomic::{Ordering::SeqCst, fence};

use crate::platform::{AtomicWord, LINE, SealedFile, View};

/// How many origins can map one region for writing. Each has a count of its own, which ends with it.
pub(crate) const WRITERS: usize = SealedFile::PREFIX / LINE - 1;

fn word(file: &View, line: usize) -> &AtomicWord {
    assert!(line <= WRITERS && file.len() >= SealedFile::PREFIX);
    // SAFETY: the word is aligned and inside the mapping, which the view keeps.
    unsafe { AtomicWord::from_ptr(file.base().add(line * LINE).cast()) }
}

/// For the owner: starts a new writer's count.
pub(crate) fn admit(file: &View, writer: usize) {
    word(file, 1 + writer).store(0, SeqCst);
}

pub(crate) fn revoke(file: &View) {
    word(file, 0).store(1, SeqCst);
}

pub(crate) fn is_writing(file: &View, writer: usize) -> bool {
    word(file, 1 + writer).load(SeqCst) != 0
}

/// Runs `copy` unless the file is revoked.
pub(super) fn write(file: &View, writer: usize, copy: impl FnOnce()) -> bool {
    word(file, 1 + writer).fetch_add(1, SeqCst);
    let stands = word(file, 0).load(SeqCst) == 0;
    stands.then(copy);
    word(file, 1 + writer).fetch_sub(1, SeqCst);
    stands
}

/// Runs `copy`, and says whether that was over before any revocation. A reader holds nobody up.
pub(super) fn read(file: &View, copy: impl FnOnce()) -> bool {
    word(file, 0).load(SeqCst) == 0 && {
        copy();
        fence(SeqCst);
        word(file, 0).load(SeqCst) == 0
    }
}
