//! Merges a plugin's output into the agent's log, within limits that a flood cannot pass.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::Value;
use tidewright_sdk::Secrets;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    time::{Instant, sleep, timeout_at},
};
use tracing::Level;

use crate::shared::Locked;

/// A longer line is logged in pieces.
const LINE_LIMIT: u64 = 64 << 10;
const LINES_A_SECOND: usize = 1000;
const BYTES_A_SECOND: usize = 1 << 20;

/// None at the end of the stream.
pub async fn read_line(from: &mut (impl AsyncBufRead + Unpin)) -> Option<String> {
    let mut line = Vec::new();
    let read = from.take(LINE_LIMIT).read_until(b'\n', &mut line).await.ok()?;
    (read > 0).then(|| String::from_utf8_lossy(&line).trim_end().into())
}

/// Reads to the end, slowly enough to leave the agent its time.
pub async fn discard(from: &mut (impl AsyncRead + Unpin)) {
    let mut buffer = Vec::new();
    while from.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) {
        buffer.clear();
        buffer.reserve(LINE_LIMIT as usize);
        sleep(Duration::from_millis(2)).await;
    }
}

/// Logs every line, and keeps the last for the message about a failed start.
pub async fn forward(
    stderr: impl AsyncRead + Unpin,
    module: String,
    secrets: Arc<Mutex<Secrets>>,
    last: Arc<Mutex<String>>,
) {
    let mut stderr = BufReader::with_capacity(2048, stderr);
    let mut crashing = false;
    let mut warned = None::<Instant>;
    let mut second_ends = Instant::now();
    let mut lines = 0;
    let mut bytes = 0;
    while let Some(line) = read_line(&mut stderr).await {
        if Instant::now() >= second_ends {
            second_ends = Instant::now() + Duration::from_secs(1);
            lines = 0;
            bytes = 0;
        }
        lines += 1;
        bytes += line.len();
        crashing |= ["panic: ", "fatal error: ", "Traceback (most recent call last)"]
            .iter()
            .any(|start| line.starts_with(start))
            || line.contains(" panicked at ");
        let (level, message) = interpret(&line, crashing);
        let message = secrets.locked().hide(&message);
        log(level, &module, &message);
        if !message.is_empty() {
            *last.locked() = message.chars().take(300).collect();
        }
        if lines >= LINES_A_SECOND || bytes >= BYTES_A_SECOND {
            if warned.is_none_or(|warned| warned.elapsed() > Duration::from_secs(60)) {
                log(Level::WARN, &module, "dropping output beyond 1000 lines or 1 MiB a second");
                warned = Some(Instant::now());
            }
            let _ = timeout_at(second_ends, discard(&mut stderr)).await;
        }
    }
}

fn log(level: Level, module: &str, message: &str) {
    match level {
        Level::ERROR => tracing::error!(module = %module, "{message}"),
        Level::WARN => tracing::warn!(module = %module, "{message}"),
        Level::INFO => tracing::info!(module = %module, "{message}"),
        Level::DEBUG => tracing::debug!(module = %module, "{message}"),
        _ => tracing::trace!(module = %module, "{message}"),
    }
}

/// A line of hclog's JSON, or of plain text with or without a `[LEVEL]`.
fn interpret(line: &str, crashing: bool) -> (Level, String) {
    if let Ok(Value::Object(fields)) = serde_json::from_str(line)
        && let Some(level) = fields.get("@level").and_then(|level| level.as_str()?.parse().ok())
    {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let pairs =
            fields.iter().filter(|(key, _)| !key.starts_with('@')).map(|(key, value)| format!("{key}={}", text(value)));
        return (level, fields.get("@message").map(text).into_iter().chain(pairs).collect::<Vec<_>>().join(" "));
    }
    let tagged = line
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
        .filter(|(word, _)| word.starts_with(char::is_alphabetic));
    let tagged = tagged.and_then(|(word, rest)| Some((word.parse().ok()?, rest.trim_start().into())));
    tagged.unwrap_or_else(|| (if crashing { Level::ERROR } else { Level::DEBUG }, line.into()))
}

#[test]
fn lines_keep_their_level_and_fields() {
    let cases = [
        (r#"{"@level":"WARN","@message":"slow","@timestamp":7,"ms":12}"#, Level::WARN, "slow ms=12"),
        (r#"{"@level":3,"@message":[]}"#, Level::DEBUG, r#"{"@level":3,"@message":[]}"#),
        ("[ERROR] broke", Level::ERROR, "broke"),
        ("[1] plain", Level::DEBUG, "[1] plain"),
    ];
    for (line, level, message) in cases {
        assert_eq!(interpret(line, false), (level, message.into()));
    }
    assert_eq!(interpret("goroutine 1", true).0, Level::ERROR);
}
