//! The regions that this agent exposes, and how each comes to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::greeting::Refusal;
use super::handle::Key;
use crate::memory::{LoanTerms, SealedFile};
use crate::platform::{self, AtomicWord, View};
use crate::transport::Descriptor;

/// In the file of an allocated region, the memory follows this many bytes: whole pages of any size.
pub(crate) const FLAG_PAGE: usize = 64 << 10;
/// By this time, what a lost peer had posted has arrived, or never will.
const DRAINING: Duration = Duration::from_millis(100);

/// The word of a region's file that tells those who map it that it has been revoked.
pub(crate) fn revoked_flag(file: &View) -> &AtomicWord {
    assert!(file.len() >= FLAG_PAGE);
    // SAFETY: a file is mapped at the start of a page, and the view keeps it there.
    unsafe { AtomicWord::from_ptr(file.base().cast()) }
}

pub(crate) struct Export {
    pub secret: u128,
    pub descriptor: Descriptor,
    pub len: usize,
    pub writable: bool,
    /// Present if neighbours can map it.
    pub file: Option<Arc<SealedFile>>,
    /// Present if the kernel may read it for neighbours: its address, and a token, which is not zero.
    pub loan: Option<(usize, Box<AtomicU64>)>,
    /// Whether adapters can reach it.
    pub is_registered: bool,
}

impl Export {
    pub(super) fn loan_terms(&self) -> Option<LoanTerms> {
        let (base, token) = self.loan.as_ref()?;
        let token_at = token.as_ptr().expose_provenance() as u64;
        Some(LoanTerms { base: *base as u64, token_at, token: token.load(SeqCst) })
    }
}

pub(super) struct Listed {
    pub export: Export,
    pub was_mapped: bool,
    /// The grants that came with keys. Their origins need no help from this process.
    key_holders: usize,
    quiet_from: Option<Instant>,
    is_revoked: bool,
}

impl Listed {
    pub fn lend_keys(&mut self) {
        self.key_holders += 1;
    }
}

#[derive(Default)]
pub(super) struct Exports {
    listed: FxHashMap<u64, Listed>,
    /// Those that are revoked, but may still be reached.
    ending: Vec<u64>,
    last_number: u64,
}

impl Exports {
    pub fn insert(&mut self, export: Export) -> Key {
        self.last_number += 1;
        let key = Key { number: self.last_number, secret: export.secret };
        let listed = Listed {
            export,
            was_mapped: false,
            key_holders: 0,
            quiet_from: None,
            is_revoked: false,
        };
        self.listed.insert(key.number, listed);
        key
    }

    pub fn get(&self, number: u64) -> Option<&Listed> {
        self.listed.get(&number)
    }

    /// The region that `key` opens.
    pub fn unlock(&mut self, key: Key) -> Result<&mut Listed, Refusal> {
        match self.listed.get_mut(&key.number).filter(|listed| !listed.is_revoked) {
            // Whole words are compared, so the time taken says nothing about single bytes.
            Some(listed) if listed.export.secret == key.secret => Ok(listed),
            None if (1..=self.last_number).contains(&key.number) => Err(Refusal::Revoked),
            _ => Err(Refusal::Secret),
        }
    }

    /// Takes note that an origin has given its keys up, or has been `lost` with them.
    pub fn return_keys(&mut self, number: u64, lost: bool) {
        if let Some(listed) = self.listed.get_mut(&number) {
            listed.key_holders -= 1;
            listed.quiet_from = lost.then(|| platform::now() + DRAINING).or(listed.quiet_from);
        }
    }

    /// Lets nobody else open it. False if that was so already.
    pub fn revoke(&mut self, number: u64) -> bool {
        let Some(listed) = self.listed.get_mut(&number).filter(|listed| !listed.is_revoked) else {
            return false;
        };
        listed.is_revoked = true;
        listed.export.loan.iter().for_each(|(_, token)| token.store(0, SeqCst));
        self.ending.push(number);
        true
    }

    /// Takes out a revoked region that no adapter reaches any more.
    #[inline]
    pub fn take_ended(&mut self) -> Option<Export> {
        let index = self.ending.iter().position(|number| {
            let Listed { key_holders, quiet_from, .. } = self.listed[number];
            key_holders == 0 && quiet_from.is_none_or(|time| time <= platform::now())
        })?;
        self.listed.remove(&self.ending.swap_remove(index)).map(|listed| listed.export)
    }
}
