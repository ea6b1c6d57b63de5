//! The name of a type of element, on which ranks must agree.

use std::any::type_name;
use std::fmt;

/// A type as a program names it. Two are the same if they print alike.
#[derive(Clone, Copy, Debug)]
pub struct ElementType<'a> {
    /// Empty where the program names none, which agrees with any.
    pub name: &'a str,
    /// The bytes of one element.
    pub size: usize,
}

impl ElementType<'_> {
    /// Bytes of no particular type.
    pub const UNTYPED: Self = Self { name: "", size: 1 };

    /// The Rust type `T`.
    #[inline]
    pub fn of<T>() -> Self {
        Self { name: type_name::<T>(), size: size_of::<T>() }
    }

    /// The name, piece by piece. Ranks may run different programs, so it has no paths, and gives
    /// `usize` and `isize` as the integers that they are.
    #[inline]
    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        let is_mark = |letter: char| !(letter.is_alphanumeric() || letter == '_');
        let pieces = self.name.split_inclusive(is_mark).filter(|piece| !piece.ends_with(':'));
        pieces.flat_map(move |piece| match piece.split_at(piece.trim_end_matches(is_mark).len()) {
            ("usize", mark) => ["u64", mark],
            ("isize", mark) => ["i64", mark],
            (word, mark) => [word, mark],
        })
    }
}

impl fmt::Display for ElementType<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} bytes)", self.words().collect::<String>(), self.size)
    }
}
