//! The servers that push publications to WebSocket subscribers, and how to talk to each.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tempfile::TempDir;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use super::{Peer, Work};
use crate::gateway::{Binary, DEV_SECRET, Gateway, token};
use crate::generators::{HttpCaller, Receiver, Subscriber, websocket};
use crate::port::Port;
use crate::process::{Process, WAIT_LIMIT};
use crate::sys;

/// The channel that every subscriber has, besides its own.
pub(crate) const SHARED: &str = "all";

/// Undoes the channel settings of `--dev`, and keeps pings out of the measurements.
const SETTINGS: &str = "threads = 1
clients.ping_interval = '1h'
channels.default = { presence = false, join_leave = false }";

/// The start of the gateway's last reply to [`login`].
pub(super) const SUBSCRIBED: &str = r#"{"id":2,"subscribe""#;

/// The commands with which subscriber `index` signs in to the gateway and joins the shared channel.
pub(super) fn login(index: usize) -> Result<String> {
    let token = token(DEV_SECRET, &format!("user-{index}"))?;
    let connect = json!({ "id": 1, "connect": { "token": token } });
    let subscribe = json!({ "id": 2, "subscribe": { "channel": SHARED } });
    Ok(format!("{connect}\n{subscribe}"))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PushServerKind {
    Neap,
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
    _home: TempDir,
}

/// A connection on which publications are sent.
pub(crate) enum Publisher {
    Neap(HttpCaller),
    Floor(TcpStream),
    Nats(BufReader<TcpStream>),
    Nchan(HttpCaller, usize),
}

impl PushServerKind {
    /// `tls` is the gateway's setting of that name, or empty.
    pub(crate) fn start(self, binary: &Binary, tls: &str) -> Result<PushServer> {
        let (process, listener, publish_address, _home) = match self {
            Self::Neap => return PushServer::gateway(binary, "", tls),
            Self::Floor => {
                let floor = Peer::Floor.start(Work::FanOut, &[])?;
                (floor.process, floor.address, floor.address, floor._home)
            }
            Self::Nats => configured("nats-server", nats_settings)?,
            Self::Nchan => configured("nginx", nchan_settings)?,
        };
        Ok(PushServer { kind: self, process, listener, publish_address, _home })
    }

    /// The name of the channel that subscriber `index` has to itself.
    pub(crate) fn personal(self, index: usize) -> String {
        format!("{}user-{index}", if self == Self::Neap { "#" } else { "" })
    }

    /// What a subscriber gets for `payloads`, whose offsets follow `offset`.
    pub(crate) fn delivery(self, channel: &str, offset: usize, payloads: &[String]) -> String {
        let sid = if channel == SHARED { 1 } else { 2 };
        let each = payloads.iter().zip(offset + 1..).map(|(data, offset)| match self {
            Self::Neap | Self::Floor => format!(
                r#"{{"push":{{"channel":"{channel}","pub":{{"data":{data},"offset":{offset}}}}}}}"#
            ),
            Self::Nats => format!("MSG {channel} {sid} {}\r\n{data}\r\n", data.len()),
            Self::Nchan => data.clone(),
        });
        each.collect::<Vec<_>>().join(if self == Self::Nats { "" } else { "\n" })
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
    /// The gateway with further `settings`, and further keys for its `listener`.
    pub(super) fn gateway(binary: &Binary, settings: &str, listener: &str) -> Result<Self> {
        let Gateway { process, listener, api, home } =
            binary.start_with(&format!("{SETTINGS}\n{settings}"), listener)?;
        let kind = PushServerKind::Neap;
        Ok(Self { kind, process, listener, publish_address: api.address, _home: home })
    }

    pub(crate) fn publisher(&self) -> Result<Publisher> {
        Ok(match self.kind {
            PushServerKind::Neap => Publisher::Neap(HttpCaller::open(self.publish_address)?),
            PushServerKind::Nchan => Publisher::Nchan(HttpCaller::open(self.publish_address)?, 0),
            PushServerKind::Floor => {
                Publisher::Floor(sys::connect(self.publish_address, 0, WAIT_LIMIT)?)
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
            PushServerKind::Neap => "/connection/websocket".into(),
            PushServerKind::Nchan => format!("/{channel}"),
            PushServerKind::Floor | PushServerKind::Nats => "/".into(),
        };
        let mut listener = Subscriber(websocket(self.listener, &path, stream)?);
        if self.kind == PushServerKind::Neap {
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
        if let Publisher::Floor(stream) = publisher {
            stream.write_all(&vec![0; 4 * count])?;
        }
        let subscribers = (0..count).map(|index| self.subscribe(index, SHARED));
        let mut subscribers = subscribers.collect::<Result<Vec<_>>>()?;
        if self.kind == PushServerKind::Nats {
            // It pings each client once, soon after the connect.
            subscribers.iter_mut().try_for_each(|listener| listener.expect("PING\r\n"))?;
        }
        Ok(subscribers)
    }
}

impl Publisher {
    /// Sends `payloads` together, in the way that the server takes best.
    pub(crate) fn send(&mut self, channel: &str, offset: usize, payloads: &[String]) -> Result<()> {
        let request = |data: &String| format!(r#"{{"channel":"{channel}","data":{data}}}"#);
        match (self, payloads) {
            (Self::Neap(api), [data]) => api.post("/api/publish", &[request(data)]),
            (Self::Neap(api), _) => {
                let commands =
                    payloads.iter().map(|data| format!(r#"{{"publish":{}}}"#, request(data)));
                let commands = commands.collect::<Vec<_>>().join(",");
                api.post("/api/batch", &[format!(r#"{{"parallel":true,"commands":[{commands}]}}"#)])
            }
            (Self::Nchan(api, unconfirmed), _) => {
                *unconfirmed = payloads.len();
                api.post(&format!("/{channel}"), payloads)
            }
            (Self::Nats(stream), _) => {
                let command = |data: &String| format!("PUB {channel} {}\r\n{data}\r\n", data.len());
                let commands = payloads.iter().map(command).collect::<String>() + "PING\r\n";
                Ok(stream.get_mut().write_all(commands.as_bytes())?)
            }
            (Self::Floor(stream), _) => {
                let text = PushServerKind::Floor.delivery(channel, offset, payloads);
                let frame = Frame::message(text, OpCode::Data(Data::Text), true);
                let mut bytes = (frame.len() as u32).to_be_bytes().to_vec();
                frame.format(&mut bytes)?;
                Ok(stream.write_all(&bytes)?)
            }
        }
    }

    /// Waits until the server has acknowledged the last `send`.
    pub(crate) fn confirm(&mut self) -> Result<()> {
        match self {
            Self::Neap(api) => api.confirm(),
            Self::Nchan(api, unconfirmed) => (0..*unconfirmed).try_for_each(|_| api.confirm()),
            Self::Floor(_) => Ok(()),
            Self::Nats(stream) => {
                let mut lines = stream.lines().map_while(Result::ok);
                ensure!(lines.any(|line| line == "PONG"), "nats-server did not answer");
                Ok(())
            }
        }
    }
}

impl fmt::Display for PushServerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Neap => "neap",
            Self::Floor => "floor",
            Self::Nats => "nats-server",
            Self::Nchan => "nchan",
        })
    }
}
