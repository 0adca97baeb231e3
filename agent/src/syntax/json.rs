//! HCL's JSON form, which is also how Nomad returns a job's policy.

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{DEPTH_LIMIT, Dialect, Entry, Fault, Form, Node, Value, budget::Budget, plain_number};

pub(super) fn parse(text: &str, dialect: Dialect) -> Result<Node, Fault> {
    let root = serde_json::from_str(text).map_err(|error| {
        let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let at = line_start + error.column().saturating_sub(1);
        (at..at, format!("this is not JSON: {error}"))
    })?;
    let budget = Budget::default();
    // Before any list is collected.
    for at in separators(text) {
        budget.spend(0, &(at..at))?;
    }
    node(text, root, dialect, &budget, 0)
}

/// The positions of the commas and opening brackets outside strings: about one for each value.
fn separators(text: &str) -> impl Iterator<Item = usize> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    text.bytes().enumerate().filter_map(move |(at, byte)| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        (!is_quoted && matches!(byte, b',' | b'[' | b'{')).then_some(at)
    })
}

fn node(text: &str, raw: &RawValue, dialect: Dialect, budget: &Budget, depth: usize) -> Result<Node, Fault> {
    let part = raw.get();
    // A raw value is a slice of the text.
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    let span = start..start + part.len();
    let fault = |error: serde_json::Error| (span.clone(), error.to_string());
    if depth > DEPTH_LIMIT {
        return Err((span, format!("this is nested more than {DEPTH_LIMIT} deep")));
    }
    let child = |raw| node(text, raw, dialect, budget, depth + 1);
    let value = match part.as_bytes().first() {
        Some(b'{') => {
            let Pairs(pairs) = serde_json::from_str(part).map_err(fault)?;
            let entry = |(key, raw): (&RawValue, _)| {
                let start = key.get().as_ptr().addr() - text.as_ptr().addr();
                Ok(Entry {
                    span: start..start + key.get().len(),
                    key: serde_json::from_str(key.get()).map_err(fault)?,
                    form: Form::Either,
                    node: child(raw)?,
                })
            };
            // The key "//" is a comment.
            Value::Object(
                pairs.into_iter().filter(|(key, _)| key.get() != "\"//\"").map(entry).collect::<Result<_, Fault>>()?,
            )
        }
        Some(b'[') => Value::List(
            serde_json::from_str::<Vec<&RawValue>>(part)
                .map_err(fault)?
                .into_iter()
                .map(child)
                .collect::<Result<_, _>>()?,
        ),
        Some(b'"') => match serde_json::from_str::<String>(part).map_err(fault)? {
            text if dialect == Dialect::PolicyFile && (text.contains("${") || text.contains("%{")) => {
                let filled = super::hcl::template(&text);
                budget.spend(filled.as_ref().map_or(0, String::len), &span)?;
                filled.map_or_else(Value::Invalid, Value::Scalar)
            }
            text => Value::Scalar(text),
        },
        Some(b'n') => Value::Null,
        _ => Value::Scalar(plain_number(part)),
    };
    Ok(Node { span, value })
}

/// An object's members in order, repeats included.
struct Pairs<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'a> Deserialize<'a> for Pairs<'a> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Pairs<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}
