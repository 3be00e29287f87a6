//! CPU time per command of a client, beside Centrifugo.

use std::net::TcpStream;

use anyhow::{Result, ensure};

use super::compare::{Bench, Named, cpu_each};
use super::push::payload;
use super::report::SERVER_CPU;
use crate::gateway::Binary;
use crate::generators::{Receiver, Subscriber};
use crate::peers::{Features, PushServer, PushServerKind};

/// How many commands are under way together, each from another client.
const TOGETHER: usize = 50;
const CLIENTS: usize = 2_000;
const RECOVERED: usize = 100;

type Client = (String, Subscriber<TcpStream>);

struct Subject {
    server: PushServer,
    /// Each with a channel that it has to itself.
    clients: Vec<Client>,
    turns: usize,
}

pub(super) fn run(bench: &Bench, binary: &Binary) -> Result<()> {
    let mut subjects = Vec::new();
    for kind in PushServerKind::GATEWAYS {
        let server = bench.launch(|| kind.start(binary, Features::default()))?;
        let client = |index| Ok((format!("own-{index}"), server.subscribe(index, "")?));
        let mut clients = (0..bench.size(CLIENTS)).map(client).collect::<Result<Vec<_>>>()?;
        for (channel, client) in &mut clients {
            client.send(format!(r#"{{"id":3,"subscribe":{{"channel":"{channel}"}}}}"#))?;
            client.skip_to(r#"{"id":3,"subscribe""#)?;
        }
        subjects.push(Named(kind.to_string(), Subject { server, clients, turns: 0 }));
    }

    let samples = bench.alternate(&mut subjects, 8, |Named(_, it)| it.publish())?;
    bench.print("A client's publish, with delivery", &subjects, [SERVER_CPU], &samples);

    let history: Vec<_> = (0..RECOVERED).map(payload).collect();
    for Named(_, Subject { server, .. }) in &subjects {
        let mut publisher = server.publisher()?;
        publisher.send("missed", 0, &history)?;
        publisher.confirm()?;
    }
    let samples = bench.alternate(&mut subjects, 4, |Named(_, it)| it.recover(&history))?;
    bench.print("A recovery of 100 publications", &subjects, [SERVER_CPU], &samples);
    Ok(())
}

impl Subject {
    /// Each client publishes to its channel, and reads the answer and the publication.
    fn publish(&mut self) -> Result<[f64; 1]> {
        self.turns += 1;
        let data = payload(self.turns);
        let command = |channel: &str| {
            format!(r#"{{"id":4,"publish":{{"channel":"{channel}","data":{data}}}}}"#)
        };
        self.measure(command, &[r#"{"id":4,"publish":{}}"#, &format!(r#""data":{data}"#)])
    }

    /// Each client subscribes as one that has missed all of `history`, and unsubscribes again.
    fn recover(&mut self, history: &[String]) -> Result<[f64; 1]> {
        let publication = |(data, offset)| format!(r#"{{"data":{data},"offset":{offset}"#);
        let mut publications = history.iter().zip(1..).map(publication);
        // Centrifugo adds the epoch to the first publication.
        let first = publications.next().expect("there is a history");
        let rest = publications.collect::<Vec<_>>().join("},");
        let commands = |_: &str| {
            let subscribe = r#"{"id":5,"subscribe":{"channel":"missed","recover":true}}"#;
            [subscribe, r#"{"id":6,"unsubscribe":{"channel":"missed"}}"#].join("\n")
        };
        self.measure(
            commands,
            &[&first, &rest, r#""recovered":true"#, r#"{"id":6,"unsubscribe":{}}"#],
        )
    }

    /// Each client sends a message, and reads until all of `wanted` has come, in any order.
    fn measure(&mut self, message: impl Fn(&str) -> String, wanted: &[&str]) -> Result<[f64; 1]> {
        let cpu = cpu_each(&self.server.process, || {
            for group in self.clients.chunks_mut(TOGETHER) {
                group.iter_mut().try_for_each(|(channel, client)| client.send(message(channel)))?;
                group.iter_mut().rev().try_for_each(|(_, client)| read_all(client, wanted))?;
            }
            Ok(self.clients.len() as u64)
        })?;
        Ok([cpu])
    }
}

fn read_all(client: &mut impl Receiver, wanted: &[&str]) -> Result<()> {
    let mut missing = wanted.to_vec();
    while !missing.is_empty() {
        let message = client.read()?;
        ensure!(!message.contains(r#""error""#), "the server answered {message}");
        missing.retain(|text| !message.contains(text));
    }
    Ok(())
}
