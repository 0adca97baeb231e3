//! Nomad's event stream for every namespace, a line at a time. Whenever it may have missed something, it says so.

use std::{collections::VecDeque, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Client, Error, items::Items, table::Table};

const PATH: [&str; 2] = ["event", "stream"];
/// Nomad greets a stream that it accepts with an empty line. From 1.11.2 it answers 200 to one that it denies, too.
const GREETING: Duration = Duration::from_secs(3);
/// Nomad sends an empty line at least every 30 s.
const SILENCE: Duration = Duration::from_secs(40);
/// The server that streams may hear of a namespace a moment after the leader, which lists it.
const REPLICATION: Duration = Duration::from_millis(250);
const LINE_LIMIT: usize = 256 << 20;

pub enum News<E> {
    Line {
        index: u64,
        events: Vec<E>,
    },
    /// From Nomad 1.9.6, a stream covers only the namespaces that there were when it opened. Open it again.
    NamespacesChanged,
}

/// It takes two connections of its own.
pub struct Events<E> {
    client: Client,
    topics: &'static [&'static str],
    namespaces: Table,
    stream: Option<Stream<E>>,
}

struct Stream<E> {
    reply: reqwest::Response,
    heard_at: Instant,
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
            piece = list;
            self.events = (!list.is_empty()).then(Items::default);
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
    pub fn new(client: Client, topics: &'static [&'static str]) -> Self {
        Self { namespaces: Table::watch(client.clone(), "namespaces"), client, topics, stream: None }
    }

    /// Follows the topics from now on. Returns false if the token may not.
    pub async fn open(&mut self) -> Result<bool, Error> {
        let was_open = self.stream.take().is_some();
        if self.namespaces.index.borrow().is_none() {
            // Its first answer would otherwise pass for a change.
            let _ = timeout(GREETING, self.namespaces.index.changed()).await;
        }
        self.namespaces.index.mark_unchanged();
        if was_open {
            sleep(REPLICATION).await;
        }
        let query: Vec<_> = self.topics.iter().map(|topic| ("topic", *topic)).chain([("namespace", "*")]).collect();
        let reply = match self.client.open_stream(&PATH, &query).await {
            Err(Error::Denied { .. }) => return Ok(false),
            other => other?,
        };
        let mut stream = Stream { reply, heard_at: Instant::now(), line: Line::new(), whole: VecDeque::new() };
        if let Ok(Ok(greeting)) = timeout(GREETING, stream.next()).await {
            stream.whole.push_front(Ok(greeting));
            self.stream = Some(stream);
        }
        Ok(self.stream.is_some())
    }

    /// Never returns while no stream is open. Dropping the future loses nothing. After an error, events have been missed.
    pub async fn next(&mut self) -> Result<News<E>, Error> {
        let Some(stream) = &mut self.stream else { return std::future::pending().await };
        tokio::select! {
            biased;
            _ = self.namespaces.index.changed() => Ok(News::NamespacesChanged),
            line = stream.next() => line.map(|(index, events)| News::Line { index, events }),
        }
    }
}

impl<E: DeserializeOwned> Stream<E> {
    async fn next(&mut self) -> Result<(u64, Vec<E>), Error> {
        let unreadable = |why: String| Error::Unreadable { call: "/v1/event/stream".into(), why };
        loop {
            if let Some(line) = self.whole.pop_front() {
                return line.map_err(|error| unreadable(error.to_string()));
            } else if self.line.length > LINE_LIMIT {
                return Err(unreadable("a line is over 256 MiB".into()));
            }
            match timeout_at(self.heard_at + SILENCE, self.reply.chunk()).await {
                Ok(Ok(Some(chunk))) => {
                    self.heard_at = Instant::now();
                    chunk.split_inclusive(|byte| *byte == b'\n').for_each(|piece| self.feed(piece));
                }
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
    fn every_cut_of_a_real_line_reads_the_same() {
        let text = include_str!("../replies/event.json").as_bytes();
        for cut in 0..text.len() {
            let (first, second) = text.split_at(cut);
            let mut line = Line::<serde::de::IgnoredAny>::new();
            line.feed(first).unwrap();
            line.feed(second).unwrap();
            assert_eq!(line.finish().unwrap().1.len(), 2, "cut at {cut}");
        }
    }

    #[test]
    fn no_event_is_passed_over() {
        for text in [r#"{"Events":[null,{}]}"#, r#"{"Other":[],"Events":[{}]}"#, "subscription closed [by server]"] {
            assert_eq!(read(text, 4), None, "{text}");
        }
    }
}
