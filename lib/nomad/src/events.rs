//! Nomad's event stream, a line at a time.

use std::{collections::VecDeque, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};

use crate::{Error, items::Items};

/// Nomad sends an empty line at least every 30 s.
const SILENCE: Duration = Duration::from_secs(40);
const LINE_LIMIT: usize = 256 << 20;

pub struct Events<E> {
    reply: reqwest::Response,
    line: Line<E>,
    whole: VecDeque<serde_json::Result<(u64, Vec<E>)>>,
}

/// A line holds every allocation of one plan, at about 4 kB each, so its events are read as they arrive.
struct Line<E> {
    /// The text in front of the line's one list.
    head: Vec<u8>,
    events: Option<Items<E>>,
    length: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Frame {
    #[serde(default)]
    index: u64,
    #[serde(rename = "Events")]
    _left_over: Option<[(); 0]>,
}

impl<E: DeserializeOwned> Line<E> {
    fn new() -> Self {
        Self { head: Vec::new(), events: None, length: 0 }
    }

    fn feed(&mut self, mut piece: &[u8]) -> serde_json::Result<()> {
        self.length += piece.len();
        if self.events.is_none() {
            let (head, list) = piece.split_at(piece.iter().position(|byte| *byte == b'[').unwrap_or(piece.len()));
            self.head.extend_from_slice(head);
            (piece, self.events) = (list, (!list.is_empty()).then(Items::default));
        }
        self.events.as_mut().map_or(Ok(()), |events| events.feed(piece))
    }

    /// With its events taken out, the line must be whole JSON.
    fn finish(mut self) -> serde_json::Result<(u64, Vec<E>)> {
        let (events, tail) = self.events.unwrap_or_default().into_parts();
        self.head.extend((!events.is_empty()).then_some(b'[').into_iter().chain(tail));
        Ok((serde_json::from_slice::<Frame>(&self.head)?.index, events))
    }
}

impl<E: DeserializeOwned> Events<E> {
    pub(crate) fn new(reply: reqwest::Response) -> Self {
        Self { reply, line: Line::new(), whole: VecDeque::new() }
    }

    /// The next line's index and events. Dropping the future loses nothing. After an error, events have been missed.
    pub async fn next(&mut self) -> Result<(u64, Vec<E>), Error> {
        let unreadable = |why: String| Error::Unreadable { call: "/v1/event/stream".into(), why };
        loop {
            if let Some(line) = self.whole.pop_front() {
                return line.map_err(|error| unreadable(error.to_string()));
            } else if self.line.length > LINE_LIMIT {
                return Err(unreadable("a line is over 256 MiB".into()));
            }
            match tokio::time::timeout(SILENCE, self.reply.chunk()).await {
                Ok(Ok(Some(chunk))) => chunk.split_inclusive(|byte| *byte == b'\n').for_each(|piece| self.feed(piece)),
                Ok(Ok(None)) => return Err(Error::Unreachable("the event stream ended".into())),
                Ok(Err(error)) => return Err(Error::transport(error)),
                Err(_) => return Err(Error::Unreachable("the event stream has been silent for 40s".into())),
            }
        }
    }

    fn feed(&mut self, piece: &[u8]) {
        if let Err(error) = self.line.feed(piece) {
            self.whole.push_back(Err(error));
        } else if piece.ends_with(b"\n") {
            self.whole.push_back(std::mem::replace(&mut self.line, Line::new()).finish());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Line;

    fn read(text: &str, size: usize) -> Option<(u64, Vec<Value>)> {
        let mut line = Line::new();
        text.as_bytes().chunks(size).try_for_each(|piece| line.feed(piece)).and_then(|()| line.finish()).ok()
    }

    #[test]
    fn a_line_reads_the_same_in_any_pieces_and_only_when_whole() {
        let two = vec![json!({"a": ["]}"]}), json!({})];
        for (text, index, events) in [
            (r#"{"Index":7,"Events":[{"a":["]}"]},{}]}"#, 7, two.clone()),
            (r#"{"Events":[{"a":["]}"]}, {}],"Index":8}"#, 8, two),
            (r#"{"Index":9,"Events":[]}"#, 9, vec![]),
            (r#"{"Index":9,"Events":null}"#, 9, vec![]),
            ("{}", 0, vec![]),
        ] {
            for size in 1..text.len() {
                assert_eq!(read(&format!("{text}\n"), size), Some((index, events.clone())), "{text} by {size}");
                assert_eq!(read(&text[..size], 5), None, "{text} cut at {size}");
            }
        }
    }

    #[test]
    fn no_event_is_passed_over() {
        for text in [r#"{"Events":[null,{}]}"#, r#"{"Other":[],"Events":[{}]}"#, "subscription closed [by server]"] {
            assert_eq!(read(text, 4), None, "{text}");
        }
    }
}
