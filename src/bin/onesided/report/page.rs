//! The report as one HTML page, which has no script and loads nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::advice::Advice;
use super::summary::Summary;
use super::tables::{self, Table};
use super::{heat_map, plots};
use crate::Result;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
/// Further rows are folded away, and those past the second number are left out.
const OPEN_ROWS: usize = 12;
const MOST_ROWS: usize = 4096;

pub fn render(summary: &Summary, advice: &[Advice]) -> Result<String> {
    let (header, gaps) = (summary.header(), &summary.job.gaps);
    let figures = (!summary.times.is_empty()).then(|| figures(summary, advice)).transpose()?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (summary.title()) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (summary.title()) }
                p.note { "Job " (header.job) ", profiled by onesided " (header.onesided) "." }
                @if !gaps.is_empty() {
                    section.gaps { h2 { "Not in this report" } ul { @for gap in gaps { li { (gap) } } } }
                }
                (figures.unwrap_or_default())
                h2 { "Settings" }
                p.settings { @for (name, value) in &header.settings { code { (name) "=" (value) } " " } }
            }
        }
    };
    Ok(page.into_string())
}

fn figures(summary: &Summary, advice: &[Advice]) -> Result<Markup> {
    Ok(html! {
        ul.headline { @for (figure, what) in summary.headline_figures() { li { b { (figure) } (what) } } }
        @if let Some(caveat) = summary.caveat() { p.note { (caveat) } }
        h2 { "Advice" }
        @for each in advice { p.advice { b { (each.gain(summary)) } " " (each.finding) " " (each.remedy) } }
        @if advice.is_empty() { p.note { "These figures show no change that would save much time." } }
        @if advice.len() > 1 { p.note { "Savings may overlap, so they do not add up." } }
        @if !summary.unfinished.is_empty() {
            (section(&tables::unfinished(summary), "When each rank last saved its figures. Their time counts in all tables but that of call sites."))
        }
        (section(&tables::calls(summary), "A share is of all ranks' time together. A flush with nothing to wait for is counted, but not timed."))
        @let sites = tables::sites(summary);
        @if !sites.rows.is_empty() {
            (section(&sites, "Short calls are sampled, so these times are estimates."))
        }

        h2 { "Who talks to whom" }
        p.note { "Point at a square for its figure. Grey is none, and the colours are logarithmic." }
        div.maps { @for map in heat_map::all(summary)? { (map) } }
        h2 { "Each rank's time" }
        (plots::time_by_rank(summary)?)
        (section(&tables::windows(summary), ""))
        (section(&tables::calls_by_window(summary), ""))
        (section(&tables::locks(summary), "Only locks that were not free. A lock that travels with the operations is waited for in a flush or unlock."))
        (section(&tables::waits(summary), "The rank that had to act next: the target of a lock or flush, or a partner in a collective call."))
        (section(&tables::sizes(summary), ""))
        (plots::sizes(summary)?)
        (section(&tables::routes(summary), ""))
        (section(&tables::pairs(summary), ""))
    })
}

fn section(table: &Table, note: &str) -> Markup {
    let shown = &table.rows[..table.rows.len().min(MOST_ROWS)];
    let (open, folded) = shown.split_at(shown.len().min(OPEN_ROWS));
    let rows = |rows: &[Vec<String>]| {
        html! {
            @for row in rows {
                tr { @for (column, cell) in row.iter().enumerate() { td.figure[table.is_figure(column)] { (cell) } } }
            }
        }
    };
    html! {
        section {
            h2 { (table.title) }
            @if !note.is_empty() { p.note { (note) } }
            @if open.is_empty() { p { "None." } } @else {
                div.scrolls { table {
                    thead { tr { @for (column, name) in table.columns.iter().enumerate() { th.figure[table.is_figure(column)] { (name) } } } }
                    tbody { (rows(open)) }
                    tbody.folded { (rows(folded)) }
                } }
            }
            @if !folded.is_empty() {
                label { input type="checkbox"; " Show " (shown.len()) " of " (table.rows.len()) " rows" }
            }
        }
    }
}
