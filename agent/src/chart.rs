//! Line charts as inline SVG, for the web page and the simulator's report.

use std::fmt::Write;

use jiff::Timestamp;
use maud::{Markup, html};
use tidewright_decision::Direction;

pub const STYLE: &str = include_str!("style.css");

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 150.0;
const LEFT: f64 = 46.0;
const RIGHT: f64 = 12.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 22.0;

pub struct Line {
    pub name: String,
    /// A colour in the style sheet.
    pub class: &'static str,
    /// Each value holds until the next.
    pub stepped: bool,
    /// Unix seconds, oldest first. None breaks the line.
    pub points: Vec<(i64, Option<f64>)>,
}

pub struct Mark {
    pub time: i64,
    pub value: f64,
    pub direction: Direction,
    pub title: String,
}

pub struct Chart {
    pub title: String,
    /// Unix seconds.
    pub span: (i64, i64),
    pub lines: Vec<Line>,
    pub marks: Vec<Mark>,
}

/// The least of 1, 2 and 5 times a power of ten that is at least `rough`.
fn round_step(rough: f64) -> f64 {
    let power = 10f64.powf(rough.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| *step >= rough).unwrap_or(power * 10.0)
}

impl Chart {
    pub fn render(&self) -> Markup {
        let values = || {
            self.lines
                .iter()
                .flat_map(|line| &line.points)
                .filter_map(|(_, value)| *value)
                .filter(|value| value.is_finite())
        };
        let lowest = values().fold(0.0, f64::min);
        let highest = values().fold(0.0, f64::max);
        let whole = values().all(|value| value.fract() == 0.0);
        let step = round_step(((highest - lowest) / 4.0).max(if whole { 1.0 } else { 1e-9 }));
        let first = (lowest / step).floor() as i64;
        let last = ((highest / step).ceil() as i64).max(1);
        let from = self.span.0;
        let length = (self.span.1 - self.span.0).max(1);
        let x = |time: i64| LEFT + (time - from).clamp(0, length) as f64 / length as f64 * (WIDTH - LEFT - RIGHT);
        let y = |value: f64| TOP + (last as f64 - value / step) / (last - first) as f64 * (HEIGHT - TOP - BOTTOM);

        let path = |line: &Line| {
            let mut path = String::new();
            let mut drawing = false;
            for (time, value) in &line.points {
                let _ = match value.filter(|value| value.is_finite()).map(y) {
                    Some(y) if !drawing => write!(path, "M{:.1} {y:.1}h0", x(*time)),
                    Some(y) if line.stepped => write!(path, "H{:.1}V{y:.1}", x(*time)),
                    Some(y) => write!(path, "L{:.1} {y:.1}", x(*time)),
                    None => Ok(()),
                };
                drawing = value.is_some_and(f64::is_finite);
            }
            path
        };
        let pace = [10, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86_400]
            .into_iter()
            .find(|pace| length / pace < 8)
            .unwrap_or(length / 7 / 86_400 * 86_400 + 86_400);
        let format = match pace {
            ..60 => "%H:%M:%S",
            60..43_200 => "%H:%M",
            43_200..86_400 => "%a %H:%M",
            _ => "%a %d %b",
        };
        let ticks = (from.div_euclid(pace) + 1..).map(|index| index * pace).take_while(|time| x(*time) < WIDTH - 30.0);
        let places = (-step.log10().floor()).max(0.0) as usize;
        let drawn = || self.lines.iter().filter(|line| line.points.iter().any(|(_, value)| value.is_some()));
        html! { figure {
            figcaption {
                b { (self.title) }
                @for line in drawn() { span class={ "key " (line.class) } { (line.name) } }
                span.zone { "UTC" }
            }
            svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(format!("{} over time", self.title)) {
                @for level in (first..=last).map(|index| index as f64 * step) {
                    line.grid x1=(LEFT) x2=(WIDTH - RIGHT) y1=(y(level)) y2=(y(level)) {}
                    text x=(LEFT - 8.0) y=(y(level) + 4.0) text-anchor="end" { (if step >= 1e4 { format!("{level:.1e}") } else { format!("{level:.places$}") }) }
                }
                @for time in ticks { text x=(x(time)) y=(HEIGHT - 4.0) text-anchor="middle" { (Timestamp::from_second(time).unwrap_or_default().strftime(format)) } }
                @for line in drawn().rev() { path class={ "line " (line.class) } d=(path(line)) {} }
                @for mark in &self.marks {
                    @let shape = if mark.direction == Direction::Out { "m0 -6l6 10h-12z" } else { "m0 6l6 -10h-12z" };
                    path class={ "mark " (mark.direction) } d=(format!("M{:.1} {:.1}{shape}", x(mark.time), y(mark.value))) { title { (mark.title) } }
                }
            }
        } }
    }
}
