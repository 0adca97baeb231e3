//! Columns and lengths of time.

use std::time::Duration;

use jiff::Timestamp;
use tidewright_decision::duration;
use tidewright_sdk::log::one_line;

pub fn span(length: Duration) -> String {
    match length.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}

pub fn ago(time: Timestamp, now: Timestamp) -> String {
    format!("{} ago", span(duration::between(time, now)))
}

/// Aligns columns. Those in `right` are aligned to the right, and an empty one takes no room.
pub fn table(rows: &[Vec<String>], right: &[usize]) -> Vec<String> {
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| one_line(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let cell = |(column, (text, width)): (usize, (&String, &usize))| {
        let width = (*width).min(200);
        (width > 0).then(|| if right.contains(&column) { format!("{text:>width$}") } else { format!("{text:width$}") })
    };
    rows.iter()
        .map(|row| {
            row.iter().zip(&widths).enumerate().filter_map(cell).collect::<Vec<_>>().join("  ").trim_end().into()
        })
        .collect()
}

/// Such as `2 serving, 1 starting`. Of the `others`, those at zero are left out.
pub fn counts(serving: u32, others: &[(u32, &str)]) -> String {
    let others = others.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!(", {count} {state}"));
    format!("{serving} serving{}", others.collect::<String>())
}
