//! The servers that push publications to WebSocket subscribers, and how to talk to each.

use std::fmt;
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::json;
use tempfile::TempDir;

use super::features::Features;
use super::publisher::{Publisher, pushes};
use super::{Peer, Work, centrifugo};
use crate::gateway::{Binary, DEV_SECRET, Gateway, token};
use crate::generators::{HttpCaller, Receiver, Subscriber, websocket};
use crate::port::Port;
use crate::process::{Process, WAIT_LIMIT};
use crate::sys;

/// The channel that every subscriber has, besides its own.
pub(crate) const SHARED: &str = "all";

/// The start of the gateway's last reply to [`login`].
pub(crate) const SUBSCRIBED: &str = r#"{"id":2,"subscribe""#;

/// The commands with which subscriber `index` signs in to the gateway and joins the shared channel.
pub(crate) fn login(index: usize) -> Result<String> {
    let token = token(DEV_SECRET, &format!("user-{index}"))?;
    let connect = json!({ "id": 1, "connect": { "token": token } });
    let subscribe = json!({ "id": 2, "subscribe": { "channel": SHARED } });
    Ok(format!("{connect}\n{subscribe}"))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PushServerKind {
    Neap,
    Centrifugo,
    Floor,
    Nats,
    Nchan,
}

pub(crate) struct PushServer {
    pub(crate) kind: PushServerKind,
    pub(crate) process: Process,
    pub(crate) listener: SocketAddr,
    /// Where publishers connect.
    publish_address: SocketAddr,
    compresses: bool,
    _home: TempDir,
}

impl PushServerKind {
    pub(crate) const GATEWAYS: [Self; 2] = [Self::Neap, Self::Centrifugo];

    pub(crate) fn start(self, binary: &Binary, features: Features) -> Result<PushServer> {
        let (process, listener, publish_address, _home) = match self {
            Self::Neap => {
                let Gateway { process, listener, api, home } =
                    binary.start_with(&features.gateway_settings(), features.tls)?;
                (process, listener, api.address, home)
            }
            Self::Centrifugo => {
                let (home, port) = (TempDir::new()?, Port::reserve()?);
                let config = features.centrifugo_config(port.address);
                std::fs::write(home.path().join("config.json"), config.to_string())?;
                (centrifugo::start(home.path(), port.address)?, port.address, port.address, home)
            }
            Self::Floor => {
                let floor = Peer::Floor.start(Work::FanOut, &[])?;
                (floor.process, floor.address, floor.address, floor._home)
            }
            Self::Nats => configured("nats-server", nats_settings)?,
            Self::Nchan => configured("nginx", nchan_settings)?,
        };
        let compresses = features.compression;
        Ok(PushServer { kind: self, process, listener, publish_address, compresses, _home })
    }

    /// Whether it speaks the gateway's protocol.
    pub(crate) fn is_gateway(self) -> bool {
        Self::GATEWAYS.contains(&self)
    }

    /// The name of the channel that subscriber `index` has to itself.
    pub(crate) fn personal(self, index: usize) -> String {
        format!("{}user-{index}", if self.is_gateway() { "#" } else { "" })
    }

    /// What a subscriber gets for `payloads`, whose offsets follow `offset`.
    pub(crate) fn delivery(self, channel: &str, offset: usize, payloads: &[String]) -> String {
        let sid = if channel == SHARED { 1 } else { 2 };
        let message = |data: &String| format!("MSG {channel} {sid} {}\r\n{data}\r\n", data.len());
        match self {
            Self::Neap | Self::Centrifugo | Self::Floor => pushes(channel, offset, payloads),
            Self::Nats => payloads.iter().map(message).collect(),
            Self::Nchan => payloads.join("\n"),
        }
    }
}

fn nats_settings(listener: SocketAddr, publish_address: SocketAddr) -> String {
    format!(
        "listen: {publish_address}\nping_interval: 1h\nwebsocket {{\nlisten: {listener}\nno_tls: true\n}}\n"
    )
}

/// nginx runs as one process, so that all its CPU time is measured.
/// History is as long as the gateway's.
fn nchan_settings(listener: SocketAddr, publish_address: SocketAddr) -> String {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|name| format!("{name}_temp_path .;")).concat();
    format!(
        "load_module /usr/lib/nginx/modules/ngx_nchan_module.so;
        daemon off; master_process off; pid nginx.pid; error_log stderr;
        events {{ worker_connections 16000; }}
        http {{
            access_log off; keepalive_requests 1000000000; {temporary}
            nchan_shared_memory_size 256m; nchan_message_buffer_length 1000; nchan_message_timeout 5m;
            server {{
                listen {listener} backlog=4096;
                nchan_subscriber_first_message newest;
                location ~ ^/(.+)$ {{ nchan_subscriber websocket; nchan_channel_id $1; }}
            }}
            server {{
                listen {publish_address};
                location ~ ^/(.+)$ {{ nchan_publisher http; nchan_channel_id $1; }}
            }}
        }}"
    )
}

fn configured(
    program: &str,
    settings: fn(SocketAddr, SocketAddr) -> String,
) -> Result<(Process, SocketAddr, SocketAddr, TempDir)> {
    let (home, listener, publish_address) = (TempDir::new()?, Port::reserve()?, Port::reserve()?);
    let file = home.path().join("settings.conf");
    std::fs::write(&file, settings(listener.address, publish_address.address))?;
    let mut command = Command::new(program);
    command.arg("-c").arg(file).current_dir(&home);
    if program == "nginx" {
        command.args(["-e", "stderr", "-p"]).arg(home.path());
    }
    let mut process = Process::spawn(command)?;
    let deadline = Instant::now() + WAIT_LIMIT;
    while [&listener, &publish_address].iter().any(|port| TcpStream::connect(port.address).is_err())
    {
        if process.wait_until(Instant::now())?.is_some() || Instant::now() > deadline {
            bail!("{program} did not start; it printed:\n{}", process.into_log());
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok((process, listener.address, publish_address.address, home))
}

impl PushServer {
    pub(crate) fn publisher(&self) -> Result<Publisher> {
        Ok(match self.kind {
            PushServerKind::Neap | PushServerKind::Centrifugo => Publisher::Api {
                caller: HttpCaller::open(self.publish_address)?,
                is_parallel: self.kind == PushServerKind::Neap,
            },
            PushServerKind::Nchan => Publisher::Nchan(HttpCaller::open(self.publish_address)?, 0),
            PushServerKind::Floor => {
                let stream = sys::connect(self.publish_address, 0, WAIT_LIMIT)?;
                Publisher::Floor { stream, compresses: self.compresses }
            }
            PushServerKind::Nats => {
                let mut stream = sys::connect(self.publish_address, 0, WAIT_LIMIT)?;
                stream.write_all(b"CONNECT {\"verbose\":false}\r\n")?;
                Publisher::Nats(BufReader::new(stream))
            }
        })
    }

    /// Subscriber `index`, on `channel`. It has its own channel too, except with nchan.
    pub(crate) fn subscribe(&self, index: usize, channel: &str) -> Result<Subscriber<TcpStream>> {
        self.subscribe_over(sys::connect(self.listener, index, WAIT_LIMIT)?, index, channel)
    }

    pub(crate) fn subscribe_over<S: Read + Write>(
        &self,
        stream: S,
        index: usize,
        channel: &str,
    ) -> Result<Subscriber<S>> {
        let path = match self.kind {
            PushServerKind::Neap | PushServerKind::Centrifugo => "/connection/websocket".into(),
            PushServerKind::Nchan => format!("/{channel}"),
            PushServerKind::Floor | PushServerKind::Nats => "/".into(),
        };
        let mut listener = Subscriber(websocket(self.listener, &path, stream)?);
        if self.kind.is_gateway() {
            listener.send(login(index)?)?;
            listener.skip_to(SUBSCRIBED)?;
        } else if self.kind == PushServerKind::Nats {
            let (connect, user) = (r#"CONNECT {"verbose":false}"#, self.kind.personal(index));
            listener.send(format!("{connect}\r\nSUB {SHARED} 1\r\nSUB {user} 2\r\nPING\r\n"))?;
            listener.skip_to("PONG\r\n")?;
        }
        Ok(listener)
    }

    /// `count` subscribers of the shared channel, which will be sent nothing else.
    pub(crate) fn subscribers(
        &self,
        publisher: &mut Publisher,
        count: usize,
    ) -> Result<Vec<Subscriber<TcpStream>>> {
        publisher.expect_subscribers(count)?;
        let subscribers = (0..count).map(|index| self.subscribe(index, SHARED));
        let mut subscribers = subscribers.collect::<Result<Vec<_>>>()?;
        if self.kind == PushServerKind::Nats {
            // It pings each client once, soon after the connect.
            subscribers.iter_mut().try_for_each(|listener| listener.expect("PING\r\n"))?;
        }
        Ok(subscribers)
    }
}

impl fmt::Display for PushServerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Neap => "neap",
            Self::Centrifugo => "Centrifugo",
            Self::Floor => "floor",
            Self::Nats => "nats-server",
            Self::Nchan => "nchan",
        })
    }
}
