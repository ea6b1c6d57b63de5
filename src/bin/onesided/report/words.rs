//! Numbers, ranks and other people's text, as a report shows them.

/// No more runs of ranks than this are spelt out.
const RUNS_SHOWN: usize = 16;

/// Escapes what is not printable, so that text cannot steer a terminal or turn a line around.
pub fn clean(text: &str) -> String {
    const KEPT: [char; 3] = ['"', '\'', '\\'];
    let piece = |piece: &str| {
        let plain = piece.trim_end_matches(KEPT);
        format!("{}{}", plain.escape_debug(), &piece[plain.len()..])
    };
    text.split_inclusive(KEPT).map(piece).collect()
}

/// Three digits or so, in the largest of `units` that fits.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step - 0.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 || value >= 99.95 { 0 } else { 1 + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn time(nanoseconds: u64) -> String {
    scaled(nanoseconds as f64, 1000.0, &["ns", "µs", "ms", "s"])
}

pub fn bytes(bytes: u64) -> String {
    let exact = scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]);
    exact.replace(".00 ", " ").replace(".0 ", " ")
}

pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// A number with its noun, which takes an s.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub fn sum(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

/// For ranks in rising order: `rank 2`, or `ranks 0-3, 7`.
pub fn ranks(ranks: impl IntoIterator<Item = usize>) -> String {
    let ranks = Vec::from_iter(ranks);
    runs(ranks.chunk_by(|one, next| next - one == 1).map(|run| (run[0], run[run.len() - 1])))
}

/// As [`ranks`], from the first and last of each run.
pub fn runs(runs: impl IntoIterator<Item = (usize, usize)>) -> String {
    let runs = Vec::from_iter(runs);
    let spell = |&(first, last): &(usize, usize)| match first == last {
        true => first.to_string(),
        false => format!("{first}-{last}"),
    };
    let noun = if matches!(runs[..], [(first, last)] if first == last) { "rank" } else { "ranks" };
    format!("{noun} {}", list(runs.iter().map(spell), RUNS_SHOWN))
}

/// The first few, with commas.
pub fn list(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = Vec::from_iter(items.by_ref().take(most)).join(", ");
    match items.count() {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}
