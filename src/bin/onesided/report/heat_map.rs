//! Figures for pairs of ranks, as squares.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use plotters::prelude::*;

use super::plots::{self, Bins, FONT, INK, PALETTE, Tip};
use super::summary::{Summary, volume};
use super::words::{self, sum};
use crate::Result;

const SIZE: (u32, u32) = (484, 450);
const UNUSED: RGBColor = RGBColor(243, 244, 246);
const LEGEND_STEPS: usize = 5;

/// By row and column.
type Cells<T> = BTreeMap<(usize, usize), T>;

pub fn all(summary: &Summary) -> Result<Vec<Markup>> {
    let (bins, axes) = (Bins::new(summary.job.size), ("origin", "target"));
    let bytes = summary.pairs.iter().map(|(pair, traffic)| (*pair, volume(traffic).1));
    let operations = summary.pairs.iter().map(|(pair, traffic)| (*pair, volume(traffic).0));
    let waits = summary.waits.iter().map(|(pair, tally)| (*pair, tally.time));
    Ok(vec![
        amounts("Bytes", axes, bins, bytes, words::bytes)?,
        amounts("Operations", axes, bins, operations, words::count)?,
        amounts("Time waited", ("waiting rank", "rank waited for"), bins, waits, words::time)?,
        routes(summary, bins)?,
    ])
}

/// The colours are logarithmic.
fn amounts(
    title: &str,
    axes: (&str, &str),
    bins: Bins,
    pairs: impl Iterator<Item = ((usize, usize), u64)>,
    show: fn(u64) -> String,
) -> Result<Markup> {
    let mut cells = Cells::<u64>::new();
    for ((row, column), amount) in pairs.filter(|(_, amount)| *amount > 0) {
        let cell = cells.entry((bins.of(row), bins.of(column))).or_default();
        *cell = sum([*cell, amount]);
    }
    let top = cells.values().copied().max().unwrap_or(1) as f64;
    // Amounts that hardly differ must not look as if they did.
    let bottom = (cells.values().copied().min().unwrap_or(1) as f64).min(top / 10.0).max(1.0);
    let span = (top / bottom).ln().max(f64::EPSILON);
    let colour = |amount: f64| ViridisRGB::get_color(((top / amount).ln() / span).clamp(0.0, 1.0));
    let steps = (0..LEGEND_STEPS).map(|step| step as f64 / (LEGEND_STEPS - 1) as f64);
    let steps =
        BTreeSet::from_iter(steps.map(|step| (bottom * (step * span).exp()).round() as u64));
    let legend = steps.into_iter().map(|amount| (colour(amount as f64), show(amount)));
    let legend = plots::legend(legend.filter(|_| !cells.is_empty()));
    let cells = cells.iter().map(|(cell, &amount)| (*cell, (colour(amount as f64), show(amount))));
    draw(title, axes, bins, &cells.collect(), legend)
}

fn routes(summary: &Summary, bins: Bins) -> Result<Markup> {
    const ROUTES: [&str; 4] = ["mapped", "framed", "rdma", "several"];
    let mut cells = Cells::<BTreeSet<_>>::new();
    for (&(origin, target), traffic) in &summary.pairs {
        let cell = cells.entry((bins.of(origin), bins.of(target))).or_default();
        cell.extend(traffic.iter().map(|each| (each.route.as_str(), each.reason.as_str())));
    }
    let paint = |ways: &BTreeSet<(&str, &str)>| {
        let is_only = |name: &&str| ways.iter().all(|(route, _)| route == name);
        let words = ways.iter().map(|(route, reason)| format!("{route} ({reason})"));
        (PALETTE[ROUTES.iter().position(is_only).unwrap_or(3)], words::list(words, 4))
    };
    let cells = cells.iter().map(|(cell, ways)| (*cell, paint(ways))).collect();
    let legend = plots::legend(PALETTE.into_iter().zip(ROUTES.map(String::from)));
    draw("Route", ("origin", "target"), bins, &cells, legend)
}

fn draw(
    title: &str,
    (rows, columns): (&str, &str),
    bins: Bins,
    cells: &Cells<(RGBColor, String)>,
    legend: Markup,
) -> Result<Markup> {
    let picture = plots::picture(title, SIZE, |area| {
        let end = bins.len() as f64 - 0.5;
        let mut chart = ChartBuilder::on(area)
            .margin(8)
            .x_label_area_size(42)
            .y_label_area_size(76)
            .build_cartesian_2d(bins.axis(), bins.axis())?;
        // The first row is at the top, as in a matrix.
        let flip = |row: f64| end - 0.5 - row;
        chart.plotting_area().fill(&UNUSED)?;
        chart
            .configure_mesh()
            .disable_mesh()
            .axis_style(INK)
            .label_style(FONT)
            .x_desc(columns)
            .y_desc(rows)
            .x_label_formatter(&|column| bins.tick(*column))
            .y_labels(0)
            .draw()?;
        let mut tips = Vec::new();
        for row in bins.axis().ticks() {
            let (x, y) = chart.backend_coord(&(-0.5, flip(row)));
            area.draw_text(&bins.tick(row), &plots::right_aligned(), (x - 7, y))?;
        }
        for (&(row, column), (colour, words)) in cells {
            let (x, y) = (column as f64, flip(row as f64));
            let corners = [(x - 0.5, y + 0.5), (x + 0.5, y - 0.5)];
            chart.draw_series([Rectangle::new(corners, colour.filled())])?;
            let words = format!("{} → {}: {words}", bins.name(row), bins.name(column));
            tips.push(Tip { corners: corners.map(|corner| chart.backend_coord(&corner)), words });
        }
        Ok(tips)
    })?;
    Ok(html! { figure { figcaption { (title) } (picture) (legend) } })
}
