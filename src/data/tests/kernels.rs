use proptest::prelude::*;
use proptest::test_runner::TestRng;

use crate::data::isa::Isa;
use crate::data::number::{LongDouble, onesided_long_double_from};
use crate::data::{Axis, Element, Grid, Op, copy, reduce};

/// One number within an element.
#[derive(Clone, Copy, PartialEq)]
enum Field {
    Signed(usize),
    Unsigned(usize),
    Real(usize),
    Bfloat,
}

/// The model computes with these, whatever the field's width.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Value {
    Signed(i128),
    Unsigned(u128),
    Real(f64),
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Integer,
    Real,
    Complex,
    Bool,
    Pair,
    Opaque,
}

/// The class of an element, and its fields with their offsets.
fn anatomy(element: Element) -> (Class, Vec<(usize, Field)>) {
    use {Element as E, Field::*};
    let size = element.size();
    let indexed = |value| (Class::Pair, vec![(0, value), (size - 4, Signed(4))]);
    let halves = vec![(0, Real(size / 2)), (size / 2, Real(size / 2))];
    match element {
        E::I8 | E::I16 | E::I32 | E::I64 | E::I128 => (Class::Integer, vec![(0, Signed(size))]),
        E::U8 | E::U16 | E::U32 | E::U64 | E::U128 => (Class::Integer, vec![(0, Unsigned(size))]),
        E::F16 | E::F32 | E::F64 | E::LongDouble => (Class::Real, vec![(0, Real(size))]),
        E::Bf16 => (Class::Real, vec![(0, Bfloat)]),
        E::F8 => (Class::Opaque, vec![(0, Unsigned(1))]),
        E::ComplexF32 | E::ComplexF64 | E::ComplexLongDouble => (Class::Complex, halves),
        E::Bool => (Class::Bool, vec![(0, Unsigned(1))]),
        E::F32Index => indexed(Real(4)),
        E::F64Index => indexed(Real(8)),
        E::LongDoubleIndex => indexed(Real(16)),
        E::I16Index => indexed(Signed(2)),
        E::I32Index => indexed(Signed(4)),
        E::I64Index => indexed(Signed(8)),
        E::F32Pair | E::F64Pair => (Class::Pair, halves),
    }
}

/// The table of MPI 4.1, section 6.9.2.
fn defined(class: Class, op: Op) -> bool {
    let classes: &[Class] = match op {
        Op::Replace | Op::NoOp => return true,
        Op::Sum | Op::Product => &[Class::Integer, Class::Real, Class::Complex],
        Op::Min | Op::Max => &[Class::Integer, Class::Real],
        Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor => &[Class::Integer, Class::Bool],
        Op::BitAnd | Op::BitOr | Op::BitXor => &[Class::Integer],
        Op::MinLoc | Op::MaxLoc => &[Class::Pair],
    };
    classes.contains(&class)
}

/// Integers are often small, for zeros and ties. Reals are exact in every width, and so are
/// their results in an `f32`.
fn random(field: Field, rng: &mut TestRng) -> Value {
    let bits = (u128::from(rng.next_u64()) << 64) | u128::from(rng.next_u64());
    let small = rng.next_u32().is_multiple_of(2);
    let shift = |len: usize| if small { 126 } else { 128 - 8 * len };
    match field {
        Field::Signed(len) => Value::Signed(bits as i128 >> shift(len)),
        Field::Unsigned(len) => Value::Unsigned(bits >> shift(len)),
        Field::Real(_) | Field::Bfloat => Value::Real((bits as i128 >> shift(1)) as f64 / 4.0),
    }
}

fn encode(field: Field, value: Value, into: &mut [u8]) {
    let bytes = match (field, value) {
        (Field::Signed(len), Value::Signed(value)) => value.to_le_bytes()[..len].to_vec(),
        (Field::Unsigned(len), Value::Unsigned(value)) => value.to_le_bytes()[..len].to_vec(),
        (Field::Real(2), Value::Real(value)) => half::f16::from_f64(value).to_le_bytes().to_vec(),
        (Field::Bfloat, Value::Real(value)) => half::bf16::from_f64(value).to_le_bytes().to_vec(),
        (Field::Real(4), Value::Real(value)) => (value as f32).to_le_bytes().to_vec(),
        (Field::Real(8), Value::Real(value)) => value.to_le_bytes().to_vec(),
        (Field::Real(_), Value::Real(value)) => {
            let mut wide = LongDouble([0; 16]);
            onesided_long_double_from(&mut wide, value);
            wide.0.to_vec()
        }
        _ => unreachable!("a value has the kind of its field"),
    };
    into[..bytes.len()].copy_from_slice(&bytes);
}

fn model(op: Op, target: &[Value], origin: &[Value]) -> Vec<Value> {
    use Value::{Real, Signed, Unsigned};
    let integer = |a: u128, b: u128| match op {
        Op::Sum => a.wrapping_add(b),
        Op::Product => a.wrapping_mul(b),
        Op::LogicalAnd => u128::from(a != 0 && b != 0),
        Op::LogicalOr => u128::from(a != 0 || b != 0),
        Op::LogicalXor => u128::from((a != 0) != (b != 0)),
        Op::BitAnd => a & b,
        Op::BitOr => a | b,
        _ => a ^ b,
    };
    let pick = |origin_wins| if origin_wins { origin.to_vec() } else { target.to_vec() };
    match (op, target, origin) {
        (Op::NoOp | Op::Replace, _, _) => pick(op == Op::Replace),
        (Op::Min | Op::MinLoc, _, _) => pick(origin < target),
        (Op::Max, _, _) => pick(origin > target),
        (Op::MaxLoc, [a, i], [b, j]) => pick((b, i) > (a, j)),
        (Op::Sum, [Real(a)], [Real(b)]) => vec![Real(a + b)],
        (Op::Product, [Real(a)], [Real(b)]) => vec![Real(a * b)],
        (Op::Sum, [Real(a), Real(b)], [Real(c), Real(d)]) => vec![Real(a + c), Real(b + d)],
        (Op::Product, [Real(a), Real(b)], [Real(c), Real(d)]) => {
            vec![Real(a * c - b * d), Real(a * d + b * c)]
        }
        (_, [Unsigned(a)], [Unsigned(b)]) => vec![Unsigned(integer(*a, *b))],
        (_, [Signed(a)], [Signed(b)]) => vec![Signed(integer(*a as u128, *b as u128) as i128)],
        _ => unreachable!("{op:?} is not defined on {target:?}"),
    }
}

/// Buffers before and after a reduction, with random bytes around and between the values.
struct Case {
    target: Vec<u8>,
    origin: Vec<u8>,
    expected: Vec<u8>,
}

impl Case {
    /// The target's elements are at `places`, and the origin's follow each other from `from` on.
    fn new(element: Element, op: Op, places: &[usize], from: usize, rng: &mut TestRng) -> Self {
        let mut noise = |len| {
            let mut bytes = vec![0; len];
            rng.fill_bytes(&mut bytes);
            bytes
        };
        let mut target = noise(places.iter().max().unwrap_or(&64) + 128);
        let mut origin = noise(from + places.len() * element.size());
        let mut expected = target.clone();
        let (_, fields) = anatomy(element);
        for (index, place) in places.iter().enumerate() {
            let mut draw = || fields.iter().map(|&(_, field)| random(field, rng)).collect();
            let (old, new): (Vec<_>, Vec<_>) = (draw(), draw());
            let result = model(op, &old, &new);
            for (nth, &(at, field)) in fields.iter().enumerate() {
                encode(field, old[nth], &mut target[place + at..]);
                encode(field, new[nth], &mut origin[from + index * element.size() + at..]);
                encode(field, result[nth], &mut expected[place + at..]);
            }
        }
        Self { target, origin, expected }
    }

    fn agrees(&self, run: impl FnOnce(*mut u8, *const u8)) -> bool {
        let mut target = self.target.clone();
        run(target.as_mut_ptr(), self.origin.as_ptr());
        target == self.expected
    }
}

fn supported_pairs() -> impl Iterator<Item = (Element, Op)> {
    let pairs =
        Element::ALL.iter().flat_map(|&element| Op::ALL.iter().map(move |&op| (element, op)));
    pairs.filter(|&(element, op)| element.supports(op))
}

fn rng() -> impl Strategy<Value = TestRng> {
    Just(()).prop_perturb(|(), rng| rng)
}

#[test]
fn reductions_are_defined_where_mpi_defines_them() {
    for &element in Element::ALL {
        let (class, _) = anatomy(element);
        assert_eq!(element.is_integer(), class == Class::Integer);
        assert_eq!(Element::from_code(element as u8), Some(element));
        for &op in Op::ALL {
            assert_eq!(element.supports(op), defined(class, op), "{op:?} on {element:?}");
            assert_eq!(Op::from_code(op as u8), Some(op));
        }
    }
    assert_eq!(Element::from_code(Element::ALL.len() as u8), None);
    assert_eq!(Op::from_code(Op::ALL.len() as u8), None);
}

#[test]
fn a_nan_leaves_the_target_of_min_and_max_as_it_is() {
    for op in [Op::Min, Op::Max] {
        let mut target = [[f64::NAN, 1.0]; 40];
        let origin = [[1.0, f64::NAN]; 40];
        // SAFETY: both arrays have 640 bytes.
        unsafe { reduce(Element::F64, op, target.as_mut_ptr().cast(), origin.as_ptr().cast(), 640) }
        assert!(target.iter().all(|pair| pair[0].is_nan() && pair[1] == 1.0));
    }
}

#[test]
fn copy_is_memmove_at_every_small_length_and_overlap() {
    let before: Vec<u8> = (0..120).collect();
    for (len, to) in (0..40).flat_map(|len| (0..80).map(move |to| (len, to))) {
        let (mut copied, mut expected) = (before.clone(), before.clone());
        expected.copy_within(40..40 + len, to);
        let base = copied.as_mut_ptr();
        // SAFETY: both ranges end before byte 120.
        unsafe { copy(base.add(to), base.add(40), len) }
        assert_eq!(copied, expected);
    }
    // SAFETY: nothing is copied.
    unsafe { copy(std::ptr::null_mut(), std::ptr::null(), 0) }
}

#[test]
fn a_long_copy_is_memmove_in_every_loop_and_alignment() {
    let lengths = [2048, 2049, 2367, 21_000, 70_001, (16 << 20) + 20_001];
    for (len, isa) in lengths.into_iter().flat_map(|len| Isa::ALL.iter().map(move |isa| (len, isa)))
    {
        let mut before =
            Vec::from_iter((0..251).map(|byte| byte as u8)).repeat((2 * len + 400) / 251 + 1);
        before.truncate(2 * len + 400);
        let places = [(0, len + 64), (17, len + 80), (len + 63, 1), (len, 0), (70, 3), (3, 70)];
        for &(to, from) in places.iter().filter(|_| *isa <= Isa::widest()) {
            let (mut copied, mut expected) = (before.clone(), before.clone());
            expected.copy_within(from..from + len, to);
            let base = copied.as_mut_ptr();
            // SAFETY: both ranges lie in the buffer, and the CPU has the instructions.
            unsafe { isa.copy(base.add(to), base.add(from), len) }
            assert!(copied == expected, "{len} bytes from {from} to {to} with {isa:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn every_kernel_agrees_with_the_model(
        len in prop_oneof![0..20usize, 0..1200usize],
        to in 0..64usize,
        from in 0..64usize,
        mut rng in rng(),
    ) {
        for (element, op) in supported_pairs() {
            let places: Vec<_> = (to..to + len).step_by(element.size()).collect();
            let bytes = places.len() * element.size();
            let case = Case::new(element, op, &places, from, &mut rng);
            for isa in Isa::ALL.iter().filter(|&&isa| isa <= Isa::widest()) {
                let run = isa.kernel(element, op).unwrap();
                // SAFETY: the case's buffers hold `bytes` from `to` and `from` on.
                let agrees = case.agrees(|t, o| unsafe { run(t.add(to), o.add(from), bytes) });
                prop_assert!(agrees, "{op:?} on {element:?} with {isa:?}");
            }
            // SAFETY: as above.
            let agrees = case.agrees(|t, o| unsafe { reduce(element, op, t.add(to), o.add(from), bytes) });
            prop_assert!(agrees, "{op:?} on {element:?} inline");
        }
    }

    #[test]
    fn a_grid_reduces_like_its_elements(
        per_block in 1..4usize,
        count in 1..6usize,
        gap in 0..9usize,
        mut rng in rng(),
    ) {
        for (element, op) in supported_pairs() {
            let block = per_block * element.size();
            let stride = block + gap;
            let downwards = Axis { count, stride: -(stride as isize) };
            let offset = (count * stride) as isize;
            let grid = Grid { offset, block, axes: [downwards, Axis::UNIT, Axis::UNIT] };
            let blocks = (1..=count).rev().map(|row| row * stride);
            let places: Vec<_> = blocks.flat_map(|at| (at..at + block).step_by(element.size())).collect();
            let case = Case::new(element, op, &places, 0, &mut rng);
            // SAFETY: the case's buffers hold the grid's blocks.
            let agrees = case.agrees(|target, origin| unsafe { grid.reduce(target, origin, element, op) });
            prop_assert!(agrees, "{op:?} on {element:?}");
        }
    }
}
