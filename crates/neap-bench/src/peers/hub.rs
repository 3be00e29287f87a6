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
use crate::gateway::{Binary, DEV_SECRET, token};
use crate::loads::{HttpCaller, Listener, websocket};
use crate::port::Port;
use crate::process::{PATIENCE, Process};
use crate::sys;

/// The channel that every subscriber has, besides its own.
pub(crate) const SHARED: &str = "all";

/// The defaults of a gateway that is not `--dev`, but that no ping falls into a measurement.
const SETTINGS: &str = "threads = 1
clients.ping_interval = '1h'
channels.default = { presence = false, join_leave = false }";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HubKind {
    Neap,
    Floor,
    Nats,
    Nchan,
}

pub(crate) struct Hub {
    pub(crate) kind: HubKind,
    pub(crate) process: Process,
    pub(crate) listener: SocketAddr,
    /// Where publishers connect.
    inlet: SocketAddr,
    _home: TempDir,
}

/// A connection on which publications are sent.
pub(crate) enum Publisher {
    Neap(HttpCaller),
    Floor(TcpStream),
    Nats(BufReader<TcpStream>),
    Nchan(HttpCaller, usize),
}

impl HubKind {
    /// `tls` is the gateway's setting of that name, or empty.
    pub(crate) fn start(self, binary: &Binary, tls: &str) -> Result<Hub> {
        let (process, listener, inlet, _home) = match self {
            Self::Neap => {
                let gateway = binary.start_with(SETTINGS, tls)?;
                (gateway.process, gateway.listener, gateway.api.address, gateway.home)
            }
            Self::Floor => {
                let floor = Peer::Floor.start(Work::FanOut, &[])?;
                (floor.process, floor.address, floor.address, floor._home)
            }
            Self::Nats => configured("nats-server", nats_settings)?,
            Self::Nchan => configured("nginx", nchan_settings)?,
        };
        Ok(Hub { kind: self, process, listener, inlet, _home })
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

fn nats_settings(listener: SocketAddr, inlet: SocketAddr) -> String {
    format!(
        "listen: {inlet}\nping_interval: 1h\nwebsocket {{\nlisten: {listener}\nno_tls: true\n}}\n"
    )
}

/// One process, so that its CPU time is all of it. History is as long as the gateway's.
fn nchan_settings(listener: SocketAddr, inlet: SocketAddr) -> String {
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
                listen {inlet};
                location ~ ^/(.+)$ {{ nchan_publisher http; nchan_channel_id $1; }}
            }}
        }}"
    )
}

fn configured(
    program: &str,
    settings: fn(SocketAddr, SocketAddr) -> String,
) -> Result<(Process, SocketAddr, SocketAddr, TempDir)> {
    let (home, listener, inlet) = (TempDir::new()?, Port::reserve()?, Port::reserve()?);
    let file = home.path().join("settings.conf");
    std::fs::write(&file, settings(listener.address, inlet.address))?;
    let mut command = Command::new(program);
    command.arg("-c").arg(file).current_dir(&home);
    if program == "nginx" {
        command.args(["-e", "stderr", "-p"]).arg(home.path());
    }
    let mut process = Process::spawn(command)?;
    let deadline = Instant::now() + PATIENCE;
    while [&listener, &inlet].iter().any(|port| TcpStream::connect(port.address).is_err()) {
        if process.wait_until(Instant::now())?.is_some() || Instant::now() > deadline {
            bail!("{program} did not start; it printed:\n{}", process.into_log());
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok((process, listener.address, inlet.address, home))
}

impl Hub {
    pub(crate) fn publisher(&self) -> Result<Publisher> {
        Ok(match self.kind {
            HubKind::Neap => Publisher::Neap(HttpCaller::open(self.inlet)?),
            HubKind::Nchan => Publisher::Nchan(HttpCaller::open(self.inlet)?, 0),
            HubKind::Floor => Publisher::Floor(sys::connect(self.inlet, 0, PATIENCE)?),
            HubKind::Nats => {
                let mut stream = sys::connect(self.inlet, 0, PATIENCE)?;
                stream.write_all(b"CONNECT {\"verbose\":false}\r\n")?;
                Publisher::Nats(BufReader::new(stream))
            }
        })
    }

    /// Subscriber `index`, on `channel`. It has its own channel too, except with nchan.
    pub(crate) fn subscribe(&self, index: usize, channel: &str) -> Result<Listener<TcpStream>> {
        self.subscribe_over(sys::connect(self.listener, index, PATIENCE)?, index, channel)
    }

    pub(crate) fn subscribe_over<S: Read + Write>(
        &self,
        stream: S,
        index: usize,
        channel: &str,
    ) -> Result<Listener<S>> {
        let path = match self.kind {
            HubKind::Neap => "/connection/websocket".into(),
            HubKind::Nchan => format!("/{channel}"),
            HubKind::Floor | HubKind::Nats => "/".into(),
        };
        let mut listener = Listener(websocket(self.listener, &path, stream)?);
        let user = format!("user-{index}");
        if self.kind == HubKind::Neap {
            let connect = json!({ "id": 1, "connect": { "token": token(DEV_SECRET, &user)? } });
            let subscribe = json!({ "id": 2, "subscribe": { "channel": SHARED } });
            listener.send(format!("{connect}\n{subscribe}"))?;
            listener.skip_to(r#"{"id":2,"subscribe""#)?;
        } else if self.kind == HubKind::Nats {
            let connect = r#"CONNECT {"verbose":false}"#;
            listener.send(format!("{connect}\r\nSUB {SHARED} 1\r\nSUB {user} 2\r\nPING\r\n"))?;
            listener.skip_to("PONG\r\n")?;
        }
        Ok(listener)
    }

    /// `count` subscribers of the shared channel, which will be sent nothing else.
    pub(crate) fn audience(
        &self,
        publisher: &mut Publisher,
        count: usize,
    ) -> Result<Vec<Listener<TcpStream>>> {
        if let Publisher::Floor(stream) = publisher {
            stream.write_all(&vec![0; 4 * count])?;
        }
        let audience = (0..count).map(|index| self.subscribe(index, SHARED));
        let mut audience = audience.collect::<Result<Vec<_>>>()?;
        if self.kind == HubKind::Nats {
            // It pings each client once, soon after the connect.
            audience.iter_mut().try_for_each(|listener| listener.expect("PING\r\n"))?;
        }
        Ok(audience)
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
                let text = HubKind::Floor.delivery(channel, offset, payloads);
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

impl fmt::Display for HubKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Neap => "neap",
            Self::Floor => "floor",
            Self::Nats => "nats-server",
            Self::Nchan => "nchan",
        })
    }
}
