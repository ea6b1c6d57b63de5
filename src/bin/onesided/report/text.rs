//! The summary, for a terminal.

use comfy_table::{CellAlignment, presets};

use super::advice::Advice;
use super::summary::Summary;
use super::tables::{self, Table};

const ROWS: usize = 8;

pub fn render(summary: &Summary, advice: &[Advice]) -> String {
    let figures = summary.headline_figures().map(|(figure, what)| format!("{figure} {what}"));
    let mut lines = vec![format!("{} (job {})", summary.title(), summary.header().job)];
    lines.extend((!summary.times.is_empty()).then(|| figures.join(", ")));
    lines.extend(summary.caveat());
    if !summary.job.gaps.is_empty() {
        lines.push("\nNot in this report".into());
        lines.extend(summary.job.gaps.iter().map(|gap| format!("  {gap}")));
    }
    if !advice.is_empty() {
        lines.push("\nAdvice".into());
        for each in advice {
            let (finding, remedy, gain) = (&each.finding, each.remedy, each.gain(summary));
            lines.push(format!("  - {gain}\n    {finding}\n    {remedy}"));
        }
    }
    let all = [
        tables::unfinished,
        tables::calls,
        tables::sites,
        tables::windows,
        tables::calls_by_window,
        tables::locks,
        tables::waits,
        tables::sizes,
        tables::routes,
    ];
    for table in all.map(|table| table(summary)).iter().filter(|table| !table.rows.is_empty()) {
        lines.push(format!("\n{}", table.title));
        lines.extend(lay_out(table));
    }
    lines.join("\n") + "\n"
}

fn lay_out(table: &Table) -> Vec<String> {
    let mut grid = comfy_table::Table::new();
    grid.load_preset(presets::NOTHING)
        .set_header(&table.columns)
        .add_rows(table.rows.iter().take(ROWS));
    for (_, column) in grid.column_iter_mut().enumerate().filter(|(nth, _)| table.is_figure(*nth)) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    let rest = table.rows.len().checked_sub(ROWS).filter(|&rest| rest > 0);
    let rest = rest.map(|rest| format!("  and {rest} more"));
    grid.lines().map(|line| format!(" {}", line.trim_end())).chain(rest).collect()
}
