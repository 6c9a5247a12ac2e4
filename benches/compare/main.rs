//! keypace against its peers, interleaved. Run it with `scripts/bench`.

mod allocations;
mod chart;
#[path = "../common/mod.rs"]
mod common;
mod inputs;
mod newcomers;
mod page;
mod race;
mod report;
mod sections;
mod ways;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use lexopt::prelude::*;

use race::Effort;
use report::Target;
use sections::{SECTIONS, Section};

const USAGE: &str = "\
usage: scripts/bench [--quick] [--out DIRECTORY] [SECTION...]

Runs every section, prints it, and writes benchmarks.md and its charts to docs/.
Sections that are named are only printed, unless --out is given.

  --quick          fewer and shorter rounds
  --out DIRECTORY  where to write

sections:";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let (mut effort, mut out, mut chosen) = (Effort::FULL, None, Vec::new());
    let mut arguments = lexopt::Parser::from_env();
    while let Some(argument) = arguments.next()? {
        match argument {
            Long("quick") => effort = Effort::QUICK,
            Long("out") => out = Some(PathBuf::from(arguments.value()?)),
            Value(name) => chosen.push(section(&name.string()?)?),
            // cargo passes this to every benchmark.
            Long("bench") => {}
            Long("child") => return Ok(newcomers::Fill::serve(&arguments.value()?.string()?)?),
            Short('h') | Long("help") => {
                println!("{USAGE}");
                SECTIONS.iter().for_each(|it| println!("  {:<16} {}", it.name, it.title));
                return Ok(());
            }
            _ => return Err(argument.unexpected().into()),
        }
    }
    if chosen.is_empty() {
        chosen.extend(SECTIONS);
        out.get_or_insert_with(|| concat!(env!("CARGO_MANIFEST_DIR"), "/docs").into());
    }

    let mut reports = Vec::new();
    for section in chosen {
        let start = Instant::now();
        let report = (section.run)(effort);
        println!("## {} ({:.0?})\n\n{}", section.title, start.elapsed(), report.body.trim_end());
        println!();
        if !report.targets.is_empty() {
            println!("{}", Target::table(&report.targets));
        }
        reports.push((section, report));
    }
    if let Some(directory) = out {
        page::write(&directory, effort, &reports)?;
        println!("\nWrote {}", directory.join("benchmarks.md").display());
    }
    Ok(())
}

fn section(name: &str) -> Result<&'static Section, String> {
    let found = SECTIONS.iter().find(|section| section.name == name);
    found.ok_or_else(|| format!("no section is named {name:?}; --help lists them"))
}
