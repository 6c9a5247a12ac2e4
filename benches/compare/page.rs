//! `benchmarks.md`: the targets, the machine, the method, and every section.

use std::path::Path;
use std::process::Command;
use std::{fs, io, thread};

use crate::race::Effort;
use crate::report::{Report, Table, Target};
use crate::sections::Section;

const CONTENDERS: [(&str, &str); 7] = [
    ("keypace", "`Limiter::new`, with every default"),
    ("governor", "`RateLimiter::keyed`, with every default"),
    ("governor+foldhash", "the same with keypace's hasher in place of SipHash"),
    ("rate-net", "its default clock, borrowed keys, and a cap of at least twice the keys"),
    ("global mutex", "a token bucket in one `Mutex<HashMap>`, with keypace's hasher and clock"),
    ("entry locks", "the same in a `DashMap` with a `Mutex` in each entry"),
    ("floor", "a clock read, a 128-bit load and, if allowed, a CAS; no map and no backoff"),
];

pub(crate) fn write(
    directory: &Path,
    effort: Effort,
    reports: &[(&Section, Report)],
) -> io::Result<()> {
    let targets = || reports.iter().flat_map(|(_, report)| &report.targets);
    let mut page = Report::default();
    page.add("# Benchmarks");
    page.add(format_args!(
        "`scripts/bench` writes this page from one run, so edit `benches/compare` instead. \
         `scripts/bench --quick` takes fewer rounds, and `scripts/bench matrix` prints one section. \
         In this run {} of {} [targets](#targets) are met.",
        targets().filter(|target| target.is_met()).count(),
        targets().count(),
    ));
    page.add("## Machine and method");
    page.add(machine()?);
    page.add(method(effort));
    let mut contenders = Table::new(["contender", "what it is"], [""; 0]);
    CONTENDERS.into_iter().for_each(|(name, what)| contenders.row([name, what], [""; 0]));
    page.add(contenders);
    page.add("## Targets");
    page.add(
        "\"Speed over\" is the other's time divided by keypace's; \"time over\" is the reverse.",
    );
    page.add(Target::table(targets()));

    fs::create_dir_all(directory)?;
    for (section, report) in reports {
        page.add(format_args!("## {}\n\n{}", section.title, report.body));
        for (file, svg) in &report.charts {
            fs::write(directory.join(file), svg)?;
        }
    }
    fs::write(directory.join("benchmarks.md"), format!("{}\n", page.body.trim_end()))
}

fn machine() -> io::Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let field = |name| cpus.lines().find(|line| line.starts_with(name))?.split(": ").nth(1);
    let virtual_machine = field("flags").is_some_and(|flags| flags.contains("hypervisor"));
    let compiler = Command::new("rustc").arg("--version").output()?.stdout;
    Ok(format!(
        "{}, {} {}cores, {} Linux; {}, default release profile. Peers: governor {}, rate-net {}, \
         dashmap {}.",
        field("model name").unwrap_or("An unnamed CPU"),
        thread::available_parallelism()?,
        if virtual_machine { "virtual " } else { "" },
        std::env::consts::ARCH,
        String::from_utf8_lossy(&compiler).trim(),
        locked_version("governor")?,
        locked_version("rate-net")?,
        locked_version("dashmap")?,
    ))
}

fn locked_version(package: &str) -> io::Result<String> {
    let lock = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.lock"))?;
    let name = format!("name = \"{package}\"");
    let version = lock.lines().skip_while(|line| *line != name).nth(1);
    Ok(version.and_then(|line| line.split('"').nth(1)).unwrap_or("unknown").into())
}

fn method(effort: Effort) -> String {
    let Effort { rounds, lap } = effort;
    format!(
        "- Contenders take turns in one process: {rounds} rounds of {lap:?} each, three times as \
         long from a million keys up, after an untimed warm-up. A figure is the median round.\n\
         - A time is wall time divided by the calls of all threads, so with two threads it is the \
         inverse of their joint throughput. Such cells can swing twofold with where the host puts \
         the cores: compare within a row.\n\
         - All get the same seeded shuffles of the same keys, in a loop compiled for each. \
         String keys are 20 bytes. Every key is known before timing starts.\n\
         - The loop counts the allowed calls and reads nothing else of the answer, unless a table \
         says so. The run stops if a workload named allowed or denied gets one other answer."
    )
}
