//! A JSON array that is read as it arrives, so that a list of 100,000 allocations is never in memory as text.

use serde::de::{DeserializeOwned, Error as _};
use serde_json::Error;

pub struct Items<T> {
    items: Vec<T>,
    /// From the `[` or `,` before the next item.
    unread: Vec<u8>,
    scan: Scan,
}

/// The search for the end of one object. The parser is not asked, since it takes a number that is cut for a bad one.
#[derive(Default)]
struct Scan {
    /// How many bytes of the object have been looked at.
    length: usize,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
}

impl Scan {
    /// `text` starts with the object, and grows from call to call. Returns the object once it is whole.
    fn whole_object<'t>(&mut self, text: &'t [u8]) -> Option<&'t [u8]> {
        for byte in text.get(self.length..)? {
            self.length += 1;
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'\\' => self.after_backslash = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' => self.depth += 1,
                b'}' if self.depth == 1 => return text.get(..std::mem::take(self).length),
                b'}' => self.depth -= 1,
                _ => {}
            }
        }
        None
    }
}

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self { items: Vec::new(), unread: Vec::new(), scan: Scan::default() }
    }
}

/// The items are objects.
impl<T: DeserializeOwned> Items<T> {
    pub fn feed(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.unread.extend_from_slice(chunk);
        let mut rest = self.unread.as_slice();
        while let [b'[' | b',', tail @ ..] = rest.trim_ascii_start()
            && let next @ [b'{', ..] = tail.trim_ascii_start()
            && let Some(object) = self.scan.whole_object(next)
        {
            self.items.push(serde_json::from_slice(object)?);
            rest = &next[object.len()..];
        }
        self.unread.drain(..self.unread.len() - rest.len());
        Ok(())
    }

    /// The items so far, and the text behind them.
    pub fn into_parts(self) -> (Vec<T>, Vec<u8>) {
        (self.items, self.unread)
    }

    /// A list that was cut short is an error, since what is missing would be taken not to exist.
    pub fn finish(mut self) -> Result<Vec<T>, Error> {
        self.unread.retain(|byte| !byte.is_ascii_whitespace());
        match (self.unread.as_slice(), self.items.is_empty()) {
            (b"]", false) | (b"[]" | b"null", true) => Ok(self.items),
            _ => Err(Error::custom("it is not a whole list")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const LIST: &str = r#" [{"a": "],{\"é\u00e9", "b": [-1.5e3, true, null]} ,{"c": {}},{}] "#;

    fn read(text: &[u8], size: usize) -> Option<Vec<Value>> {
        let mut items = Items::default();
        text.chunks(size).try_for_each(|chunk| items.feed(chunk)).and_then(|()| items.finish()).ok()
    }

    #[test]
    fn any_chunks_give_the_same_list() {
        for size in 1..=LIST.len() {
            assert_eq!(read(LIST.as_bytes(), size), Some(serde_json::from_str(LIST).unwrap()), "{size}");
            assert_eq!([read(b"[ ]\n", size), read(b"null", size)], [Some(vec![]), Some(vec![])]);
        }
    }

    /// With the product's own types, which pass over most fields and so take another path through the parser.
    fn assert_any_cut_reads_the_same<T: DeserializeOwned + PartialEq + std::fmt::Debug>(reply: &str) {
        let whole: Vec<T> = serde_json::from_str(reply).unwrap();
        assert!(!whole.is_empty());
        for cut in 0..reply.len() {
            let (first, second) = reply.as_bytes().split_at(cut);
            let mut items = Items::<T>::default();
            items.feed(first).unwrap();
            items.feed(second).unwrap();
            assert_eq!(items.finish().unwrap(), whole, "cut at {cut}");
        }
    }

    #[test]
    fn every_cut_of_a_real_reply_reads_the_same() {
        assert_any_cut_reads_the_same::<crate::Alloc>(include_str!("../replies/allocations.json"));
        assert_any_cut_reads_the_same::<crate::Blocked>(include_str!("../replies/evaluations.json"));
    }

    #[test]
    fn no_part_of_a_list_passes_for_the_whole() {
        for end in 0..LIST.trim_end().len() {
            assert_eq!(read(&LIST.as_bytes()[..end], 7), None, "{end}");
        }
    }
}
