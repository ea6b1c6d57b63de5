//! The text form of settings' values. Case and surrounding spaces never matter.

use std::path::PathBuf;
use std::time::Duration;

use crate::Result;
use crate::error::error;

/// Defines an enum whose variants are written as the given words.
macro_rules! choices {
    ($(#[$doc:meta])* pub enum $name:ident {
        $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)+
                })
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                $crate::config::text::choose(text, &[$(($word, Self::$variant)),+])
            }
        }
    };
}

pub(super) use choices;

pub(super) fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    find(text, choices).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        error!(Setting, "{text:?} is not understood; use {}", one_of(&words))
    })
}

pub(super) fn switch(text: &str) -> Result<bool> {
    let synonyms = [("1", true), ("true", true), ("0", false), ("false", false)];
    find(text, &synonyms).map_or_else(|| choose(text, &[("on", true), ("off", false)]), Ok)
}

pub(super) fn timeout(text: &str) -> Result<Option<Duration>> {
    const SECONDS: &[(&str, f64)] = &[
        ("ns", 1e-9),
        ("us", 1e-6),
        ("µs", 1e-6),
        ("ms", 1e-3),
        ("s", 1.0),
        ("", 1.0),
        ("m", 60.0),
        ("min", 60.0),
        ("h", 3600.0),
    ];
    let (number, unit) = split_unit(text);
    let parsed = || {
        let seconds = number.parse::<f64>().ok()? * find(unit, SECONDS)?;
        Duration::try_from_secs_f64(seconds).ok().map(Some)
    };
    find(text, &[("none", None)]).or_else(parsed).ok_or_else(|| {
        error!(Setting, "{text:?} is not a duration; use none, or one like 500ms, 30s, 2min or 1h")
    })
}

pub(super) fn folder(text: &str) -> Option<PathBuf> {
    find(text, &[("", ()), ("none", ()), ("off", ())]).is_none().then(|| text.trim().into())
}

const BINARY_UNITS: [(&str, usize); 3] = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];

pub(super) fn size(text: &str) -> Result<usize> {
    const SHORT_UNITS: &[(&str, usize)] =
        &[("", 1), ("b", 1), ("k", 1 << 10), ("m", 1 << 20), ("g", 1 << 30)];
    let (number, unit) = split_unit(text);
    let unit = find(unit, &BINARY_UNITS).or(find(unit, SHORT_UNITS));
    unit.and_then(|unit| number.parse::<usize>().ok()?.checked_mul(unit)).ok_or_else(|| {
        error!(Setting, "{text:?} is not a size; use one like 65536, 64k, 64KiB, 8MiB or 1GiB")
    })
}

pub(super) fn show_size(bytes: usize) -> String {
    let unit = BINARY_UNITS.iter().find(|(_, unit)| bytes.is_multiple_of(*unit));
    unit.map_or(bytes.to_string(), |(name, unit)| format!("{}{name}", bytes / unit))
}

/// Lists words as `a, b or c`.
pub(super) fn one_of(words: &[&str]) -> String {
    match words {
        [most @ .., last] if !most.is_empty() => format!("{} or {last}", most.join(", ")),
        _ => words.concat(),
    }
}

fn find<T: Copy>(text: &str, table: &[(&str, T)]) -> Option<T> {
    table.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())).map(|(_, value)| *value)
}

fn split_unit(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// The name of a device, or an address.
pub(super) fn word(text: &str) -> Result<String> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [word] => Ok(word.to_owned()),
        _ => Err(error!(Setting, "`{text}` is not one device or address, such as eth0")),
    }
}
