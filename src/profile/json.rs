//! Spells a profile's lines in JSON, as `serde_json` reads them.
//!
//! The library does not link that crate, whose comparisons with numbers would break type inference
//! in every program that links this one.

use std::collections::BTreeMap;

use super::format::{Event, Header, Record, Tally, Traffic, Window};

pub(super) trait Json {
    fn json(&self) -> String;
}

macro_rules! object {
    ($($field:ident),*) => { object([$((stringify!($field), $field.json())),*]) };
}

macro_rules! spell {
    ($($type:ty $(where $($part:ident),+)?: $value:pat => $text:expr;)*) => {$(
        impl$(<$($part: Json),+>)? Json for $type {
            fn json(&self) -> String {
                let $value = self;
                $text
            }
        }
    )*};
}

/// A field that is left out here does not compile.
macro_rules! spell_structs {
    ($($type:ident { $($field:ident),* })*) => {
        spell!($($type: $type { $($field),* } => object!($($field),*);)*);
    };
}

spell! {
    bool: value => value.to_string();
    u32: value => value.to_string();
    u64: value => value.to_string();
    usize: value => value.to_string();
    String: text => quoted(text);
    Option<T> where T: value => value.as_ref().map_or("null".into(), T::json);
    (T, U) where T, U: (first, second) => format!("[{},{}]", first.json(), second.json());
    Vec<T> where T: all => format!("[{}]", Vec::from_iter(all.iter().map(T::json)).join(","));
    BTreeMap<String, T> where T: all => object(all.iter().map(|(key, one)| (&**key, one.json())));
    Record: record => match record {
        Record::Run { time, shortest_event } => object([("run", object!(time, shortest_event))]),
        Record::Calls(calls) => object!(calls),
        Record::Window(window) => object!(window),
        Record::Traffic(traffic) => object!(traffic),
        Record::Waits(waits) => object!(waits),
        Record::Events(events) => object!(events),
        Record::End => quoted("end"),
    };
}

spell_structs! {
    Header { format, version, onesided, job, rank, ranks, host, program, start, settings }
    Tally { count, time, longest }
    Traffic { route, reason, mappable, operations, bytes }
    Window { id, name, kind, windows, calls, sizes, traffic, locks }
    Event { call, start, time, thread, window, rank, bytes }
}

fn object<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let fields = fields.into_iter().map(|(name, value)| format!("{}:{value}", quoted(name)));
    format!("{{{}}}", Vec::from_iter(fields).join(","))
}

fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|letter| match letter {
        '"' | '\\' | ..' ' => format!("\\u{:04x}", letter as u32),
        _ => letter.into(),
    });
    format!("\"{}\"", String::from_iter(escaped))
}
