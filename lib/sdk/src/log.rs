//! `tracing` events as lines on stderr: text, or the JSON that plugin hosts and log shippers read.
//!
//! An event is always one line, and never holds a value that was given to [`hide`].

use std::{
    collections::BTreeSet,
    fmt::{self, Write as _},
    io::Write as _,
    sync::{PoisonError, RwLock},
};

use jiff::Timestamp;
use tracing::{Event, Level, Metadata, Subscriber, field::Field, level_filters::LevelFilter, span};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub json: bool,
    /// None turns logging off.
    pub level: Option<Level>,
    pub location: bool,
    /// The `@module` of events that have no `module` field.
    pub module: &'static str,
}

static SECRETS: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

/// Has [`scrub`] remove this value from now on. Under six characters, it would match ordinary words.
pub fn hide(secret: &str) {
    if secret.len() >= 6 {
        SECRETS.write().unwrap_or_else(PoisonError::into_inner).insert(secret.into());
    }
}

/// The text without any hidden value.
pub fn scrub(text: String) -> String {
    let secrets = SECRETS.read().unwrap_or_else(PoisonError::into_inner);
    // In reverse order, a secret comes before those that are its prefix.
    secrets
        .iter()
        .rev()
        .fold(text, |text, secret| if text.contains(secret) { text.replace(secret, "[hidden]") } else { text })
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
    let _ = tracing::subscriber::set_global_default(Lines(options));
}

struct Lines(Options);

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // Libraries log requests, and with them credentials, at their lower levels.
        let floor = match metadata.target() {
            ours if ours.starts_with("tidewright") => Level::TRACE,
            aws if aws.starts_with("aws") => Level::ERROR,
            _ => Level::INFO,
        };
        metadata.is_event() && self.0.level.is_some_and(|level| *metadata.level() <= level.min(floor))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.0.level.into())
    }

    fn event(&self, event: &Event) {
        let mut fields = Vec::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            fields.push((field.name(), scrub(format!("{value:?}"))))
        });
        let metadata = event.metadata();
        if let (true, Some(file), Some(line)) = (self.0.location, metadata.file(), metadata.line()) {
            fields.push(("@caller", format!("{file}:{line}")));
        }
        let line = render(self.0, Timestamp::now(), *metadata.level(), fields) + "\n";
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

fn render(options: Options, now: Timestamp, level: Level, mut fields: Vec<(&str, String)>) -> String {
    let mut take = |name| fields.iter().position(|(key, _)| *key == name).map(|index| fields.remove(index).1);
    let (message, module) = (take("message").unwrap_or_default(), take("module").unwrap_or(options.module.into()));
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
