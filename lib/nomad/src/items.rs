//! A JSON array that is read as it arrives, so that a list of 100,000 allocations is never in memory as text.

use serde::de::{DeserializeOwned, Error as _};
use serde_json::{Deserializer, Error};

pub struct Items<T> {
    items: Vec<T>,
    /// From the `[` or `,` before the next item.
    unread: Vec<u8>,
}

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self { items: Vec::new(), unread: Vec::new() }
    }
}

/// The items are objects.
impl<T: DeserializeOwned> Items<T> {
    pub fn feed(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.unread.extend_from_slice(chunk);
        let mut rest = self.unread.as_slice();
        while let [b'[' | b',', tail @ ..] = rest.trim_ascii_start()
            && tail.trim_ascii_start().starts_with(b"{")
        {
            let mut values = Deserializer::from_slice(tail).into_iter();
            match values.next() {
                Some(Ok(item)) => self.items.push(item),
                Some(Err(error)) if !error.is_eof() => return Err(error),
                _ => break,
            }
            rest = &tail[values.byte_offset()..];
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

    #[test]
    fn no_part_of_a_list_passes_for_the_whole() {
        for end in 0..LIST.trim_end().len() {
            assert_eq!(read(&LIST.as_bytes()[..end], 7), None, "{end}");
        }
    }
}
