//! Reads a block's keys by name and type, and reports whatever is missing, malformed or left over.

use std::{cell::RefCell, sync::Arc, time::Duration};

use tidewright_sdk::{Config, duration};

use super::{Entry, Form, Node, Place, Report, Source, Span, Value, job_file};

pub struct Body<'a> {
    source: &'a Arc<Source>,
    report: &'a Report,
    span: Span,
    entries: &'a [Entry],
    asked: RefCell<Vec<&'static str>>,
}

/// The known name that `name` is most likely a slip for.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.chars().take(64).collect::<String>().to_lowercase().replace('-', "_");
    let scored =
        known.into_iter().map(|known| (strsim::normalized_damerau_levenshtein(&plain(name), &plain(known)), known));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

impl<'a> Body<'a> {
    pub fn root(source: &'a Arc<Source>, node: &'a Node, report: &'a Report) -> Self {
        let empty = Self { source, report, span: 0..0, entries: &[], asked: RefCell::default() };
        empty.child("the file", node, 0..0).unwrap_or(empty)
    }

    fn child(&self, what: &str, node: &'a Node, span: Span) -> Option<Self> {
        match &node.value {
            Value::Object(entries) => return Some(Self { span, entries, asked: RefCell::default(), ..*self }),
            Value::Invalid(why) => self.report.add(self.at(&node.span).error(why)),
            _ => self.report.add(self.at(&node.span).error(format!("{what} must hold keys between braces"))),
        }
        None
    }

    fn at(&self, span: &Span) -> Place {
        Place { source: self.source.clone(), span: span.clone() }
    }

    /// The block's first line.
    pub fn place(&self) -> Place {
        self.at(&self.span)
    }

    /// A key's value, or the block if it has no such key.
    pub fn place_of(&self, key: &str) -> Place {
        self.at(self.entries.iter().rfind(|entry| entry.key == key).map_or(&self.span, |entry| &entry.node.span))
    }

    pub fn error(&self, key: &str, message: impl Into<String>) {
        self.report.add(self.place_of(key).error(message));
    }

    pub fn warn(&self, key: &str, message: impl Into<String>) {
        self.report.add(self.place_of(key).warning(message));
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|entry| entry.key == key && !matches!(entry.node.value, Value::Null))
    }

    /// The first part of it that only Nomad can work out, if any is.
    pub fn first_unevaluated(&self) -> Option<Place> {
        self.entries.iter().find_map(job_file::first_unevaluated).map(|span| self.at(span))
    }

    fn named(&self, key: &'static str) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.asked.borrow_mut().push(key);
        self.entries.iter().filter(move |entry| entry.key == key && !matches!(entry.node.value, Value::Null))
    }

    fn attribute(&self, key: &'static str) -> Option<&'a Node> {
        let mut entries = self.named(key);
        let entry = entries.next()?;
        if let Some(again) = entries.next() {
            self.report.add(self.at(&again.span).error(format!("`{key}` is set twice; remove one")));
        } else if matches!(entry.form, Form::Block(_)) {
            self.report.add(self.at(&entry.span).error(format!("`{key}` is a key, not a block; write `{key} = ...`")));
            return None;
        }
        Some(&entry.node)
    }

    fn scalar(&self, key: &str, node: &Node) -> Option<String> {
        let why = match &node.value {
            Value::Scalar(text) => return Some(text.clone()),
            Value::Invalid(why) => format!("`{key}`: {why}"),
            _ => format!("`{key}` must be a string, a number or a bool"),
        };
        self.report.add(self.at(&node.span).error(why));
        None
    }

    pub fn text(&self, key: &'static str) -> Option<String> {
        self.scalar(key, self.attribute(key)?)
    }

    /// Like [`Self::text`], but a value that cannot be read is no problem.
    pub fn known_text(&self, key: &'static str) -> Option<String> {
        if let Value::Scalar(text) = &self.named(key).next()?.node.value { Some(text.clone()) } else { None }
    }

    /// `parse` gives the fix for a value that it cannot read.
    pub fn parsed<T>(&self, key: &'static str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let text = self.text(key)?;
        parse(&text).map_err(|fix| self.error(key, format!("`{key}` is {text:?}; {fix}"))).ok()
    }

    pub fn flag(&self, key: &'static str) -> Option<bool> {
        self.parsed(key, |text| Config::parse_flag(text).ok_or("write true or false".into()))
    }

    pub fn count(&self, key: &'static str) -> Option<u32> {
        self.parsed(key, |text| text.parse().map_err(|_| "write a whole number, 0 or more".into()))
    }

    /// Zero and the empty string mean the default.
    pub fn duration(&self, key: &'static str) -> Option<Duration> {
        let parse = |text: &str| {
            if text.is_empty() { Ok(Duration::ZERO) } else { duration::parse(text).map_err(|error| error.to_string()) }
        };
        self.parsed(key, parse).filter(|length| !length.is_zero())
    }

    /// `instead` is the duration that a zero stands for.
    pub fn warn_if_zero(&self, key: &str, instead: &str) {
        let is_zero = |entry: &Entry| match &entry.node.value {
            Value::Scalar(text) => entry.key == key && duration::parse(text).is_ok_and(|length| length.is_zero()),
            _ => false,
        };
        if self.entries.iter().any(is_zero) {
            self.warn(
                key,
                format!("`{key}` is zero, which means the default of {instead}; for a short one, write \"1s\""),
            );
        }
    }

    pub fn choice<T: Copy>(&self, key: &'static str, choices: &[(&str, T)]) -> Option<T> {
        let words = || choices.iter().map(|(word, _)| format!("{word:?}")).collect::<Vec<_>>().join(" or ");
        let find = |text: &str| match choices.iter().find(|(word, _)| *word == text) {
            None if !text.is_empty() => Err(format!("write {}", words())),
            found => Ok(found.map(|(_, value)| *value)),
        };
        self.parsed(key, find).flatten()
    }

    /// Reports the key if it is absent.
    pub fn require(&self, key: &str, example: &str) {
        if !self.has(key) {
            self.error(key, format!("`{key}` is missing; add {example}"));
        }
    }

    /// A single value is a list of one.
    pub fn list(&self, key: &'static str) -> Option<Vec<String>> {
        let node = self.attribute(key)?;
        let items = if let Value::List(items) = &node.value { items.as_slice() } else { std::slice::from_ref(node) };
        Some(items.iter().filter_map(|item| self.scalar(key, item)).collect())
    }

    /// The value of `key = { ... }`.
    pub fn object(&self, key: &'static str) -> Option<Self> {
        let node = self.attribute(key)?;
        self.child(&format!("`{key}`"), node, node.span.clone())
    }

    /// Every key with its value and its place, for blocks whose keys a plugin defines.
    pub fn free_keys(&self) -> Vec<(String, String, Place)> {
        let value = |entry: &Entry| match self.source.dialect.is_of_a_job() {
            true => Some(go_text(&entry.node)),
            false => self.scalar(&entry.key, &entry.node),
        };
        self.entries.iter().filter_map(|entry| Some((entry.key.clone(), value(entry)?, self.at(&entry.span)))).collect()
    }

    /// JSON gives a block's body as an object, or a list of them.
    fn bodies(&self, entry: &'a Entry) -> Vec<Self> {
        let nodes = if let Value::List(items) = &entry.node.value {
            items.as_slice()
        } else {
            std::slice::from_ref(&entry.node)
        };
        nodes.iter().filter_map(|node| self.child(&format!("`{}`", entry.key), node, entry.span.clone())).collect()
    }

    pub fn blocks(&self, key: &'static str) -> Vec<Self> {
        let bodies = |entry: &'a Entry| match &entry.form {
            Form::Block(labels) if labels.is_empty() => self.bodies(entry),
            Form::Either => self.bodies(entry),
            _ => {
                self.report.add(
                    self.at(&entry.span).error(format!("`{key}` is a block with no label; write `{key} {{ ... }}`")),
                );
                Vec::new()
            }
        };
        self.named(key).flat_map(bodies).collect()
    }

    pub fn block(&self, key: &'static str) -> Option<Self> {
        let mut blocks = self.blocks(key).into_iter();
        let first = blocks.next();
        blocks.for_each(|again| {
            self.report.add(again.place().error(format!("there may be only one `{key}` block; merge them")))
        });
        first
    }

    pub fn labelled(&self, key: &'static str) -> Vec<(String, Self)> {
        let mut found = Vec::new();
        for entry in self.named(key) {
            match &entry.form {
                Form::Block(labels) if labels.len() == 1 => {
                    found.extend(self.bodies(entry).into_iter().map(|body| (labels[0].clone(), body)))
                }
                Form::Either => {
                    let labels = self.bodies(entry).into_iter().flat_map(|outer| outer.entries);
                    found.extend(
                        labels.flat_map(|label| self.bodies(label).into_iter().map(|body| (label.key.clone(), body))),
                    );
                }
                _ => self.report.add(self.at(&entry.span).error(format!(
                    "`{key}` needs one label; write `{key} \"NAME\" {{ ... }}`{}",
                    if matches!(key, "strategy" | "target") {
                        ", with its keys directly inside and no `name` or `config`"
                    } else {
                        ""
                    }
                ))),
            }
        }
        found
    }

    /// Reports the keys that nobody asked for. `elsewhere` gives advice on those that belong in another place.
    pub fn finish(&self, elsewhere: impl Fn(&str) -> Option<String>) {
        let asked = self.asked.borrow();
        for entry in self.entries.iter().filter(|entry| !asked.contains(&entry.key.as_str())) {
            let guess = || suggest(&entry.key, asked.iter().copied()).map(|key| format!("did you mean `{key}`?"));
            let fix = elsewhere(&entry.key)
                .or_else(guess)
                .unwrap_or_else(|| format!("remove it; the keys here are {}", asked.join(", ")));
            let place = self.at(&entry.span);
            let message = format!("unknown key `{}`; {fix}", entry.key);
            self.report.add(if self.source.dialect.is_of_a_job() {
                place.warning(message)
            } else {
                place.error(message)
            });
        }
    }
}

/// A value as Go prints it, which is what plugins are used to getting from a job.
fn go_text(node: &Node) -> String {
    match &node.value {
        Value::Null => "<nil>".into(),
        Value::Scalar(text) | Value::Invalid(text) => text.clone(),
        Value::List(items) => format!("[{}]", items.iter().map(go_text).collect::<Vec<_>>().join(" ")),
        Value::Object(entries) => {
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|entry| &entry.key);
            format!(
                "map[{}]",
                entries
                    .iter()
                    .map(|entry| format!("{}:{}", entry.key, go_text(&entry.node)))
                    .collect::<Vec<_>>()
                    .join(" ")
            )
        }
    }
}
