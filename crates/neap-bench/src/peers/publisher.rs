//! How each push server takes publications.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::generators::{HttpCaller, deflated_frame};

/// A connection on which publications are sent.
pub(crate) enum Publisher {
    /// Only neap's batches are parallel, since Centrifugo would lose their order.
    Api {
        caller: HttpCaller,
        is_parallel: bool,
    },
    Floor {
        stream: TcpStream,
        compresses: bool,
    },
    Nats(BufReader<TcpStream>),
    Nchan(HttpCaller, usize),
}

impl Publisher {
    /// The floor accepts subscribers only when it is told to.
    pub(crate) fn expect_subscribers(&mut self, count: usize) -> Result<()> {
        if let Self::Floor { stream, .. } = self {
            stream.write_all(&vec![0; 4 * count])?;
        }
        Ok(())
    }

    /// Sends `payloads` together, in the way that the server takes best.
    pub(crate) fn send(&mut self, channel: &str, offset: usize, payloads: &[String]) -> Result<()> {
        let request = |data: &String| format!(r#"{{"channel":"{channel}","data":{data}}}"#);
        match (self, payloads) {
            (Self::Api { caller, .. }, [data]) => caller.post("/api/publish", &[request(data)]),
            (Self::Api { caller, is_parallel }, _) => {
                let commands =
                    payloads.iter().map(|data| format!(r#"{{"publish":{}}}"#, request(data)));
                let commands = commands.collect::<Vec<_>>().join(",");
                let batch = format!(r#"{{"parallel":{is_parallel},"commands":[{commands}]}}"#);
                caller.post("/api/batch", &[batch])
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
            (Self::Floor { stream, compresses }, _) => {
                let text = pushes(channel, offset, payloads);
                let frame = match compresses {
                    true => deflated_frame(&text)?,
                    false => Frame::message(text, OpCode::Data(Data::Text), true),
                };
                let mut bytes = (frame.len() as u32).to_be_bytes().to_vec();
                frame.format(&mut bytes)?;
                Ok(stream.write_all(&bytes)?)
            }
        }
    }

    /// Waits until the server has acknowledged the last `send`.
    pub(crate) fn confirm(&mut self) -> Result<()> {
        match self {
            Self::Api { caller, .. } => caller.confirm(),
            Self::Nchan(api, unconfirmed) => (0..*unconfirmed).try_for_each(|_| api.confirm()),
            Self::Floor { .. } => Ok(()),
            Self::Nats(stream) => {
                let mut lines = stream.lines().map_while(Result::ok);
                ensure!(lines.any(|line| line == "PONG"), "nats-server did not answer");
                Ok(())
            }
        }
    }
}

/// The message in which a gateway delivers `payloads`, whose offsets follow `offset`.
pub(super) fn pushes(channel: &str, offset: usize, payloads: &[String]) -> String {
    let push = |(data, offset)| {
        format!(r#"{{"push":{{"channel":"{channel}","pub":{{"data":{data},"offset":{offset}}}}}}}"#)
    };
    payloads.iter().zip(offset + 1..).map(push).collect::<Vec<_>>().join("\n")
}
