//! An arena's file, as its owner and its neighbours map it.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rustix::param::page_size;

use super::mapping::{FirstPage, Mapping, View};
use crate::error::{Result, ensure};

/// Blocks up to this size are reached through chunks that stay mapped, and so cost no system call.
pub(super) const LARGEST_SMALL: usize = 256 << 10;
const CHUNK: usize = 4 << 20;
/// No address space holds more.
pub(super) const LONGEST_FILE: usize = 1 << 47;
const RECENT: usize = 61;
/// So many large places of up to this size stay mapped after their use.
const KEPT: usize = 8;
const LARGEST_KEPT: usize = 64 << 20;

/// Where some bytes lie in their owner's file.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub(crate) struct FileRange {
    pub(super) offset: u64,
    pub(super) len: u64,
    /// How often the owner had given pages back when it took, or last looked up, these bytes.
    pub(super) releases: u64,
}

impl FileRange {
    pub fn new(offset: usize, len: usize) -> Self {
        Self { offset: offset as u64, len: len as u64, releases: 0 }
    }

    pub fn offset(self) -> usize {
        self.offset as usize
    }

    pub fn len(self) -> usize {
        self.len as usize
    }

    /// What is left without the first `skip` bytes.
    pub fn advanced(self, skip: usize) -> Self {
        Self { offset: self.offset + skip as u64, len: self.len - skip as u64, ..self }
    }

    /// The whole pages that hold it.
    fn pages(self) -> Result<Range<usize>> {
        let (offset, len, page) = (self.offset(), self.len(), page_size());
        ensure!(
            offset >= page && offset.saturating_add(len) <= LONGEST_FILE,
            Protocol,
            "{len} bytes at {offset} are outside shared memory"
        );
        Ok(offset - offset % page..(offset + len.max(1)).next_multiple_of(page))
    }
}

pub(super) struct MappedFile {
    first_page: FirstPage,
    /// By offset. Each reaches into the next, so that it holds every small block that starts in it.
    chunks: BTreeMap<usize, Arc<Mapping>>,
    /// Small blocks whose pages are known not to have changed since they were last mapped.
    recent: [FileRange; RECENT],
    /// The newest first.
    kept: Vec<(FileRange, View)>,
}

impl MappedFile {
    /// The descriptor is not needed afterwards.
    pub fn new(file: BorrowedFd) -> Result<Self> {
        let first_page = FirstPage::of(file)?;
        let (chunks, kept) = Default::default();
        Ok(Self { first_page, chunks, recent: [FileRange::zeroed(); RECENT], kept })
    }

    /// For a place that its owner has aligned. Up to a page, every mapping keeps that alignment.
    pub fn map_aligned(&mut self, place: FileRange, alignment: usize) -> Result<View> {
        if alignment <= page_size() {
            return self.map(place);
        }
        let view = self.first_page.map(place.pages()?)?.aligned(alignment)?;
        Ok(View { len: place.len(), ..view })
    }

    /// As [`Self::map`], for a program that makes one window after another over the same array. A new
    /// mapping would cost each of those a fault for every page.
    pub fn map_again(&mut self, place: FileRange) -> Result<View> {
        if !(LARGEST_SMALL + 1..=LARGEST_KEPT).contains(&place.len()) {
            return self.map(place);
        }
        let view = match self.kept.iter().position(|(kept, _)| *kept == place) {
            Some(index) => self.kept.remove(index).1,
            None => self.map(place)?,
        };
        self.kept.retain(|(kept, _)| kept.releases >= place.releases);
        self.kept.truncate(KEPT - 1);
        self.kept.insert(0, (place, view.clone()));
        Ok(view)
    }

    pub fn map(&mut self, place: FileRange) -> Result<View> {
        let (offset, len, page) = (place.offset as usize, place.len(), page_size());
        let pages = place.pages()?;
        if len > LARGEST_SMALL {
            return Ok(View {
                mapping: self.first_page.map(pages)?.into(),
                offset: offset % page,
                len,
            });
        }
        let start = offset - (offset - page) % CHUNK;
        let chunk = match self.chunks.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(self.first_page.map(start..start + CHUNK + LARGEST_SMALL)?.into())
            }
        };
        let view = View { mapping: chunk.clone(), offset: offset - start, len };
        // An adapter would go on using the pages that an earlier block had at this address.
        if place.releases > 0
            && std::mem::replace(&mut self.recent[offset % RECENT], place) != place
        {
            view.refresh();
        }
        Ok(view)
    }
}
