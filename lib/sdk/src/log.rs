//! `tracing` events as lines on stderr: text, or the JSON that plugin hosts and log shippers read.
//!
//! An event is always one line, and never holds a value that was given to [`hide`].

use std::{
    fmt::{self, Write as _},
    sync::{LazyLock, PoisonError, RwLock},
};

use jiff::Timestamp;
use tracing::{Event, Level, Subscriber, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    layer::SubscriberExt,
    registry::LookupSpan,
};

use crate::Secrets;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub json: bool,
    /// None turns logging off.
    pub level: Option<Level>,
    pub location: bool,
    /// The `@module` of events that have no `module` field.
    pub module: &'static str,
}

static SECRETS: LazyLock<RwLock<Secrets>> = LazyLock::new(RwLock::default);

/// Has [`scrub`] remove this value from now on. Under six characters, it would match ordinary words.
pub fn hide(secret: &str) {
    SECRETS.write().unwrap_or_else(PoisonError::into_inner).add(secret);
}

/// The text without any hidden value.
pub fn scrub(text: String) -> String {
    SECRETS.read().unwrap_or_else(PoisonError::into_inner).hide(&text)
}

/// The text with line breaks and terminal codes spelled out.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}

/// Sends events to stderr for the rest of the process. Only the first call counts.
pub fn start(options: Options) {
    let ours = LevelFilter::from(options.level);
    // Libraries log requests, and with them credentials, at their lower levels.
    let levels = Targets::new()
        .with_default(ours.min(LevelFilter::INFO))
        .with_target("aws", ours.min(LevelFilter::ERROR))
        .with_target("tidewright", ours);
    let lines =
        tracing_subscriber::fmt::layer().event_format(options).with_writer(std::io::stderr).log_internal_errors(false);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(levels));
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Options {
    fn format_event(&self, _: &FmtContext<S, N>, mut writer: Writer, event: &Event) -> fmt::Result {
        let mut fields = Vec::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            fields.push((field.name(), scrub(format!("{value:?}"))))
        });
        let metadata = event.metadata();
        if let (true, Some(file), Some(line)) = (self.location, metadata.file(), metadata.line()) {
            fields.push(("@caller", format!("{file}:{line}")));
        }
        writeln!(writer, "{}", render(*self, Timestamp::now(), *metadata.level(), fields))
    }
}

fn render(options: Options, now: Timestamp, level: Level, mut fields: Vec<(&str, String)>) -> String {
    let mut take = |name| fields.iter().position(|(key, _)| *key == name).map(|index| fields.remove(index).1);
    let message = take("message").unwrap_or_default();
    let module = take("module").unwrap_or(options.module.into());
    if options.json {
        // A Go host reads a timestamp only if it has exactly six decimals.
        let head =
            [("@timestamp", format!("{now:.6}")), ("@level", level.as_str().to_lowercase()), ("@message", message)];
        let module = Some(("@module", module)).filter(|(_, module)| !module.is_empty());
        return head.into_iter().chain(module).chain(fields).collect::<serde_json::Value>().to_string();
    }
    let mut line = format!("{now:.3} [{level}] {module}: {message}");
    for (key, value) in fields {
        let _ = write!(line, " {key}={value}");
    }
    one_line(&line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_line_in_either_format() {
        let line = |json| {
            let options = Options { json, level: None, location: false, module: "agent" };
            render(options, Timestamp::UNIX_EPOCH, Level::WARN, vec![("message", "a\nb\x1b".into()), ("n", "1".into())])
        };
        assert_eq!(line(false), r"1970-01-01T00:00:00.000Z [WARN] agent: a\nb\u{1b} n=1");
        assert_eq!(
            line(true),
            r#"{"@level":"warn","@message":"a\nb\u001b","@module":"agent","@timestamp":"1970-01-01T00:00:00.000000Z","n":"1"}"#
        );
    }

    #[test]
    fn hidden_values_are_removed() {
        hide("hunter2");
        hide("hunter2-longer");
        assert_eq!(scrub("a hunter2-longer b hunter2".into()), "a [hidden] b [hidden]");
    }
}
