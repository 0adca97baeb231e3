//! StatsD, DogStatsD and statsite. A server that is away loses metrics, and delays nothing.

use std::time::Duration;

use tokio::{
    io::AsyncWriteExt,
    net::{TcpStream, UdpSocket, UnixDatagram, lookup_host},
    sync::mpsc,
};

use crate::config;

const QUEUE: usize = 8192;
/// Fits one Ethernet frame.
const PACKET: usize = 1400;

pub struct Sink {
    lines: mpsc::Sender<String>,
    /// Some for DogStatsD.
    tags: Option<Vec<String>>,
}

enum Link {
    Udp(UdpSocket),
    Unix(UnixDatagram),
    Tcp(TcpStream),
}

impl Sink {
    pub fn all(settings: &config::Telemetry) -> Vec<Self> {
        let sink = |address: &Option<String>, streamed, tags| {
            let (lines, queue) = mpsc::channel(QUEUE);
            tokio::spawn(deliver(address.clone()?, streamed, queue));
            Some(Self { lines, tags })
        };
        let sinks = [
            sink(&settings.statsd_address, false, None),
            sink(&settings.statsite_address, true, None),
            sink(&settings.dogstatsd_address, false, Some(settings.dogstatsd_tags.clone())),
        ];
        sinks.into_iter().flatten().collect()
    }

    pub fn has_tags(&self) -> bool {
        self.tags.is_some()
    }

    pub fn send(&self, name: &str, labels: &[(&str, &str)], value: f64, unit: &str) {
        let _ = self.lines.try_send(line(name, labels, value, unit, self.tags.as_deref()));
    }
}

fn line(name: &str, labels: &[(&str, &str)], value: f64, unit: &str, tags: Option<&[String]>) -> String {
    let clean = |text: &str| text.replace(|c: char| c.is_whitespace() || c.is_control() || ":|,#@".contains(c), "_");
    let Some(tags) = tags else {
        return format!(
            "{}{}:{value}|{unit}\n",
            clean(name),
            labels.iter().map(|(_, value)| format!(".{}", clean(value))).collect::<String>()
        );
    };
    let tags: Vec<String> =
        tags.iter().cloned().chain(labels.iter().map(|(key, value)| format!("{key}:{}", clean(value)))).collect();
    format!("{}:{value}|{unit}{}{}\n", clean(name), if tags.is_empty() { "" } else { "|#" }, tags.join(","))
}

async fn connect(address: &str, streamed: bool) -> std::io::Result<Link> {
    if let Some(path) = address.strip_prefix("unix://") {
        let socket = UnixDatagram::unbound()?;
        return socket.connect(path).map(|()| Link::Unix(socket));
    } else if streamed {
        return TcpStream::connect(address).await.map(Link::Tcp);
    }
    let peer = lookup_host(address).await?.min_by_key(|peer| peer.is_ipv6()).ok_or(std::io::ErrorKind::NotFound)?;
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
    socket.connect(peer).await.map(|()| Link::Udp(socket))
}

async fn deliver(address: String, streamed: bool, mut queue: mpsc::Receiver<String>) {
    let mut warned = false;
    loop {
        let sending = async {
            let mut link = connect(&address, streamed).await?;
            let mut held = None;
            while let Some(mut packet) = if held.is_some() { held.take() } else { queue.recv().await } {
                while held.is_none()
                    && let Ok(line) = queue.try_recv()
                {
                    if packet.len() + line.len() > PACKET { held = Some(line) } else { packet.push_str(&line) }
                }
                match &mut link {
                    Link::Udp(socket) => drop(socket.send(packet.as_bytes()).await?),
                    Link::Unix(socket) => drop(socket.send(packet.as_bytes()).await?),
                    Link::Tcp(stream) => stream.write_all(packet.as_bytes()).await?,
                }
            }
            Ok::<(), std::io::Error>(())
        };
        let Err(error) = sending.await else { return };
        if !std::mem::replace(&mut warned, true) {
            tracing::warn!("cannot send metrics to {address}: {error}; trying again quietly");
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
        while queue.try_recv().is_ok() {}
    }
}

#[test]
fn a_label_cannot_forge_a_line() {
    let labels = [("policy", "a:1|c\nb")];
    assert_eq!(line("n", &labels, 1.0, "c", None), "n.a_1_c_b:1|c\n");
    assert_eq!(line("n", &labels, 1.5, "ms", Some(&["env:prod".into()])), "n:1.5|ms|#env:prod,policy:a_1_c_b\n");
}
