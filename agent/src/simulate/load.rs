//! Demand over time, from a CSV file or a query. Each value holds until the next.

use std::path::Path;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use tidewright_sdk::{Error, Point, Result};

const FILE_LIMIT: u64 = 256 << 20;
/// A title and blank rows may stand above the header.
const HEADER_WITHIN: usize = 20;

pub struct Load {
    /// At least two, oldest first.
    pub points: Vec<Point>,
}

impl Load {
    pub fn new(mut points: Vec<Point>) -> Result<Self> {
        points.retain(|point| point.value.is_finite());
        points.sort_by_key(|point| point.time);
        let load = Self { points };
        if load.start() < load.end() {
            Ok(load)
        } else {
            Err(Error::failed("the load needs values at two or more times"))
        }
    }

    pub fn start(&self) -> Timestamp {
        self.points.first().map(|point| point.time).unwrap_or_default()
    }

    pub fn end(&self) -> Timestamp {
        self.points.last().map(|point| point.time).unwrap_or_default()
    }

    /// The demand at a time, and when it next changes.
    pub fn at(&self, time: Timestamp) -> (f64, Timestamp) {
        let next = self.points.partition_point(|point| point.time <= time);
        (self.points[next.saturating_sub(1)].value, self.points.get(next).map_or(Timestamp::MAX, |point| point.time))
    }

    pub fn from_file(path: &Path, zone: &TimeZone) -> Result<Self> {
        let read = || {
            if path.metadata()?.len() > FILE_LIMIT {
                return Err(Error::failed("it is over the limit of 256 MiB; use fewer rows"));
            }
            let text = String::from_utf8(std::fs::read(path)?)
                .map_err(|_| Error::failed("it is not UTF-8 text; save it as \"CSV UTF-8\""))?;
            Self::from_csv(&text, zone)
        };
        read().map_err(|error| Error::failed(format!("{}: {error}", path.display())))
    }

    fn from_csv(text: &str, zone: &TimeZone) -> Result<Self> {
        let rows = |delimiter| {
            csv::ReaderBuilder::new()
                .delimiter(delimiter)
                .has_headers(false)
                .flexible(true)
                .trim(csv::Trim::All)
                .from_reader(text.as_bytes())
                .into_records()
        };
        let column = |row: &csv::StringRecord, name| {
            row.iter().position(|cell| cell.trim_matches('"').eq_ignore_ascii_case(name))
        };
        let header = |delimiter| {
            let mut found = rows(delimiter).take(HEADER_WITHIN).flatten().enumerate();
            found.find_map(|(index, row)| {
                Some((delimiter, index, row.len(), column(&row, "time")?, column(&row, "demand")?))
            })
        };
        let Some((delimiter, above, width, time, demand)) = [b',', b';', b'\t'].into_iter().find_map(header) else {
            return Err(Error::failed(
                "no row names the columns `time` and `demand`; add such a header, with commas, semicolons or tabs between them",
            ));
        };
        let mut points: Vec<Point> = Vec::new();
        for row in rows(delimiter).skip(above + 1) {
            let row = row?;
            if row.iter().all(str::is_empty) {
                continue;
            }
            let fault = |column: usize, what: &str, fix: &str| {
                // The reader's own line count lags behind blank lines and CRLF.
                let start = row.position().map_or(0, |position| position.byte() as usize);
                let line =
                    text[..text.len() - text[start..].trim_start_matches(['\r', '\n']).len()].matches('\n').count() + 1;
                Error::failed(format!("line {line}: {what} is {:?}; {fix}", row.get(column).unwrap_or_default()))
            };
            if row.iter().skip(width).any(|cell| !cell.is_empty()) {
                return Err(fault(
                    width,
                    "a cell beyond the header's columns",
                    "put numbers that hold a comma in quotes, or use a decimal point",
                ));
            }
            let cell = |column| row.get(column).unwrap_or_default().trim_matches('"');
            let time = parse_time(cell(time), zone, points.last().map(|point| point.time))
                .map_err(|fix| fault(time, "the time", fix))?;
            points.push(Point {
                time,
                value: parse_demand(cell(demand), delimiter).map_err(|fix| fault(demand, "the demand", fix))?,
            });
        }
        let load = Self::new(points)?;
        match load.points.windows(2).find(|pair| pair[0].time == pair[1].time && pair[0].value != pair[1].value) {
            Some(pair) => Err(Error::failed(format!(
                "{} has two different demands; if the seconds were lost, save the times with them",
                pair[0].time
            ))),
            None => Ok(load),
        }
    }
}

fn parse_time(text: &str, zone: &TimeZone, previous: Option<Timestamp>) -> Result<Timestamp, &'static str> {
    const FIX: &str =
        "write it as 2026-03-04 09:00:00 or in Unix seconds, since the order of day and month is not guessed";
    if let Ok(number) = text.parse::<f64>() {
        return match number {
            _ if text.contains(['e', 'E']) => {
                Err("the spreadsheet has rounded it; format the column as a number with all its digits")
            }
            20_000.0..80_000.0 if text.contains('.') => {
                Err("that looks like a spreadsheet's day number; format the column as yyyy-mm-dd hh:mm:ss")
            }
            0.0..1e11 => Timestamp::from_millisecond((number * 1000.0).round() as i64).map_err(|_| FIX),
            1e11..1e14 => Timestamp::from_millisecond(number as i64).map_err(|_| FIX),
            _ => Err(FIX),
        };
    }
    let text = &text.replace('/', "-").replace(" UTC", "Z");
    text.parse().or_else(|_| {
        let local = text
            .parse::<DateTime>()
            .or_else(|_| DateTime::strptime("%Y-%m-%d %H:%M:%S", text))
            .or_else(|_| DateTime::strptime("%Y-%m-%d %H:%M", text));
        let both = zone.to_ambiguous_timestamp(local.ok().filter(|local| local.year() >= 1970).ok_or(FIX)?);
        // When clocks go back, an hour comes twice.
        both.earlier()
            .ok()
            .filter(|earlier| previous.is_none_or(|previous| previous < *earlier))
            .or(both.later().ok())
            .ok_or(FIX)
    })
}

fn parse_demand(text: &str, delimiter: u8) -> Result<f64, &'static str> {
    // Where semicolons part the cells, the comma is the decimal mark, and a point may part thousands.
    let is_grouped = |mark| {
        text.rsplit_once(mark)
            .is_some_and(|(whole, rest)| rest.len() == 3 && (1..=3).contains(&whole.len()) && whole != "0")
    };
    let plain = match delimiter {
        b';' if is_grouped('.') => {
            return Err("it could hold a thousands separator; save numbers without one, and with a decimal comma");
        }
        b';' => text.replace(',', "."),
        _ if text.contains(',') => return Err("write it with a decimal point and no thousands separator"),
        _ => text.into(),
    };
    plain
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("write a plain number, 0 or more, or remove the row")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<(i64, f64)>, String> {
        let load = Load::from_csv(text, &TimeZone::UTC).map_err(|error| error.to_string())?;
        Ok(load.points.iter().map(|point| (point.time.as_second(), point.value)).collect())
    }

    #[test]
    fn a_spreadsheets_file_reads_as_the_clean_one() {
        for text in [
            "time,demand\n2026-01-01T00:00:00Z,1.5\n2026-01-01T01:01:00+01:00,200\n",
            "\u{feff}\"Time\",\"Demand\",\r\n\"2026-01-01 00:00\",\"1.5\",\r\n2026-01-01 0:01:00, 200 ,\r\n,,\r\n",
            "sep=;\nLoad, January;\n\nnote;demand;time\n;200;2026/01/01 00:01\nx;1,5;2026/01/01 00:00\n",
            "time\tdemand\n1767225600\t1.5\n1767225660000\t2e2",
        ] {
            assert_eq!(read(text), Ok(vec![(1_767_225_600, 1.5), (1_767_225_660, 200.0)]), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line() {
        let cases = [
            ("01/02/26 10:00,5", "day and month"),
            ("1.77E+09,5", "rounded"),
            ("46023.5,5", "day number"),
            ("60,\"1,234\"", "decimal point"),
            ("60,1,5", "beyond"),
            ("60,", "plain number"),
            ("60,-1", "plain number"),
        ];
        for (row, cause) in cases {
            let error = read(&format!("time,demand\r\n0,1\r\n\r\n{row}\r\n")).unwrap_err();
            assert!(error.starts_with("line 4:") && error.contains(cause), "{error}");
        }
        assert!(read("time;demand\n0;1\n60;1.234").unwrap_err().contains("thousands"));
        assert!(read("time,demand\n0,1\n0,2\n60,1").unwrap_err().contains("two different"));
    }
}
