//! Accepts connections, within limits that no client can pass: on their number, their time, and the replies that wait.

use std::{collections::VecDeque, pin::Pin, sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    body::{Body, Bytes, to_bytes},
    extract::{ConnectInfo, Request, State},
    http::StatusCode,
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tidewright_http::Acceptor;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::api::Refusal;

/// One more ends the oldest, so that a health check always gets in.
const MOST_CONNECTIONS: usize = 64;
/// For a request's head, for its body, and for the next request.
const PATIENCE: Duration = Duration::from_secs(10);
/// After one of these a connection takes no more requests, and after two it is dropped.
const LIFETIME: Duration = Duration::from_secs(60);
const HEAD_LIMIT: usize = 64 << 10;
const BODY_LIMIT: usize = 16 << 10;
/// Of the replies that have yet to be read, apart from small ones.
const UNREAD_LIMIT: usize = 12 << 20;
const SMALL_REPLY: usize = 64 << 10;

/// How a TLS connection begins.
const HANDSHAKE: u8 = 0x16;

/// `certificate` is asked for each connection, so that a reload applies to the next one.
pub async fn serve(listener: TcpListener, routes: Router, certificate: impl Fn() -> Option<Acceptor>) {
    let routes = routes.layer(from_fn_with_state(Arc::new(Semaphore::new(UNREAD_LIMIT)), within_limits));
    let mut connections: VecDeque<AbortOnDropHandle<()>> = VecDeque::new();
    loop {
        let accepted = listener.accept().await;
        connections.retain(|connection| !connection.is_finished());
        match accepted {
            Ok((stream, peer)) => {
                let routes = routes.clone().layer(Extension(ConnectInfo(peer)));
                connections.push_back(AbortOnDropHandle::new(tokio::spawn(greet(stream, routes, certificate()))));
                connections.drain(..connections.len().saturating_sub(MOST_CONNECTIONS));
                // It gets to read its request, and an ended one to close, before the next comes in.
                tokio::task::yield_now().await;
            }
            // Such as for want of file descriptors.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn greet(stream: TcpStream, routes: Router, certificate: Option<Acceptor>) {
    let Some(certificate) = certificate else { return converse(Box::pin(stream), routes).await };
    let mut first = [0];
    if !matches!(timeout(PATIENCE, stream.peek(&mut first)).await, Ok(Ok(1))) {
        return;
    } else if first != [HANDSHAKE] {
        let refuse = async || Refusal::new(StatusCode::BAD_REQUEST, "this agent serves TLS; use an https:// address");
        return converse(Box::pin(stream), Router::new().fallback(refuse)).await;
    }
    if let Ok(Ok(stream)) = timeout(PATIENCE, certificate.accept(stream)).await {
        converse(Box::pin(stream), routes).await;
    }
}

trait Stream: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Stream for T {}

async fn converse(stream: Pin<Box<dyn Stream>>, routes: Router) {
    let service = TowerToHyperService::new(routes);
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(HEAD_LIMIT);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LIFETIME, connection).await;
    }
}

/// A reply that counts against [`UNREAD_LIMIT`] until it has been sent.
struct Unread {
    bytes: Bytes,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

async fn within_limits(State(unread): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let body = match timeout(PATIENCE, to_bytes(body, BODY_LIMIT)).await {
        Ok(Ok(body)) => body,
        Ok(Err(_)) => return (StatusCode::BAD_REQUEST, "the body is over 16 KiB, or broke off").into_response(),
        Err(_) => return StatusCode::REQUEST_TIMEOUT.into_response(),
    };
    let (head, body) = next.run(Request::from_parts(head, body.into())).await.into_parts();
    let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let share = if bytes.len() <= SMALL_REPLY { 0 } else { bytes.len().min(UNREAD_LIMIT) };
    match unread.try_acquire_many_owned(share as u32) {
        Ok(_share) => Response::from_parts(head, Body::from(Bytes::from_owner(Unread { bytes, _share }))),
        Err(_) => {
            (StatusCode::SERVICE_UNAVAILABLE, "other clients have yet to read their replies; try again").into_response()
        }
    }
}
