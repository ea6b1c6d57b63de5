//! The page's bar charts, and what all its pictures share.

use std::collections::BTreeMap;
use std::ops::Range;

use maud::{Markup, PreEscaped, html};
use plotters::coord::Shift;
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::summary::{Activity, Summary};
use super::{tables, words};
use crate::Result;

pub const FONT: (&str, u32) = ("sans-serif", 16);
pub const INK: RGBColor = RGBColor(110, 118, 129);
/// Okabe and Ito's colours, which most people with a colour deficiency can tell apart.
pub const PALETTE: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
];
const OUTSIDE: RGBColor = RGBColor(222, 226, 230);
const WIDE: (u32, u32) = (960, 280);
/// A larger job has several ranks to a bar or square.
const MOST_BINS: usize = 64;

/// The ranks of a job, in runs of equal length.
#[derive(Clone, Copy)]
pub struct Bins {
    size: usize,
    width: usize,
}

impl Bins {
    pub fn new(size: usize) -> Self {
        Self { size, width: size.div_ceil(MOST_BINS) }
    }

    pub fn len(self) -> usize {
        self.size.div_ceil(self.width)
    }

    pub fn of(self, rank: usize) -> usize {
        rank / self.width
    }

    pub fn name(self, bin: usize) -> String {
        words::runs([(bin * self.width, self.size.min((bin + 1) * self.width) - 1)])
    }

    pub fn tick(self, bin: f64) -> String {
        (bin as usize * self.width).to_string()
    }

    pub fn axis(self) -> Axis {
        // Ranks of five digits need more room.
        Axis { len: self.len(), most_ticks: if self.size > 10_000 { 4 } else { 8 } }
    }
}

/// An axis on which each of `len` places is one wide, with a tick in the middle of some.
#[derive(Clone, Copy)]
pub struct Axis {
    len: usize,
    most_ticks: usize,
}

impl Axis {
    pub fn ticks(self) -> Vec<f64> {
        let step = self.len.div_ceil(self.most_ticks).next_power_of_two();
        (0..self.len).step_by(step).map(|tick| tick as f64).collect()
    }
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.max_num_points() == 0 { Vec::new() } else { self.ticks() }
    }

    fn range(&self) -> Range<f64> {
        -0.5..self.len as f64 - 0.5
    }
}

/// What the browser shows while the pointer is over a rectangle.
pub struct Tip {
    pub corners: [(i32, i32); 2],
    pub words: String,
}

/// An SVG picture with tips over it. `draw` writes no text that comes from a profile.
pub fn picture(
    title: &str,
    size: (u32, u32),
    draw: impl FnOnce(&DrawingArea<SVGBackend, Shift>) -> Result<Vec<Tip>>,
) -> Result<Markup> {
    let mut svg = String::new();
    let tips = draw(&SVGBackend::with_string(&mut svg, size).into_drawing_area())?;
    Ok(html! {
        svg viewBox=(format!("0 0 {} {}", size.0, size.1)) role="img" aria-label=(title) {
            (PreEscaped(svg))
            g.tips {
                @for Tip { corners: [(left, top), (right, bottom)], words } in tips {
                    rect x=(left) y=(top) width=(right - left) height=(bottom - top) {
                        title { (words) }
                    }
                }
            }
        }
    })
}

pub fn legend(entries: impl IntoIterator<Item = (RGBColor, String)>) -> Markup {
    html! {
        ul.legend {
            @for (RGBColor(red, green, blue), words) in entries {
                li { i style=(format!("background:rgb({red},{green},{blue})")) {} (words) }
            }
        }
    }
}

pub fn right_aligned() -> TextStyle<'static> {
    TextStyle::from(FONT).pos(Pos::new(HPos::Right, VPos::Center))
}

/// Bars whose parts are stacked.
struct Bars<'a> {
    title: &'a str,
    parts: Vec<(RGBColor, String)>,
    /// By place, the amount of each part.
    amounts: BTreeMap<usize, Vec<f64>>,
    show: fn(u64) -> String,
}

impl Bars<'_> {
    fn draw(
        self,
        (axis, across): (Axis, &str),
        tick: impl Fn(f64) -> String,
        name: impl Fn(usize) -> String,
    ) -> Result<Markup> {
        let top = self.amounts.values().map(|parts| parts.iter().sum()).fold(5.0, f64::max);
        let picture = picture(self.title, WIDE, |area| {
            let mut chart = ChartBuilder::on(area)
                .margin(10)
                .x_label_area_size(42)
                .y_label_area_size(84)
                .build_cartesian_2d(axis, 0.0..top)?;
            chart
                .configure_mesh()
                .disable_x_mesh()
                .light_line_style(TRANSPARENT)
                .bold_line_style(OUTSIDE)
                .axis_style(INK)
                .label_style(FONT)
                .x_desc(across)
                .x_label_formatter(&|place| tick(*place))
                .y_labels(6)
                .y_label_formatter(&|amount| (self.show)(*amount as u64))
                .draw()?;
            let mut tips = Vec::new();
            for (&place, amounts) in &self.amounts {
                let (x, mut base) = (place as f64, 0.0);
                for (&amount, (colour, part)) in
                    amounts.iter().zip(&self.parts).filter(|(a, _)| **a > 0.0)
                {
                    let corners = [(x - 0.42, base + amount), (x + 0.42, base)];
                    chart.draw_series([Rectangle::new(corners, colour.filled())])?;
                    let words = format!("{}, {part}: {}", name(place), (self.show)(amount as u64));
                    let corners = corners.map(|corner| chart.backend_coord(&corner));
                    tips.push(Tip { corners, words });
                    base += amount;
                }
            }
            Ok(tips)
        })?;
        Ok(html! { figure.wide { (picture) (legend(self.parts)) } })
    }
}

/// A bar that stands for several ranks shows their mean.
pub fn time_by_rank(summary: &Summary) -> Result<Markup> {
    let (bins, mut ranks) = (Bins::new(summary.job.size), BTreeMap::<_, Vec<_>>::new());
    for (&rank, time) in &summary.times {
        let [issuing, completing, meeting] = time.calls;
        let outside = time.run.saturating_sub(words::sum(time.calls));
        ranks.entry(bins.of(rank)).or_default().push([issuing, completing, meeting, outside]);
    }
    let means = |ranks: Vec<[u64; 4]>| {
        let mean = |part: usize| {
            ranks.iter().map(|rank| rank[part] as f64).sum::<f64>() / ranks.len() as f64
        };
        (0..4).map(mean).collect()
    };
    let parts = PALETTE.into_iter().zip(Activity::ALL.map(|activity| activity.name().into()));
    let bars = Bars {
        title: "Each rank's time",
        parts: parts.chain([(OUTSIDE, "outside onesided".into())]).collect(),
        amounts: ranks.into_iter().map(|(bin, ranks)| (bin, means(ranks))).collect(),
        show: words::time,
    };
    bars.draw((bins.axis(), "rank"), |bin| bins.tick(bin), |bin| bins.name(bin))
}

pub fn sizes(summary: &Summary) -> Result<Markup> {
    let calls = tables::size_classes(summary);
    let classes = calls.values().map(Vec::len).max().unwrap_or(0).max(8);
    let counts = |class| {
        calls.values().map(move |counts| counts.get(class).map_or(0.0, |&count: &u64| count as f64))
    };
    let bars = Bars {
        title: "Operations by size",
        parts: PALETTE.into_iter().cycle().zip(calls.keys().map(|&call| call.into())).collect(),
        amounts: (0..classes).map(|class| (class, counts(class).collect())).collect(),
        show: words::count,
    };
    let size = |class: usize| words::bytes(1 << class);
    let axis = (Axis { len: classes, most_ticks: 14 }, "size, up to");
    bars.draw(axis, |class| size(class as usize), |class| format!("up to {}", size(class)))
}
