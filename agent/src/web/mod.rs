//! What a browser is sent, for the page and for the simulator's report.
//!
//! `vendor/` has uPlot, which draws the charts, and Idiomorph, which updates the page in place. Both are as npm has them.

mod chart;

pub use chart::{Chart, Line, Look, Sample};

pub const STYLE: &str = concat!(include_str!("vendor/uplot-1.6.32.min.css"), "\n", include_str!("style.css"));
pub const CHARTS_SCRIPT: &str = concat!(include_str!("vendor/uplot-1.6.32.min.js"), ";\n", include_str!("charts.js"));
pub const LIVE_SCRIPT: &str = concat!(include_str!("vendor/idiomorph-0.8.0.min.js"), ";\n", include_str!("live.js"));
