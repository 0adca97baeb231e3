//! Windows of time, opened by a five-field cron line.

use std::{str::FromStr, time::Duration};

use croner::parser::{CronParser, Seconds, Year};
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};

use crate::duration::between;

/// A cron line that is known to occur.
#[derive(Clone, Debug, PartialEq)]
pub struct Cron(Box<croner::Cron>);

impl FromStr for Cron {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.split_whitespace().count() != 5 {
            return Err("a cron line has five fields: minute, hour, day, month, weekday".into());
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
        let cron = parser.build().parse(&short_names(text)).map_err(|error| error.to_string())?;
        match cron.find_next_occurrence(&Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC), true) {
            Ok(_) => Ok(Self(Box::new(cron))),
            Err(_) => Err("this date never occurs".into()),
        }
    }
}

/// The cron library knows only three-letter names.
fn short_names(text: &str) -> String {
    const NAMES: &str = "JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER \
                         SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY";
    NAMES.split(' ').fold(text.to_uppercase(), |text, name| text.replace(name, &name[..3]))
}

impl Cron {
    fn latest(&self, now: &ZonedDateTime) -> Option<Timestamp> {
        self.0.find_previous_occurrence(now, true).ok().map(|time| time.timestamp())
    }
}

/// What closes a window.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    At(Cron),
    After(Duration),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub start: Cron,
    pub end: End,
    pub zone: TimeZone,
}

impl Schedule {
    /// A window includes its start and excludes its end.
    pub fn is_open(&self, now: Timestamp) -> bool {
        let local = Timestamp::from_second(now.as_second()).unwrap_or(now).to_zoned_datetime(self.zone.clone());
        self.start.latest(&local).is_some_and(|start| match &self.end {
            End::At(end) => end.latest(&local) < Some(start),
            End::After(length) => between(start, now) < *length,
        })
    }

    /// When the next window opens.
    pub fn next_start(&self, now: Timestamp) -> Option<Timestamp> {
        self.start
            .0
            .find_next_occurrence(&now.to_zoned_datetime(self.zone.clone()), false)
            .ok()
            .map(|time| time.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(start: &str, end: &str, zone: &str, now: &str) -> bool {
        let end = crate::duration::parse(end).map_or_else(|_| End::At(end.parse().unwrap()), End::After);
        Schedule { start: start.parse().unwrap(), end, zone: TimeZone::get(zone).unwrap() }
            .is_open(now.parse().unwrap())
    }

    #[test]
    fn a_window_includes_its_start_and_not_its_end() {
        for end in ["0 18 * * *", "11h"] {
            let at = |time: &str| open("0 7 * * 1-5", end, "UTC", &format!("2026-03-04T{time}Z"));
            assert_eq!(
                ["06:59:59", "07:00:00", "07:00:00.5", "17:59:59", "18:00:00"].map(at),
                [false, true, true, true, false]
            );
        }
    }

    #[test]
    fn a_zone_follows_daylight_saving() {
        assert!(!open("0 7 * * *", "1h", "Europe/Paris", "2026-03-28T05:30:00Z"));
        assert!(open("0 7 * * *", "1h", "Europe/Paris", "2026-03-29T05:30:00Z"));
    }

    #[test]
    fn reads_the_forms_that_users_write() {
        let on_sunday_march_1 = ["0 0 * * 5-7", "0 0 ? march Sunday", "0/15 0 1 * MON", "0 0 * * 0#1"];
        for start in on_sunday_march_1 {
            assert!(open(start, "1m", "UTC", "2026-03-01T00:00:10Z"), "{start}");
        }
        for start in ["0 0 L * *", "0 0 LW * *", "0 0 31W * *", "0 0 * * 2L"] {
            assert!(open(start, "1m", "UTC", "2026-03-31T00:00:10Z"), "{start}");
        }
        for wrong in ["@daily", "0 0 0 * * *", "61 * * * *", "0 0 30 2 *"] {
            assert!(wrong.parse::<Cron>().is_err(), "{wrong}");
        }
    }
}
