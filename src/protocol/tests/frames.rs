use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::data::{Axis, Element, Grid, Op, Run, Runs};
use crate::protocol::frame::{self, Block, LARGEST_RECORD, OpenData, Reader, Record, Reply};
use crate::protocol::list::List;
use crate::protocol::lock::Lock;
use crate::protocol::{Action, Control};

/// A well-formed request.
#[derive(Clone, Debug)]
enum Written {
    Access(Action, Grid),
    Runs(Action, isize, Vec<Run>),
    /// With the size of an element.
    List(Action, usize, Vec<[u8; 8]>),
    Control(Control),
    Locate(usize),
}

impl Written {
    fn operand(&self) -> Vec<u8> {
        let len = match self {
            Self::Access(action, grid) => action.operand_len(grid.bytes()),
            Self::Runs(action, _, list) => action.operand_len(Runs::new(0, list).bytes()),
            Self::List(action, size, offsets) => action.operand_len(size * offsets.len()),
            _ => 0,
        };
        (0..len).map(|at| (at % 251) as u8).collect()
    }

    fn write(&self, frame: &mut Vec<u8>) {
        match *self {
            Self::Access(action, grid) => frame::write_access(frame, action, &grid),
            Self::Runs(action, offset, ref list) => {
                frame::write_runs(frame, action, &Runs::new(offset, list))
            }
            Self::List(action, size, ref offsets) => {
                frame::write_list(frame, &List { action, size, offsets, operand: &[] })
            }
            Self::Control(control) => frame::write_control(frame, control),
            Self::Locate(address) => frame::write_locate(frame, address),
        }
        frame.extend(self.operand());
    }

    fn as_request<'a>(&'a self, operand: &'a [u8]) -> Record<'a> {
        match *self {
            Self::Access(action, grid) if grid.is_contiguous() => {
                Record::Block(Block { action, offset: grid.offset, len: grid.block, operand })
            }
            Self::Access(action, grid) => Record::Grid { action, grid, operand },
            Self::Runs(action, offset, ref list) => {
                Record::Runs { action, runs: Runs::new(offset, list), operand }
            }
            Self::List(action, size, ref offsets) => {
                Record::List(List { action, size, offsets, operand })
            }
            Self::Control(control) => Record::Control(control),
            Self::Locate(address) => Record::Locate(address),
        }
    }
}

fn access(base: isize) -> impl Strategy<Value = Written> {
    let action = (0..5, select(Element::ALL), select(Op::ALL)).prop_map(|(code, element, op)| {
        let op = if element.supports(op) { op } else { Op::Replace };
        let integer = if element.is_integer() { element } else { Element::U64 };
        match code {
            0 => Action::Put,
            1 => Action::Get,
            2 => Action::Accumulate(element, op),
            3 => Action::Fetch(element, op),
            _ => Action::CompareSwap(integer),
        }
    });
    let extreme = || select(&[isize::MIN, isize::MIN / 2, isize::MAX / 2 + 1, isize::MAX][..]);
    let offset =
        prop_oneof![20 => -20..540isize, 20 => (0..66isize).prop_map(|n| 8 * n), 1 => extreme()];
    let axis = (2..4usize, prop_oneof![20 => -90..90isize, 1 => extreme()]);
    let axes = prop_oneof![Just(Vec::new()), vec(axis, 1..=3)];
    (action, offset, prop_oneof![Just(1), 1..9usize], axes).prop_map(
        move |(action, offset, count, axes)| {
            let mut grid = Grid::contiguous(base.wrapping_add(offset), action.grain());
            if !matches!(action, Action::CompareSwap(_)) {
                grid.block *= count;
                for (axis, (count, stride)) in grid.axes.iter_mut().zip(axes) {
                    *axis = Axis { count, stride };
                }
            }
            Written::Access(action, grid)
        },
    )
}

fn runs(base: isize) -> impl Strategy<Value = Written> {
    let offset = prop_oneof![20 => 0..200u32, 1 => Just(u32::MAX - 1)];
    (access(base), vec((offset, 1..4u32), 1..5)).prop_map(|(access, blocks)| match access {
        Written::Access(action, grid) if !matches!(action, Action::CompareSwap(_)) => {
            let run = |(offset, count)| Run { offset, len: count * action.grain() as u32 };
            Written::Runs(action, grid.offset, blocks.into_iter().map(run).collect())
        }
        other => other,
    })
}

fn list(base: isize) -> impl Strategy<Value = Written> {
    vec(access(base), 1..5).prop_map(|accesses| {
        let (mut action, mut offsets) = (Action::Get, Vec::new());
        for access in accesses {
            let Written::Access(given, grid) = access else { continue };
            action = if given == Action::Put { action } else { given };
            offsets.push(grid.offset.to_ne_bytes());
        }
        Written::List(action, action.element().map_or(12, Element::size), offsets)
    })
}

fn record(base: isize) -> impl Strategy<Value = Written> {
    let lock = || select(&[Lock::Shared, Lock::Exclusive][..]);
    let control = prop_oneof![
        lock().prop_map(Control::Lock),
        lock().prop_map(Control::Unlock),
        Just(Control::AwaitAdmission),
        (0..20u32).prop_map(Control::Notify),
        (0..99u32, any::<u64>()).prop_map(|(word, amount)| Control::Signal { word, amount }),
    ];
    prop_oneof![
        16 => access(base),
        4 => runs(base),
        3 => list(base),
        3 => control.prop_map(Written::Control),
        1 => any::<usize>().prop_map(Written::Locate),
    ]
}

fn encode(records: &[Written]) -> Vec<u8> {
    let mut frame = Vec::new();
    records.iter().for_each(|record| record.write(&mut frame));
    frame
}

/// Noise, and well-formed frames with a few bytes changed or cut off, which get further.
/// Most accesses lie in or just outside the 512 bytes from `base` on.
pub fn any_bytes(base: isize) -> impl Strategy<Value = Vec<u8>> {
    let byte = || prop_oneof![4 => Just(0), 2 => 0..26u8, 1 => Just(255), 1 => any::<u8>()];
    let changes = vec((any::<Index>(), 0..32usize, byte()), 0..4);
    let cut = proptest::option::weighted(0.1, any::<Index>());
    let damaged = (vec(record(base), 1..8), changes, cut).prop_map(|(records, changes, cut)| {
        let mut frame = encode(&records);
        for (record, within, byte) in changes {
            let at = encode(&records[..record.index(records.len())]).len() + within;
            frame.get_mut(at).into_iter().for_each(|old| *old = byte);
        }
        frame.truncate(cut.map_or(usize::MAX, |cut| cut.index(frame.len())));
        frame
    });
    prop_oneof![1 => vec(byte(), 0..200), 4 => damaged]
}

proptest! {
    #[test]
    fn requests_read_back_whole_or_with_their_last_data_apart(records in vec(record(0), 1..12)) {
        let (frame, last) = (encode(&records), records[records.len() - 1].operand().len());
        for (front, back) in [frame.split_at(frame.len()), frame.split_at(frame.len() - last)] {
            let mut reader = Reader::new(front, back);
            for record in &records {
                let operand = record.operand();
                prop_assert_eq!(reader.record(), Ok(record.as_request(&operand)));
            }
            prop_assert_eq!(reader.unread(), 0);
        }
    }

    #[test]
    fn replies_read_back(data in vec(any::<u8>(), 0..99), lent in 0..99usize, address: usize, skipped: u32) {
        let (mut frame, skipped) = (Vec::new(), skipped as usize);
        OpenData::begin(&mut frame).end(&mut frame, 0);
        frame::write_refusal(&mut frame, address, skipped);
        let open = OpenData::begin(&mut frame);
        frame.extend(&data);
        open.end(&mut frame, 0);
        OpenData::begin(&mut frame).end(&mut frame, lent);

        let behind = vec![7; lent];
        let mut reader = Reader::new(&frame, &behind);
        let refusal = Reply::Refusal { address, skipped };
        for reply in [Reply::Data(&[]), refusal, Reply::Data(&data), Reply::Data(&behind)] {
            prop_assert_eq!(reader.reply(), Ok(reply));
        }
        prop_assert_eq!(reader.unread(), 0);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    /// The target's unsafe code relies on each of these.
    #[test]
    fn any_bytes_give_an_error_or_a_request_that_is_safe_to_apply(frame in any_bytes(0), split: Index) {
        let (front, back) = frame.split_at(split.index(frame.len() + 1));
        for start in [Reader::new(&frame, &[]), Reader::new(front, back)] {
            let mut reader = start;
            while let Ok(request) = reader.record() {
                let (action, grid, operand) = match request {
                    Record::Block(Block { action, offset, len, operand }) => (action, Grid::contiguous(offset, len), operand),
                    Record::Grid { action, grid, operand } => (action, grid, operand),
                    Record::Runs { action, runs, operand } => {
                        prop_assert!(runs.list().iter().all(|run| (run.len as usize).is_multiple_of(action.grain())));
                        (action, Grid::contiguous(0, runs.bytes()), operand)
                    }
                    Record::List(list) => {
                        prop_assert!(list.action != Action::Put && list.len() <= List::LARGEST);
                        prop_assert_eq!(list.operand.len(), list.action.operand_len(list.len()));
                        (list.action, Grid::contiguous(0, list.size), &list.operand[..list.action.operand_len(list.size)])
                    }
                    Record::Control(_) | Record::Locate(_) => continue,
                };
                let bytes = grid.checked_bytes().expect("its size does not overflow");
                prop_assert!((1..=LARGEST_RECORD).contains(&bytes));
                prop_assert!(action.is_defined() && grid.block.is_multiple_of(action.grain()));
                prop_assert!(!matches!(action, Action::CompareSwap(_)) || bytes == action.grain());
                prop_assert_eq!(operand.len(), action.operand_len(bytes));
            }
            let mut reader = start;
            let replies = std::iter::from_fn(|| reader.reply().ok()).take(frame.len()).count();
            prop_assert!(replies <= frame.len() / 16);
        }
    }
}
