//! Nomad's event stream, a line at a time.

use std::time::Duration;

use serde::{Deserialize, de::DeserializeOwned};

use crate::Error;

/// Nomad sends an empty line at least every 30 s.
const SILENCE: Duration = Duration::from_secs(40);
/// A line holds every allocation of one plan, at about 4 kB each.
const LINE_LIMIT: usize = 256 << 20;

pub struct Events {
    reply: reqwest::Response,
    buffer: Vec<u8>,
    /// This much of the buffer has no line end.
    searched: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Line<E> {
    #[serde(default)]
    index: u64,
    events: Option<Vec<E>>,
}

impl Events {
    pub(crate) fn new(reply: reqwest::Response) -> Self {
        Self { reply, buffer: Vec::new(), searched: 0 }
    }

    /// The next line's index and events. Dropping the future loses nothing. After an error, events have been missed.
    pub async fn next<E: DeserializeOwned>(&mut self) -> Result<(u64, Vec<E>), Error> {
        let unreadable = |why: String| Error::Unreadable { call: "/v1/event/stream".into(), why };
        loop {
            if let Some(end) = self.buffer[self.searched..].iter().position(|byte| *byte == b'\n') {
                let rest = self.buffer.split_off(std::mem::take(&mut self.searched) + end + 1);
                let line = std::mem::replace(&mut self.buffer, rest);
                let line: Line<E> = serde_json::from_slice(&line).map_err(|error| unreadable(error.to_string()))?;
                return Ok((line.index, line.events.unwrap_or_default()));
            }
            self.searched = self.buffer.len();
            if self.searched > LINE_LIMIT {
                return Err(unreadable("a line is over 256 MiB".into()));
            }
            match tokio::time::timeout(SILENCE, self.reply.chunk()).await {
                Ok(Ok(Some(chunk))) => self.buffer.extend_from_slice(&chunk),
                Ok(Ok(None)) => return Err(Error::Unreachable("the event stream ended".into())),
                Ok(Err(error)) => return Err(Error::transport(error)),
                Err(_) => return Err(Error::Unreachable("the event stream has been silent for 40s".into())),
            }
        }
    }
}
