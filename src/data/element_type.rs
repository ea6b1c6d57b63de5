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
}

/// Ranks may run different programs, so this has no paths, and gives `usize` and `isize` as the
/// integers that they are.
impl fmt::Display for ElementType<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pieces = self.name.split_inclusive(|letter| "<[(, :".contains(letter));
        let name: String = pieces.filter(|piece| !piece.ends_with(':')).collect();
        write!(f, "{} ({} bytes)", name.replace("usize", "u64").replace("isize", "i64"), self.size)
    }
}
