//! Rules to and from text.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{Algorithm, DAY, Rule, RuleError, SECOND, reduce};

pub(super) const MAX_TEXT: usize = 256;

/// What people write between the count and the period. Longer words come first.
const NOUNS: [&str; 9] =
    ["requests", "request", "reqs", "req", "calls", "call", "tokens", "token", "r"];

const UNITS: [(u64, &str); 7] = [
    (DAY, "d"),
    (3_600 * SECOND, "h"),
    (60 * SECOND, "min"),
    (SECOND, "s"),
    (1_000_000, "ms"),
    (1_000, "us"),
    (1, "ns"),
];

impl Algorithm {
    fn name(self) -> &'static str {
        match self {
            Self::TokenBucket => "token-bucket",
            Self::LeakyMeter => "leaky-meter",
            Self::LeakyQueue => "leaky-queue",
            Self::FixedWindow => "fixed-window",
            Self::SlidingLog => "sliding-log",
            Self::SlidingCounter => "sliding-counter",
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads `token-bucket`, `Token Bucket`, `token_bucket` or `TokenBucket` alike.
impl FromStr for Algorithm {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let name = normalise(text)?;
        let letters = name.replace([' ', '-', '_'], "");
        let letters = letters.replace("slidingwindow", "sliding");
        Self::ALL
            .into_iter()
            .find(|algorithm| algorithm.name().replace('-', "") == letters)
            .ok_or(RuleError::UnknownAlgorithm(name))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} per ", self.algorithm, self.limit)?;
        if self.monthly {
            return f.write_str("month");
        }
        let (size, unit) = UNITS
            .into_iter()
            .find(|(size, _)| self.period.is_multiple_of(*size))
            .unwrap_or((1, "ns"));
        write!(f, "{} {unit}", self.period / size)?;
        if self.algorithm.has_burst() {
            write!(f, " burst {}", self.burst)?;
        }
        Ok(())
    }
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let text = normalise(text)?;
        let not_a_rule = || RuleError::NotARule(text.clone());
        let (rate, burst) = match text.split_once("burst") {
            Some((rate, burst)) => (rate.trim_end_matches([' ', ',', ';']), Some(burst)),
            None => (text.as_str(), None),
        };
        let (head, period) =
            rate.split_once('/').or_else(|| rate.split_once("per")).ok_or_else(not_a_rule)?;

        let digit = head.find(|c: char| c.is_ascii_digit()).ok_or_else(not_a_rule)?;
        // A sign or a point belongs to the count, so that it is never skipped.
        let (name, count) = head.split_at(head[..digit].trim_end_matches(['-', '+', '.']).len());
        let algorithm = match name.trim_end_matches([' ', ':']) {
            "" => Algorithm::TokenBucket,
            name => name.parse()?,
        };
        let count = count.trim_end();
        let count =
            NOUNS.iter().find_map(|noun| count.strip_suffix(noun)).unwrap_or(count).trim_end();

        let rule = rate_rule(algorithm, count, period.trim())?;
        match burst.map(|burst| burst.trim_start_matches([' ', '=', ':'])) {
            None => Ok(rule),
            Some(burst) => match read_count(burst)? {
                (whole, 1) => rule.with_burst(whole),
                _ => Err(RuleError::BadNumber(burst.to_owned())),
            },
        }
    }
}

/// Lower case, single spaces, no byte order mark.
fn normalise(text: &str) -> Result<String, RuleError> {
    if text.len() > MAX_TEXT {
        return Err(RuleError::TextTooLong(text.len()));
    }
    let words: Vec<_> = text.trim_start_matches('\u{feff}').split_whitespace().collect();
    Ok(words.join(" ").to_lowercase())
}

fn rate_rule(algorithm: Algorithm, count: &str, period: &str) -> Result<Rule, RuleError> {
    let (limit, periods) = read_count(count)?;
    if periods > 1 && !algorithm.has_burst() {
        return Err(RuleError::FractionOnWindow(count.to_owned()));
    }
    if period.contains("month") {
        let one_month = ["month", "1month", "calendarmonth"].contains(&&*period.replace(' ', ""));
        if one_month && algorithm == Algorithm::FixedWindow {
            return Rule::per_calendar_month(limit);
        }
        return Err(RuleError::AmbiguousMonth);
    }
    let period = read_period(period)?;
    if periods == 1 {
        return Rule::new(algorithm, limit, period);
    }
    let stretched = crate::decision::nanos(period).saturating_mul(periods);
    Rule::new(algorithm, limit, Duration::from_nanos(stretched))?
        .with_burst((limit / periods).max(1))
}

/// A decimal count as a fraction in lowest terms.
fn read_count(text: &str) -> Result<(u64, u64), RuleError> {
    let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
    let like_thousands = decimals.len() == 3 && (1..=3).contains(&whole.len()) && whole != "0";
    if text.contains(',') || like_thousands {
        return Err(RuleError::AmbiguousNumber(text.to_owned()));
    }
    let decimals = decimals.replace('_', "");
    let digits = whole.replace('_', "") + &decimals;
    let scale = u32::try_from(decimals.len()).ok().and_then(|places| 10u64.checked_pow(places));
    match (digits.parse(), scale) {
        (Ok(digits), Some(scale)) => Ok(reduce(digits, scale)),
        _ => Err(RuleError::BadNumber(text.to_owned())),
    }
}

fn read_period(text: &str) -> Result<Duration, RuleError> {
    let bad = || RuleError::BadPeriod(text.to_owned());
    let mut duration = text.replace('_', "");
    // humantime would read "1 5 min" as 15 minutes.
    let split_number = |w: &[u8]| w[0].is_ascii_digit() && w[1] == b' ' && w[2].is_ascii_digit();
    // It panics if several terms add up to 2^64 seconds, which those of ten digits cannot.
    let numbers = || duration.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty());
    let huge_sum = numbers().count() > 1 && numbers().any(|number| number.len() > 10);
    if huge_sum || duration.as_bytes().windows(3).any(split_number) {
        return Err(bad());
    }
    for (long, short) in [("millisecond", "ms"), ("microsecond", "us"), ("nanosecond", "ns")] {
        duration = duration.replace(&format!("{long}s"), short).replace(long, short);
    }
    if duration.starts_with(char::is_alphabetic) {
        duration.insert(0, '1');
    }
    humantime::parse_duration(&duration).map_err(|_| bad())
}
