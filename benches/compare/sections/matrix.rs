//! The token bucket on known keys, against every peer.

use crate::chart::{Chart, Series, Shape};
use crate::common::contenders::Who;
use crate::common::load::Traffic;
use crate::common::matrix::{Cell, for_each_cell};
use crate::race::{Effort, Figures, geometric_mean};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, Table, optional, ratio};

struct Matrix(Vec<(Cell, Figures<Who>)>);

impl Matrix {
    /// keypace's speed over `who`, in the cells that `chosen` picks and `who` ran in.
    fn speed_over(&self, who: Who, chosen: impl Fn(&Cell) -> bool) -> Vec<(Cell, f64)> {
        let cells = self.0.iter().filter(|(cell, _)| chosen(cell));
        cells
            .filter_map(|(cell, nanos)| Some((*cell, nanos.get(who)? / nanos[Who::Keypace])))
            .collect()
    }

    fn mean_speed_over(&self, who: Who) -> f64 {
        geometric_mean(self.speed_over(who, |_| true).into_iter().map(|(_, speed)| speed))
    }
}

pub(super) fn run(effort: Effort) -> Report {
    let mut matrix = Matrix(Vec::new());
    for_each_cell(&mut |cell, entrants| {
        matrix.0.push((cell, effort.for_keys(cell.keys).race(cell.threads, entrants)));
    });

    let mut report = Report::default();
    report.add("The token bucket, in nanoseconds per call.");
    report.add(table(&matrix));
    report.chart("throughput.svg", &chart(&matrix));
    set_targets(&mut report, &matrix);
    report
}

fn table(matrix: &Matrix) -> Table {
    let headings = Who::ALL.map(|who| who.to_string());
    let mut table = Table::new(["workload"], headings.into_iter().chain(["over governor".into()]));
    for (cell, nanos) in &matrix.0 {
        let times = Who::ALL.map(|who| optional(nanos.get(who)));
        table.row(
            [cell],
            times.into_iter().chain([ratio(nanos[Who::Governor] / nanos[Who::Keypace])]),
        );
    }
    let means = Who::ALL.into_iter().chain([Who::Governor]);
    table.row(
        ["keypace's speed, geometric mean"],
        means.map(|who| ratio(matrix.mean_speed_over(who))),
    );
    table
}

fn chart(matrix: &Matrix) -> Chart {
    let series = Who::ALL.into_iter().filter(|&who| who != Who::Floor);
    Chart {
        title: "Throughput by workload",
        unit: "Millions of calls a second, token bucket. Longer is better.",
        shape: Shape::Bars { columns: 2 },
        categories: matrix.0.iter().map(|(cell, _)| cell.to_string()).collect(),
        series: series
            .map(|who| Series::of(who, matrix.0.iter().map(|(_, nanos)| Some(1e3 / nanos[who]))))
            .collect(),
    }
}

fn set_targets(report: &mut Report, matrix: &Matrix) {
    let contended = |cell: &Cell| cell.keys == 1 && cell.threads == 2;
    let mean = matrix.mean_speed_over(Who::Governor);
    report.target("Matrix: speed over governor, geometric mean", mean, AtLeast(2.0));
    for peer in [Who::Governor, Who::RateNet] {
        let what = format!("Matrix: speed over {peer} in every cell");
        report.target_for_all(what, matrix.speed_over(peer, |_| true), AtLeast(1.0));
    }
    for (traffic, least) in [(Traffic::Allowed, 3.0), (Traffic::Denied, 5.0)] {
        let cells = matrix.speed_over(Who::Governor, |it| contended(it) && it.traffic == traffic);
        report.target_for_all("Contended key: speed over governor", cells, AtLeast(least));
    }
    for peer in [Who::GlobalMutex, Who::EntryLocks] {
        let what = format!("Contended key: speed over {peer}");
        report.target_for_all(what, matrix.speed_over(peer, contended), AtLeast(2.0));
    }
    let uncontended = matrix.speed_over(Who::Floor, |cell| cell.threads == 1);
    let times = uncontended.into_iter().map(|(cell, speed)| (cell, speed.recip()));
    report.target_for_all("Hot key: time over the floor", times, AtMost(1.5));
}
