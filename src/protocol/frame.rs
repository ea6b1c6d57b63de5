//! The wire format. A frame is a [`Header`] followed by records, each a 16-byte head, the axes of
//! its grid if it is strided or its runs if it is irregular, and its data.
//! Numbers are in the hosts' byte order, unaligned.

use bytemuck::{Pod, Zeroable, bytes_of};

use super::list::List;
use super::lock::{Lock, Queue};
use super::{Action, Control, Ticket};
use crate::data::{Axis, Element, Grid, Op, Run, Runs, append_value};

/// No record covers more of the target than this.
pub(crate) const LARGEST_RECORD: usize = 1 << 20;
/// The most that a record adds to its data.
pub(crate) const RECORD_OVERHEAD: usize = size_of::<Head>() + 3 * size_of::<WireAxis>();

/// A frame that breaks the format.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it sent a malformed frame")]
pub(crate) struct Malformed;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Header {
    pub kind: u16,
    /// Requests: their wishes. Replies: non-zero if it confirms. Messages: the kind of piece.
    pub flag: u16,
    /// The target's id of the region.
    pub region: u32,
    /// The origin's id of the channel. Messages: the topic.
    pub channel: u32,
    /// The credit that the origin has spent so far, wrapping. Replies echo it.
    pub spent: u32,
    /// The last operation that is whole with this frame. Replies echo it. Messages: the tag.
    pub ticket: Ticket,
}

impl Header {
    pub const REQUEST: u16 = 0;
    pub const REPLY: u16 = 1;
    /// Plain bytes for the transport's client, in place of records.
    pub const MESSAGE: u16 = 2;
    /// The same, for its mailbox. The ticket is the tag, and the three words are the stamp.
    pub const MAIL: u16 = 3;

    /// A request's wish for a reply, even if there is no data.
    pub const CONFIRM: u16 = 1;
    /// A request's wish that its puts go past the cache, because they belong to a long one.
    pub const STREAM: u16 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct Head {
    code: u8,
    element: u8,
    op: u8,
    axes: u8,
    len: u32,
    offset: u64,
}

impl Head {
    #[inline(always)]
    fn action(self) -> Result<Action, Malformed> {
        let element = || Element::from_code(self.element).ok_or(Malformed);
        let op = || Op::from_code(self.op).ok_or(Malformed);
        Ok(match self.code {
            PUT => Action::Put,
            GET => Action::Get,
            ACCUMULATE => Action::Accumulate(element()?, op()?),
            FETCH => Action::Fetch(element()?, op()?),
            COMPARE_SWAP => Action::CompareSwap(element()?),
            _ => return Err(Malformed),
        })
    }

    fn queue(self) -> Result<Queue, Malformed> {
        Queue::ALL.get(self.len as usize).copied().ok_or(Malformed)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct WireAxis {
    count: u64,
    stride: i64,
}

const PUT: u8 = 0;
const GET: u8 = 1;
const ACCUMULATE: u8 = 2;
const FETCH: u8 = 3;
const COMPARE_SWAP: u8 = 4;
const LOCK: u8 = 5;
const UNLOCK: u8 = 6;
const AWAIT_ADMISSION: u8 = 7;
const SIGNAL: u8 = 8;
const LOCATE: u8 = 9;
const DATA: u8 = 10;
const REFUSAL: u8 = 11;
const NOTIFY: u8 = 12;
const JOIN_QUEUE: u8 = 13;
const LEAVE_QUEUE: u8 = 14;
const TURN: u8 = 15;
/// Added to the code of an action. The head has the size of an element and their number. Offsets
/// follow, and then the operand.
const LIST: u8 = 16;

/// In place of the number of axes: the head has a number of runs, which follow.
const RUNS: u8 = u8::MAX;

/// The common case of an access, kept small.
#[derive(Debug, PartialEq)]
pub(crate) struct Block<'a> {
    pub action: Action,
    pub offset: isize,
    pub len: usize,
    pub operand: &'a [u8],
}

/// A record from an origin.
#[derive(Debug, PartialEq)]
pub(crate) enum Record<'a> {
    Block(Block<'a>),
    Grid {
        action: Action,
        grid: Grid,
        operand: &'a [u8],
    },
    Runs {
        action: Action,
        runs: Runs<'a>,
        operand: &'a [u8],
    },
    List(List<'a>),
    Control(Control),
    /// Asks for the [`Location`] of an address in a dynamic region.
    Locate(usize),
}

/// A record from a target. Fetched bytes return in the order of the requests, without labels.
#[derive(Debug, PartialEq)]
pub(crate) enum Reply<'a> {
    Data(&'a [u8]),
    /// The origin is now the first in a queue.
    Turn(Queue),
    /// A request lay outside the target's memory, and `skipped` bytes will not come.
    Refusal {
        address: usize,
        skipped: usize,
    },
}

/// The attachment around an address, with its remote key if it has one. All zeros if there is none.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Location {
    pub start: u64,
    pub len: u64,
    pub key_len: u64,
    pub key: [u8; 512],
}

#[inline(always)]
fn head_of(action: Action, axes: u8, len: usize, offset: isize) -> Head {
    let (code, element, op) = match action {
        Action::Put => (PUT, 0, 0),
        Action::Get => (GET, 0, 0),
        Action::Accumulate(element, op) => (ACCUMULATE, element as u8, op as u8),
        Action::Fetch(element, op) => (FETCH, element as u8, op as u8),
        Action::CompareSwap(element) => (COMPARE_SWAP, element as u8, 0),
    };
    Head { code, element, op, axes, len: len as u32, offset: offset as u64 }
}

/// Appends an access to runs, less its operand.
pub(crate) fn write_runs(frame: &mut Vec<u8>, action: Action, runs: &Runs) {
    append_value(frame, head_of(action, RUNS, runs.list().len(), runs.offset));
    frame.extend_from_slice(bytemuck::cast_slice(runs.list()));
}

/// Appends an access, less its operand.
#[inline(always)]
pub(crate) fn write_access(frame: &mut Vec<u8>, action: Action, grid: &Grid) {
    let axes = grid.axes.iter().rposition(|axis| axis.count != 1).map_or(0, |last| last + 1);
    let head = head_of(action, axes as u8, grid.block, grid.offset);
    append_value(frame, head);
    for axis in &grid.axes[..axes] {
        append_value(frame, WireAxis { count: axis.count as u64, stride: axis.stride as i64 });
    }
}

/// Appends a list that fits a record.
pub(crate) fn write_list(frame: &mut Vec<u8>, list: &List) {
    let head = head_of(list.action, 0, list.size, list.offsets.len() as isize);
    append_value(frame, Head { code: LIST + head.code, ..head });
    frame.extend_from_slice(list.offsets.as_flattened());
    frame.extend_from_slice(list.operand);
}

#[inline(always)]
fn write_head(frame: &mut Vec<u8>, code: u8, len: usize, offset: u64) {
    append_value(frame, Head { code, len: len as u32, offset, ..Head::default() });
}

pub(crate) fn write_control(frame: &mut Vec<u8>, control: Control) {
    match control {
        Control::Lock(lock) => write_head(frame, LOCK, lock as usize, 0),
        Control::Unlock(lock) => write_head(frame, UNLOCK, lock as usize, 0),
        Control::JoinQueue(queue) => write_head(frame, JOIN_QUEUE, queue as usize, 0),
        Control::LeaveQueue(queue) => write_head(frame, LEAVE_QUEUE, queue as usize, 0),
        Control::AwaitAdmission => write_head(frame, AWAIT_ADMISSION, 0, 0),
        Control::Notify(counter) => write_head(frame, NOTIFY, counter as usize, 0),
        Control::Signal { word, amount } => write_head(frame, SIGNAL, word as usize, amount),
    }
}

pub(crate) fn write_locate(frame: &mut Vec<u8>, address: usize) {
    write_head(frame, LOCATE, 0, address as u64);
}

pub(crate) fn write_turn(frame: &mut Vec<u8>, queue: Queue) {
    write_head(frame, TURN, queue as usize, 0);
}

pub(crate) fn write_refusal(frame: &mut Vec<u8>, address: usize, skipped: usize) {
    write_head(frame, REFUSAL, skipped, address as u64);
}

/// A data record that grows as the answers to more gets are appended.
#[derive(Clone, Copy)]
pub(crate) struct OpenData {
    start: usize,
}

impl OpenData {
    #[inline(always)]
    pub fn begin(frame: &mut Vec<u8>) -> Self {
        write_head(frame, DATA, 0, 0);
        Self { start: frame.len() }
    }

    /// Ends the record, which takes in `lent` bytes that travel behind the frame.
    #[inline(always)]
    pub fn end(self, frame: &mut [u8], lent: usize) {
        let head =
            Head { code: DATA, len: (frame.len() - self.start + lent) as u32, ..Head::default() };
        frame[self.start - size_of::<Head>()..self.start].copy_from_slice(bytes_of(&head));
    }
}

/// Reads a frame in place. It may come in two parts, split before the last record's data.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    front: &'a [u8],
    back: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(front: &'a [u8], back: &'a [u8]) -> Self {
        Self { front, back }
    }

    /// Whether all records have been read.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.front.is_empty()
    }

    /// A copy of what is unread.
    pub fn to_vec(self) -> Vec<u8> {
        [self.front, self.back].concat()
    }

    /// What is unread.
    #[inline]
    pub fn parts(self) -> [&'a [u8]; 2] {
        [self.front, self.back]
    }

    #[inline]
    pub fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self.front);
        bytes.extend_from_slice(self.back);
    }

    pub fn unread(&self) -> usize {
        self.front.len() + self.back.len()
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        match self.front.split_off(..len) {
            Some(bytes) => Ok(bytes),
            None if self.front.is_empty() => self.back.split_off(..len).ok_or(Malformed),
            None => Err(Malformed),
        }
    }

    #[inline(always)]
    pub fn read<T: Pod>(&mut self) -> Result<T, Malformed> {
        self.front.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned).ok_or(Malformed)
    }

    /// The next record if it is the common kind, a block. Otherwise the reader stays.
    #[inline(always)]
    pub fn block(&mut self) -> Result<Option<Block<'a>>, Malformed> {
        let head: Head = { *self }.read()?;
        if head.axes != 0 || head.code > COMPARE_SWAP {
            return Ok(None);
        }
        self.front = &self.front[size_of::<Head>()..];
        let (action, len) = (head.action()?, head.len as usize);
        check_block(action, len)?;
        let operand = self.take(action.operand_len(len))?;
        Ok(Some(Block { action, offset: head.offset as isize, len, operand }))
    }

    /// How many bytes of the next record come before its data, if it is an access but no list.
    pub fn description_len(mut self) -> Option<usize> {
        let head = self.read::<Head>().ok().filter(|head| head.code <= COMPARE_SWAP)?;
        Some(
            size_of::<Head>()
                + match head.axes {
                    RUNS => head.len as usize * size_of::<Run>(),
                    axes => usize::from(axes) * size_of::<WireAxis>(),
                },
        )
    }

    /// Passes a put, a get or an accumulate of one block, and returns its offset, which is unchecked.
    #[inline(always)]
    pub fn skip_block(&mut self) -> Option<usize> {
        let head = self.read::<Head>().ok().filter(|it| it.axes == 0 && it.code <= ACCUMULATE)?;
        self.front = self.front.get(if head.code == GET { 0 } else { head.len as usize }..)?;
        Some(head.offset as usize)
    }

    /// An access that comes out is well-typed, but may lie anywhere.
    #[inline(always)]
    pub fn record(&mut self) -> Result<Record<'a>, Malformed> {
        if let Some(block) = self.block()? {
            return Ok(Record::Block(block));
        }
        let head: Head = self.read()?;
        let action = match head.code {
            PUT | GET | ACCUMULATE | FETCH => head.action()?,
            code if code > LIST => {
                return self.list(Head { code: code - LIST, ..head }.action()?, head);
            }
            _ => return other_record(head),
        };
        let (offset, len) = (head.offset as isize, head.len as usize);
        if head.axes == RUNS {
            return self.runs(action, offset, len);
        }
        check_block(action, len)?;
        let mut grid = Grid::contiguous(offset, len);
        for axis in grid.axes.get_mut(..head.axes.into()).ok_or(Malformed)? {
            let WireAxis { count, stride } = self.read()?;
            *axis = Axis { count: count as usize, stride: stride as isize };
        }
        let bytes = grid
            .checked_bytes()
            .filter(|bytes| (1..=LARGEST_RECORD).contains(bytes))
            .ok_or(Malformed)?;
        Ok(Record::Grid { action, grid, operand: self.take(action.operand_len(bytes))? })
    }

    #[inline(always)]
    fn runs(
        &mut self,
        action: Action,
        offset: isize,
        count: usize,
    ) -> Result<Record<'a>, Malformed> {
        let list = self.take(count * size_of::<Run>())?;
        let runs = Runs::new(offset, bytemuck::cast_slice(list));
        let is_well_typed = action.is_defined() && runs.holds_whole(action.grain());
        if !(is_well_typed && (1..=LARGEST_RECORD).contains(&runs.bytes())) {
            return Err(Malformed);
        }
        Ok(Record::Runs { action, runs, operand: self.take(action.operand_len(runs.bytes()))? })
    }

    #[inline(always)]
    fn list(&mut self, action: Action, head: Head) -> Result<Record<'a>, Malformed> {
        let (size, count) = (head.len as usize, head.offset as usize);
        check_block(action, size)?;
        if !(1..=List::most(action, size)).contains(&count) {
            return Err(Malformed);
        }
        let (offsets, _) = self.take(count * size_of::<u64>())?.as_chunks();
        let operand = self.take(action.operand_len(count * size))?;
        Ok(Record::List(List { action, size, offsets, operand }))
    }

    #[inline]
    pub fn reply(&mut self) -> Result<Reply<'a>, Malformed> {
        let head: Head = self.read()?;
        match head.code {
            DATA => self.take(head.len as usize).map(Reply::Data),
            TURN => head.queue().map(Reply::Turn),
            REFUSAL => {
                Ok(Reply::Refusal { address: head.offset as usize, skipped: head.len as usize })
            }
            _ => Err(Malformed),
        }
    }
}

#[inline(always)]
fn check_block(action: Action, len: usize) -> Result<(), Malformed> {
    let is_well_typed =
        (1..=LARGEST_RECORD).contains(&len) && action.is_defined() && action.fits(len);
    is_well_typed.then_some(()).ok_or(Malformed)
}

fn other_record(head: Head) -> Result<Record<'static>, Malformed> {
    let lock = || [Lock::Shared, Lock::Exclusive].get(head.len as usize).copied().ok_or(Malformed);
    Ok(Record::Control(match head.code {
        LOCK => Control::Lock(lock()?),
        UNLOCK => Control::Unlock(lock()?),
        JOIN_QUEUE => Control::JoinQueue(head.queue()?),
        LEAVE_QUEUE => Control::LeaveQueue(head.queue()?),
        AWAIT_ADMISSION => Control::AwaitAdmission,
        NOTIFY => Control::Notify(head.len),
        SIGNAL => Control::Signal { word: head.len, amount: head.offset },
        LOCATE => return Ok(Record::Locate(head.offset as usize)),
        _ => return Err(Malformed),
    }))
}
