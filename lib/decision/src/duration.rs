//! Go's duration syntax (`90s`, `1h30m`, `1.5s`), which users' files are written in.

use std::time::Duration;

const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];
const DAY: u128 = 86_400_000_000_000;

/// Why a text is not a duration. Each message includes the fix.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a duration is a number with a unit, such as \"30s\", \"5m\" or \"1h30m\"")]
    Syntax,
    #[error("there is no unit for days or weeks; write hours, such as \"24h\"")]
    Days,
    #[error("a duration cannot be negative")]
    Negative,
    #[error("a duration is at most 292 years")]
    TooLong,
}

/// Reads what Go's `time.ParseDuration` reads, except negative durations.
pub fn parse(text: &str) -> Result<Duration, Error> {
    parse_in(text, &UNITS)
}

/// For commands, which also take days of 24 hours and weeks. Files do not, so that they stay valid for nomad-autoscaler.
pub fn parse_with_days(text: &str) -> Result<Duration, Error> {
    parse_in(text, &[&UNITS[..], &[("d", DAY), ("w", 7 * DAY)]].concat())
}

fn parse_in(text: &str, units: &[(&str, u128)]) -> Result<Duration, Error> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c)).ok_or(Error::Syntax)?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let unknown = if matches!(unit, "d" | "w") { Error::Days } else { Error::Syntax };
        let (_, scale) = units.iter().find(|(name, _)| *name == unit).ok_or(unknown)?;
        nanos += scaled(number, *scale)?;
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    match i64::try_from(nanos) {
        Err(_) => Err(Error::TooLong),
        Ok(1..) if text.starts_with('-') => Err(Error::Negative),
        Ok(nanos) => Ok(Duration::from_nanos(nanos.unsigned_abs())),
    }
}

fn scaled(number: &str, scale: u128) -> Result<u128, Error> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err(Error::Syntax);
    }
    let fraction = fraction.get(..18).unwrap_or(fraction);
    let digits = |text: &str| format!("0{text}").parse::<u64>().map(u128::from).map_err(|_| Error::TooLong);
    Ok(digits(whole)? * scale + digits(fraction)? * scale / 10u128.pow(fraction.len() as u32))
}

/// The shortest text that [`parse`] reads back, to the millisecond.
pub fn format(duration: Duration) -> String {
    let millis = duration.as_millis();
    let parts =
        [(millis / 3_600_000, "h"), (millis / 60_000 % 60, "m"), (millis / 1000 % 60, "s"), (millis % 1000, "ms")];
    let text: String = parts.iter().filter(|(n, _)| *n > 0).map(|(n, unit)| format!("{n}{unit}")).collect();
    if text.is_empty() { "0s".into() } else { text }
}

/// The time from `earlier` to `later`, or zero if the clock went back.
pub fn between(earlier: jiff::Timestamp, later: jiff::Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// `time` plus `wait`, stopping at the end of time.
pub fn after(time: jiff::Timestamp, wait: Duration) -> jiff::Timestamp {
    time.checked_add(wait).unwrap_or(jiff::Timestamp::MAX)
}

/// `time` less `wait`, stopping at the start of time.
pub fn before(time: jiff::Timestamp, wait: Duration) -> jiff::Timestamp {
    time.checked_sub(wait).unwrap_or(jiff::Timestamp::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn reads_what_go_reads() {
        let millis = [
            ("0", 0),
            ("-0s", 0),
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("30m1h", 5_400_000),
            ("1.5s", 1500),
            (".5s", 500),
            ("+2.m", 120_000),
            ("5000µs", 5),
        ];
        for (text, expected) in millis {
            assert_eq!(parse(text), Ok(Duration::from_millis(expected)), "{text}");
        }
    }

    #[test]
    fn names_what_is_wrong() {
        for text in ["", "5", "s", ".s", "1..2s", "1 s", "1M", "1h30"] {
            assert_eq!(parse(text), Err(Error::Syntax), "{text}");
        }
        assert_eq!(parse("1d"), Err(Error::Days));
        assert_eq!(["1d", "1.5d", "1w2h"].map(parse_with_days), ["24h", "36h", "170h"].map(parse));
        assert_eq!(parse("-1s"), Err(Error::Negative));
        assert_eq!(parse("9999999999h"), Err(Error::TooLong));
        assert_eq!(parse("99999999999999999999999999s"), Err(Error::TooLong));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn formatting_round_trips(millis in 0u64..1 << 42) {
            prop_assert_eq!(parse(&format(Duration::from_millis(millis))), Ok(Duration::from_millis(millis)));
        }

        #[test]
        fn whatever_parses_fits_go_s_range(text in "[-+]?([0-9.]{0,22}(h|m|s|µs|ns|d|é)?){0,4}") {
            prop_assert!(parse(&text).unwrap_or_default().as_nanos() <= i64::MAX as u128);
        }
    }
}
