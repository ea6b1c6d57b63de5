//! A sweep as an SVG picture: time and bandwidth, side by side.

use plotters::coord::Shift;
use plotters::prelude::*;

use super::case::{Case, show_size};
use super::measure::Measurement;
use crate::Result;

const FONT: (&str, u32) = ("sans-serif", 15);
const PANELS_HEIGHT: u32 = 440;
const LEGEND_ROW: u32 = 20;
const LEGEND_COLUMNS: usize = 3;
const WIDTH: u32 = 1140;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// What the horizontal axis shows. Each combination of the other flags is a curve.
struct Swept {
    title: &'static str,
    value: fn(&Case) -> usize,
    tick: fn(usize) -> String,
    curve_of: fn(&Case) -> String,
}

const SIZE: Swept = Swept {
    title: "block size",
    value: |case| case.size,
    tick: show_size,
    curve_of: |case| format!("{}, batch of {}", case.method(), case.batch_size),
};

const BATCH_SIZE: Swept = Swept {
    title: "blocks per flush",
    value: |case| case.batch_size,
    tick: |blocks| blocks.to_string(),
    curve_of: |case| format!("{}, {}", case.method(), show_size(case.size)),
};

struct Plot<'a> {
    swept: Swept,
    curves: Vec<(String, Vec<&'a Measurement>)>,
}

pub fn draw(results: &[Measurement]) -> Result<String> {
    // The longer sweep goes along the axis, which makes the fewest curves.
    let plots = [SIZE, BATCH_SIZE].map(|swept| Plot::new(swept, results));
    let plot = plots.iter().min_by_key(|plot| plot.curves.len()).expect("there are two");

    let mut svg = String::new();
    let legend_height = LEGEND_ROW * (plot.curves.len().div_ceil(LEGEND_COLUMNS) as u32 + 1);
    let size = (WIDTH, PANELS_HEIGHT + legend_height);
    {
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let (panels, legend) = page.split_vertically(PANELS_HEIGHT);
        let (left, right) = panels.split_horizontally(WIDTH / 2);
        plot.panel(&left, "median time to completion, µs", |result| result.timing.total.median)?;
        plot.panel(&right, "bandwidth, MB/s", |result| result.bandwidth() / 1e6)?;
        plot.legend(&legend)?;
        page.present()?;
    }
    Ok(svg)
}

impl<'a> Plot<'a> {
    fn new(swept: Swept, results: &'a [Measurement]) -> Self {
        let mut curves: Vec<(String, Vec<_>)> = Vec::new();
        for result in results {
            let name = (swept.curve_of)(&result.case);
            match curves.iter_mut().find(|(known, _)| *known == name) {
                Some((_, points)) => points.push(result),
                None => curves.push((name, vec![result])),
            }
        }
        Self { swept, curves }
    }

    fn colour(&self, curve: usize) -> HSLColor {
        HSLColor((0.58 + curve as f64 / self.curves.len() as f64).fract(), 0.75, 0.42)
    }

    /// Both axes are logarithmic; the horizontal one counts doublings.
    fn panel(&self, area: &Area<'_>, title: &str, y: fn(&Measurement) -> f64) -> Result<()> {
        // A clock that is too coarse to see an iteration must not put a point at infinity.
        let point = |result: &&Measurement| {
            (((self.swept.value)(&result.case) as f64).log2(), y(result).clamp(1e-3, 1e9))
        };
        let range = |pick: fn((f64, f64)) -> f64| {
            let values = self.curves.iter().flat_map(|(_, results)| results).map(point).map(pick);
            values.fold((f64::MAX, f64::MIN), |(low, high), v| (low.min(v), high.max(v)))
        };
        let ((left, right), (bottom, top)) = (range(|(x, _)| x), range(|(_, y)| y));
        let (left, right) = (left.floor(), right.ceil().max(left.floor() + 1.0));
        let decades = 10f64.powf(bottom.log10().floor())..10f64.powf(top.log10().floor() + 1.0);

        let mut chart = ChartBuilder::on(area)
            .caption(title, FONT)
            .margin(12)
            .margin_right(28)
            .x_label_area_size(42)
            .y_label_area_size(52)
            .build_cartesian_2d(left..right, decades.log_scale())?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .label_style(FONT)
            .x_desc(self.swept.title)
            .x_labels(((right - left) as usize + 1).min(10))
            .x_label_formatter(&|doublings| (self.swept.tick)(doublings.exp2().round() as usize))
            .y_label_formatter(&|value| format!("{}", *value as f32))
            .draw()?;
        for (curve, (_, results)) in self.curves.iter().enumerate() {
            let style = self.colour(curve).filled().stroke_width(2);
            chart.draw_series(LineSeries::new(results.iter().map(point), style).point_size(3))?;
        }
        Ok(())
    }

    fn legend(&self, area: &Area<'_>) -> Result<()> {
        for (curve, (name, _)) in self.curves.iter().enumerate() {
            let x = 30 + (curve % LEGEND_COLUMNS * WIDTH as usize / LEGEND_COLUMNS) as i32;
            let y = (curve / LEGEND_COLUMNS) as i32 * LEGEND_ROW as i32;
            area.draw(&Rectangle::new([(x, y + 3), (x + 16, y + 8)], self.colour(curve).filled()))?;
            area.draw_text(name, &FONT.into(), (x + 22, y))?;
        }
        Ok(())
    }
}
