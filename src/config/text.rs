//! The text form of settings' values. Case and surrounding spaces never matter.

use std::path::PathBuf;
use std::time::Duration;

use fundu::{CustomDurationParser, SYSTEMD_TIME_UNITS};

use crate::Result;
use crate::error::{ensure, error};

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
    let chosen = choices.iter().find(|(word, _)| is_one_of(text, &[word]));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        error!(Setting, "{text:?} is not understood; use {}", one_of(&words))
    })
}

const OFF: [&str; 9] = ["off", "none", "no", "n", "false", "0", "disable", "disabled", "never"];
const ON: [&str; 7] = ["on", "yes", "y", "true", "1", "enable", "enabled"];

/// `None` for any way to say "off", and else what `parse` makes of the text.
pub(super) fn unless_off<T>(text: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    if is_one_of(text, &OFF) { Ok(None) } else { parse(text.trim()).map(Some) }
}

pub(super) fn switch(text: &str) -> Result<bool> {
    let is_on = is_one_of(text, &ON);
    ensure!(is_on || is_one_of(text, &OFF), Setting, "{text:?} is not understood; use on or off");
    Ok(is_on)
}

/// A limit on waits. One of zero is none, like one without end.
pub(super) fn limit(text: &str) -> Result<Option<Duration>> {
    let limit = unless_off(text, |text| {
        let parser = CustomDurationParser::builder().time_units(&SYSTEMD_TIME_UNITS);
        let parsed = parser.allow_time_unit_delimiter().build().parse(&text.to_lowercase());
        parsed.ok().and_then(|duration| duration.try_into().ok()).ok_or_else(|| {
            error!(
                Setting,
                "{text:?} is not a duration; use off, or one like 500ms, 30s, 2min or 1h"
            )
        })
    })?;
    Ok(limit.filter(|limit| ![Duration::ZERO, Duration::MAX].contains(limit)))
}

pub(super) fn size(text: &str) -> Result<usize> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim());
    bytes.ok().and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| {
        error!(Setting, "{text:?} is not a size; use one like 65536, 64k, 64KiB, 8MiB or 1GiB")
    })
}

pub(super) fn folder(text: &str) -> Result<Option<PathBuf>> {
    Ok((!is_one_of(text, &OFF) && !text.trim().is_empty()).then(|| text.trim().into()))
}

pub(super) fn show_folder(folder: &Option<PathBuf>) -> String {
    folder.as_ref().map_or("none".into(), |folder| folder.display().to_string())
}

pub(super) fn show_switch(is_on: &bool) -> &str {
    if *is_on { "on" } else { "off" }
}

pub(super) fn show_limit(limit: &Option<Duration>) -> String {
    limit.map_or("none".into(), |limit| format!("{limit:?}"))
}

pub(super) fn show_size(bytes: &usize) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    let unit = units.iter().find(|(_, unit)| bytes.is_multiple_of(*unit));
    unit.map_or(bytes.to_string(), |(name, unit)| format!("{}{name}", bytes / unit))
}

/// Lists words as `a, b or c`.
pub(super) fn one_of(words: &[&str]) -> String {
    match words {
        [most @ .., last] if !most.is_empty() => format!("{} or {last}", most.join(", ")),
        _ => words.concat(),
    }
}

fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
}

/// The name of a device or a host, or an address.
pub(super) fn word(text: &str) -> Result<String> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [word] => Ok(word.to_owned()),
        _ => Err(error!(Setting, "`{text}` is not one device, host or address, such as eth0")),
    }
}

pub(super) fn any_word(text: &str) -> Result<Option<String>> {
    unless_off(text, word)
}

pub(super) fn any_name(text: &str) -> Result<Option<String>> {
    unless_off(text, |name| Ok(name.to_owned()))
}

pub(super) fn show_any(text: &Option<String>) -> &str {
    text.as_deref().unwrap_or("none")
}
