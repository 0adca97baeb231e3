//! A node's attributes and its meta.

use std::collections::BTreeMap;

/// A sorted string map in two allocations, because thousands of nodes have sixty attributes each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    text: Box<str>,
    /// Where each key starts, its value starts, and its value ends.
    spans: Box<[[u32; 3]]>,
}

impl Attributes {
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.spans.binary_search_by(|span| self.pair(span).0.cmp(key)).ok()?;
        self.spans.get(found).map(|span| self.pair(span).1)
    }

    /// Keys and values, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.spans.iter().map(|span| self.pair(span))
    }

    fn pair(&self, [start, middle, end]: &[u32; 3]) -> (&str, &str) {
        let part = |from: u32, to: u32| self.text.get(from as usize..to as usize).unwrap_or_default();
        (part(*start, *middle), part(*middle, *end))
    }
}

impl<K: AsRef<str> + Ord, V: AsRef<str>> FromIterator<(K, V)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut text = String::new();
        let mut push = |part: &str| {
            text.push_str(part);
            text.len() as u32
        };
        let sorted: BTreeMap<K, V> = pairs.into_iter().collect();
        let spans = sorted.iter().map(|(key, value)| [push(""), push(key.as_ref()), push(value.as_ref())]).collect();
        Self { text: text.into(), spans }
    }
}
