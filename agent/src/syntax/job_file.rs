//! A job file's HCL, with its variables at their defaults and the locals that follow from them.

use super::{
    Dialect, Entry, Fault, Form, Node, Span, Value,
    hcl::{context, parse_in},
};

/// A longer text is left to Nomad, since each use of it makes a copy.
const LONGEST_VALUE: usize = 2048;

pub(super) fn parse(text: &str) -> Result<Node, Fault> {
    let mut context = context(Dialect::JobFile);
    let bare = parse_in(text, &context)?;
    context.declare_var("var", object(defaults(&bare).chain(blocks_of("variables", &bare))));
    let with_variables = parse_in(text, &context)?;
    context.declare_var("local", object(blocks_of("locals", &with_variables)));
    parse_in(text, &context)
}

fn entries(node: &Node) -> &[Entry] {
    if let Value::Object(entries) = &node.value { entries } else { &[] }
}

/// Of the `variable "NAME"` blocks.
fn defaults(file: &Node) -> impl Iterator<Item = (&str, &Node)> {
    entries(file).iter().filter(|block| block.key == "variable").filter_map(|block| {
        let Form::Block(labels) = &block.form else { return None };
        let default = entries(&block.node).iter().find(|entry| entry.key == "default")?;
        Some((labels.first()?.as_str(), &default.node))
    })
}

/// The keys of every block of this name.
fn blocks_of<'a>(name: &'a str, file: &'a Node) -> impl Iterator<Item = (&'a str, &'a Node)> {
    let blocks = entries(file).iter().filter(move |block| block.key == name);
    blocks.flat_map(|block| entries(&block.node)).map(|entry| (entry.key.as_str(), &entry.node))
}

/// What has no value is left out, so that its uses have none either.
fn object<'a>(members: impl Iterator<Item = (&'a str, &'a Node)>) -> hcl::Value {
    hcl::Value::Object(members.filter_map(|(name, node)| Some((name.into(), value(node)?))).collect())
}

fn value(node: &Node) -> Option<hcl::Value> {
    match &node.value {
        Value::Scalar(text) if text.len() <= LONGEST_VALUE => {
            // A bool or a number must be one again, for conditions and comparisons.
            let typed = serde_json::from_str::<hcl::Value>(text).ok().filter(|it| it.is_boolean() || it.is_number());
            Some(typed.unwrap_or_else(|| text.as_str().into()))
        }
        Value::List(items) => items.iter().map(value).collect::<Option<_>>().map(hcl::Value::Array),
        Value::Object(entries) => Some(object(entries.iter().map(|entry| (entry.key.as_str(), &entry.node)))),
        Value::Scalar(_) | Value::Null | Value::Invalid(_) => None,
    }
}

pub(super) fn first_unevaluated(entry: &Entry) -> Option<&Span> {
    match (&entry.form, &entry.node.value) {
        (Form::Block(_), _) if entry.key == "dynamic" => Some(&entry.span),
        (_, Value::Invalid(_)) => Some(&entry.node.span),
        _ => entries(&entry.node).iter().find_map(first_unevaluated),
    }
}
