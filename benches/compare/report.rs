//! A section's findings as Markdown, aligned so that it reads as well in a terminal.

use std::fmt::{self, Display, Write};

use crate::chart::Chart;

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) body: String,
    pub(crate) targets: Vec<Target>,
    /// File names and their SVG.
    pub(crate) charts: Vec<(&'static str, String)>,
}

impl Report {
    /// Adds a paragraph or a table.
    pub(crate) fn add(&mut self, block: impl Display) {
        let _ = write!(self.body, "{}\n\n", block.to_string().trim_end());
    }

    pub(crate) fn chart(&mut self, file: &'static str, chart: &Chart) {
        self.add(format_args!("![{}]({file})", chart.title));
        self.charts.push((file, chart.to_string()));
    }

    pub(crate) fn target(&mut self, what: impl Into<String>, measured: f64, bound: Bound) {
        self.targets.push(Target { what: what.into(), measured, bound });
    }

    /// A target that each of `cases` must meet. It is shown with the worst.
    pub(crate) fn target_for_all(
        &mut self,
        what: impl Display,
        cases: impl IntoIterator<Item = (impl Display, f64)>,
        bound: Bound,
    ) {
        let (case, measured) = cases
            .into_iter()
            .min_by(|(_, one), (_, other)| bound.margin(*one).total_cmp(&bound.margin(*other)))
            .expect("a target has cases");
        self.target(format!("{what} (worst: {case})"), measured, bound);
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Bound {
    /// Negative if the bound is broken.
    fn margin(self, measured: f64) -> f64 {
        match self {
            Self::AtLeast(least) => measured - least,
            Self::AtMost(most) => most - measured,
        }
    }
}

pub(crate) struct Target {
    what: String,
    measured: f64,
    bound: Bound,
}

impl Target {
    pub(crate) fn is_met(&self) -> bool {
        self.bound.margin(self.measured) >= 0.0
    }

    pub(crate) fn table<'a>(targets: impl IntoIterator<Item = &'a Self>) -> Table {
        let mut table = Table::new(["what"], ["target", "measured", "met"]);
        for target in targets {
            let bound = match target.bound {
                Bound::AtLeast(least) => format!("≥ {least}"),
                Bound::AtMost(most) => format!("≤ {most}"),
            };
            let met = if target.is_met() { "yes" } else { "**no**" };
            table.row([&target.what], [bound, format!("{:.2}", target.measured), met.into()]);
        }
        table
    }
}

/// Labels on the left, figures on the right.
pub(crate) struct Table {
    labels: usize,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new<const N: usize>(
        labels: [&str; N],
        figures: impl IntoIterator<Item = impl Display>,
    ) -> Self {
        let mut table = Self { labels: N, rows: Vec::new() };
        table.row(labels, figures);
        table
    }

    pub(crate) fn row(
        &mut self,
        labels: impl IntoIterator<Item = impl Display>,
        figures: impl IntoIterator<Item = impl Display>,
    ) {
        let labels = labels.into_iter().map(|label| label.to_string());
        self.rows.push(labels.chain(figures.into_iter().map(|cell| cell.to_string())).collect());
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column: usize| {
            self.rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max)
        };
        let widths: Vec<_> = (0..self.rows[0].len()).map(widest).collect();
        let rule = widths.iter().enumerate().map(|(column, &width)| {
            format!("{:->width$}", if column < self.labels { "" } else { ":" })
        });
        let rule = rule.collect();
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
                if column < self.labels {
                    write!(f, "| {cell:<width$} ")?;
                } else {
                    write!(f, "| {cell:>width$} ")?;
                }
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

pub(crate) fn figure(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0))
}

/// A figure, or a dash where the contender did not run.
pub(crate) fn optional(value: Option<&f64>) -> String {
    value.copied().map_or_else(|| "-".into(), figure)
}

pub(crate) fn ratio(value: f64) -> String {
    format!("{value:.2}x")
}
