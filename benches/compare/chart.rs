//! Bar and line charts in SVG.

use std::fmt::{self, Display, Formatter};

use crate::common::contenders::Who;
use crate::common::keys::short;
use crate::report::figure;

const WIDTH: f64 = 860.0;
/// Below the title and the legend.
const TOP: f64 = 100.0;
const BAR: f64 = 12.0;
const PLOT_HEIGHT: f64 = 320.0;

pub(crate) struct Chart {
    pub(crate) title: &'static str,
    pub(crate) unit: &'static str,
    pub(crate) shape: Shape,
    pub(crate) categories: Vec<String>,
    pub(crate) series: Vec<Series>,
}

pub(crate) enum Shape {
    /// Groups of horizontal bars from zero, in so many columns.
    Bars { columns: usize },
    /// Lines on a logarithmic scale.
    Lines,
}

pub(crate) struct Series {
    pub(crate) name: String,
    pub(crate) colour: &'static str,
    /// One for each category.
    pub(crate) values: Vec<Option<f64>>,
}

impl Series {
    pub(crate) fn of(who: Who, values: impl IntoIterator<Item = Option<f64>>) -> Self {
        // Okabe and Ito's colours, which stay apart for colour-blind readers.
        let colour = match who {
            Who::Keypace => "#0072b2",
            Who::Governor => "#e69f00",
            Who::GovernorFoldhash => "#d55e00",
            Who::RateNet => "#009e73",
            Who::GlobalMutex => "#cc79a7",
            Who::EntryLocks => "#888888",
            Who::Floor => "#000000",
        };
        Self { name: who.to_string(), colour, values: values.into_iter().collect() }
    }
}

impl Display for Chart {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let height = TOP
            + match self.shape {
                Shape::Bars { columns } => self.rows(columns) as f64 * self.group_height(),
                Shape::Lines => PLOT_HEIGHT + 40.0,
            };
        writeln!(
            f,
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="12" fill="#222">"##
        )?;
        rect(f, (0.0, 0.0), (WIDTH, height), "#fff")?;
        text(f, (20.0, 28.0), r#"font-size="17" font-weight="bold""#, self.title)?;
        text(f, (20.0, 48.0), r##"fill="#555""##, self.unit)?;
        let mut x = 20.0;
        for series in &self.series {
            rect(f, (x, 63.0), (BAR, BAR), series.colour)?;
            text(f, (x + 17.0, 73.0), "", &series.name)?;
            x += 40.0 + 6.5 * series.name.len() as f64;
        }
        match self.shape {
            Shape::Bars { columns } => self.bars(f, columns)?,
            Shape::Lines => self.lines(f)?,
        }
        writeln!(f, "</svg>")
    }
}

impl Chart {
    fn values(&self) -> impl Iterator<Item = f64> {
        self.series.iter().flat_map(|series| series.values.iter().flatten().copied())
    }

    fn rows(&self, columns: usize) -> usize {
        self.categories.len().div_ceil(columns)
    }

    fn group_height(&self) -> f64 {
        self.series.len() as f64 * BAR + 32.0
    }

    fn bars(&self, f: &mut Formatter<'_>, columns: usize) -> fmt::Result {
        let column_width = (WIDTH - 20.0) / columns as f64;
        let scale = (column_width - 50.0) / self.values().fold(0.0, f64::max);
        for (index, category) in self.categories.iter().enumerate() {
            let x = 20.0 + (index % columns) as f64 * column_width;
            let mut y = TOP + (index / columns) as f64 * self.group_height();
            text(f, (x, y + 2.0), r#"font-weight="bold""#, category)?;
            y += 8.0;
            for series in &self.series {
                let Some(value) = series.values[index] else { continue };
                rect(f, (x, y), (value * scale, BAR - 1.0), series.colour)?;
                text(f, (x + value * scale + 4.0, y + 9.0), r#"font-size="10""#, &figure(value))?;
                y += BAR;
            }
        }
        Ok(())
    }

    fn lines(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (left, right) = (90.0, WIDTH - 50.0);
        let lowest = self.values().fold(f64::MAX, f64::min) / 2.0;
        let highest = self.values().fold(0.0, f64::max) * 1.3;
        let y = |value: f64| TOP + PLOT_HEIGHT * (highest / value).ln() / (highest / lowest).ln();
        let step = (right - left) / (self.categories.len() - 1) as f64;
        let x = |index: usize| left + index as f64 * step;

        let steps: &[usize] = if highest / lowest > 1_000.0 { &[1] } else { &[1, 2, 5] };
        let ticks =
            (0..9).flat_map(|power| steps.iter().map(move |step| step * 10_usize.pow(power)));
        for tick in ticks.filter(|&tick| (lowest..highest).contains(&(tick as f64))) {
            let y = y(tick as f64);
            rect(f, (left, y), (right - left, 1.0), "#e4e4e4")?;
            text(f, (left - 12.0, y + 4.0), r#"text-anchor="end""#, &short(tick))?;
        }
        for (index, category) in self.categories.iter().enumerate() {
            text(f, (x(index), TOP + PLOT_HEIGHT + 20.0), r#"text-anchor="middle""#, category)?;
        }
        for Series { colour, values, .. } in self.series.iter().rev() {
            let mut points = Vec::new();
            for (index, value) in values.iter().enumerate() {
                let Some(value) = *value else { continue };
                let (x, y) = (x(index), y(value));
                writeln!(f, r#"<circle cx="{x:.1}" cy="{y:.1}" r="3.5" fill="{colour}"/>"#)?;
                points.push(format!("{x:.1},{y:.1}"));
            }
            let points = points.join(" ");
            writeln!(
                f,
                r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>"#
            )?;
        }
        Ok(())
    }
}

type Pair = (f64, f64);

fn rect(f: &mut Formatter<'_>, (x, y): Pair, (width, height): Pair, fill: &str) -> fmt::Result {
    writeln!(
        f,
        r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height}" fill="{fill}"/>"#
    )
}

fn text(f: &mut Formatter<'_>, (x, y): Pair, style: &str, words: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x:.1}" y="{y:.1}" {style}>{words}</text>"#)
}
