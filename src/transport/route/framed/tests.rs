//! Arbitrary answers delivered to result buffers between guards.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::reads::{Destination, Reads};
use crate::data::{Buffer, Layout, LentMut, Shape, StreamMut};
use crate::protocol::frame::{self, OpenData, Reader};

const ANSWER: u8 = 0xff;
/// The room for each result, of which it takes at most half.
const SLOT: usize = 64;

/// For each record, its length and whether it is a refusal.
fn replies(records: &[(usize, bool)]) -> Vec<u8> {
    let mut frame = Vec::new();
    for &(len, is_refusal) in records {
        if is_refusal {
            frame::write_refusal(&mut frame, 0, len);
        } else {
            let data = OpenData::begin(&mut frame);
            frame.resize(frame.len() + len, ANSWER);
            data.end(&mut frame, 0);
        }
    }
    frame
}

proptest! {
    #[test]
    fn any_answer_gives_an_error_or_stays_inside_the_results(
        results in vec((1..SLOT / 2, 1..=2usize), 0..5),
        records in vec((0..50usize, prop::bool::weighted(0.2)), 0..5),
        damage in proptest::option::of((any::<Index>(), any::<u8>())),
    ) {
        let mut memory = vec![0; SLOT * (results.len() + 1)];
        let (mut reads, mut places) = (Reads::default(), Vec::new());
        for (nth, &(len, stride)) in results.iter().enumerate() {
            let base = memory.as_mut_ptr().wrapping_add(nth * SLOT + 1);
            let layout = Layout::strided(len, 1, stride as isize, &Layout::bytes(1)?)?;
            let buffer = Buffer::new(base, Shape::repeat(&layout, 1)?);
            // SAFETY: the slot holds either shape, and outlives the reads.
            let into = unsafe {
                match stride {
                    1 => Destination::Block(LentMut::new(base, len)),
                    _ => Destination::Stream(Box::new(StreamMut::new(buffer))),
                }
            };
            reads.expect(nth as u64 + 1, None, into, len);
            places.extend((0..len).map(|at| nth * SLOT + 1 + at * stride));
        }
        let mut frame = replies(&records);
        if let Some((at, byte)) = damage.filter(|_| !frame.is_empty()) {
            *at.get_mut(&mut frame) = byte;
        }

        let outcome = reads.receive(Reader::new(&frame, &[]), &mut |_, _| {});
        let written: Vec<_> = (0..memory.len()).filter(|&at| memory[at] != 0).collect();
        prop_assert!(written.iter().all(|at| places.contains(at)));
        if damage.is_none() {
            let refused = records.iter().flat_map(|&(len, is_refusal)| vec![is_refusal; len]);
            prop_assert_eq!(outcome.is_ok(), refused.clone().count() <= places.len());
            let answered = places.iter().zip(refused).filter(|(_, is_refusal)| !is_refusal);
            prop_assert!(answered.map(|(at, _)| at).eq(&written));
        }
    }
}
