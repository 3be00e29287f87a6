//! A small Redis, with keys and pub/sub, that is upgraded in place. Start it, run
//! `redis-benchmark -p 7000 -t incr -l`, and start it again in another terminal.

mod resp;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use neap::{Bytes, CloseReason, Context, Error, Estate, Group, HandOver, Handler, Limits, Parcel};
use neap::{Result, Server};
use parking_lot::Mutex;
use resp::{Resp, array, bulk, integer};

#[derive(Clone, Default)]
struct Store {
    keys: Arc<Mutex<HashMap<Vec<u8>, Vec<u8>>>>,
    channels: Arc<Mutex<HashMap<Vec<u8>, Group<Bytes>>>>,
}

impl Store {
    fn increment(&self, key: &[u8]) -> Option<i64> {
        let mut keys = self.keys.lock();
        let value = keys.entry(key.into()).or_insert_with(|| "0".into());
        let number = str::from_utf8(value).ok()?.parse::<i64>().ok()?.checked_add(1)?;
        *value = number.to_string().into();
        Some(number)
    }
}

/// The keys move as one array for each. The channels fill again as their subscribers arrive.
impl Estate for Store {
    fn pause(&mut self) -> Result<Parcel> {
        let keys = self.keys.lock();
        let pairs = keys.iter().flat_map(|(key, value)| array(&[bulk(key), bulk(value)]));
        Ok(Parcel::new(pairs.collect::<Vec<_>>()))
    }

    fn inherit(&mut self, rest: Parcel) -> Result {
        let mut pairs = &rest.bytes()[..];
        while let Some(&[key, value]) = resp::command(&mut pairs)?.as_deref() {
            self.keys.lock().insert(key.into(), value.into());
        }
        Ok(())
    }
}

struct Client {
    store: Store,
    channels: BTreeSet<Vec<u8>>,
}

impl Client {
    fn join(&self, cx: &mut Context<Self>, channel: &[u8]) {
        self.store.channels.lock().entry(channel.into()).or_default().join(cx.handle());
    }

    fn subscribe(&mut self, cx: &mut Context<Self>, channel: &[u8]) -> Result {
        self.join(cx, channel);
        self.channels.insert(channel.into());
        cx.write(array(&[bulk(b"subscribe"), bulk(channel), integer(self.channels.len())]))
    }

    fn publish(&self, cx: &mut Context<Self>, channel: &[u8], text: &[u8]) -> Result {
        let Some(group) = self.store.channels.lock().get(channel).cloned() else {
            return cx.write(integer(0));
        };
        let message = array(&[bulk(b"message"), bulk(channel), bulk(text)]);
        // A publisher that outruns the loops waits for them, and no message is refused.
        cx.wait(async move {
            group.broadcast_async(message.into()).await;
            integer(group.len()).into()
        });
        Ok(())
    }
}

impl Handler for Client {
    type Stage = Resp;
    /// A reply or a message, encoded.
    type Event = Bytes;

    fn read(&mut self, cx: &mut Context<Self>, words: Vec<&[u8]>) -> Result {
        let Some((name, arguments)) = words.split_first() else { return Ok(()) };
        match (&name.to_ascii_uppercase()[..], arguments) {
            (b"PING", []) => cx.write("+PONG\r\n"),
            (b"GET", &[key]) => {
                let value = self.store.keys.lock().get(key).map(|value| bulk(value));
                cx.write(value.unwrap_or("$-1\r\n".into()))
            }
            (b"SET", &[key, value]) => {
                self.store.keys.lock().insert(key.into(), value.into());
                cx.write("+OK\r\n")
            }
            (b"INCR", &[key]) => match self.store.increment(key) {
                Some(number) => cx.write(integer(number)),
                None => cx.write("-ERR the value is no integer, or is too large\r\n"),
            },
            (b"SUBSCRIBE", [_, ..]) => arguments.iter().try_for_each(|it| self.subscribe(cx, it)),
            (b"PUBLISH", &[channel, text]) => self.publish(cx, channel, text),
            _ => cx.write("-ERR unknown command, or wrong number of arguments\r\n"),
        }
    }

    fn event(&mut self, cx: &mut Context<Self>, encoded: Bytes) -> Result {
        cx.write(encoded)
    }

    fn error(&mut self, cx: &mut Context<Self>, error: Error) -> Result {
        cx.write(format!("-ERR protocol error: {error}\r\n"))?;
        Err(error)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(self.channels.iter().flat_map(|channel| array(&[bulk(channel)])).collect())
    }

    fn imported(&mut self, cx: &mut Context<Self>) -> Result {
        self.channels.iter().for_each(|channel| self.join(cx, channel));
        Ok(())
    }

    fn closed(&mut self, cx: &mut Context<Self>, _: &CloseReason) {
        let mut groups = self.store.channels.lock();
        for channel in &self.channels {
            if groups.get(channel).is_some_and(|it| it.leave(&cx.handle()) && it.is_empty()) {
                groups.remove(channel);
            }
        }
    }
}

/// Makes a connection's pipeline from what its handler exported, which is nothing for a new one.
fn pipeline(store: &Store, mut exported: &[u8]) -> (Resp, Client) {
    let mut channels = BTreeSet::new();
    while let Ok(Some(words)) = resp::command(&mut exported) {
        channels.extend(words.into_iter().map(Vec::from));
    }
    (Resp, Client { store: store.clone(), channels })
}

fn main() -> Result {
    let mut args = std::env::args().skip(1);
    let address = args.next().unwrap_or("127.0.0.1:7000".into());
    let socket = args.next().unwrap_or("redis.sock".into());

    let store = Store::default();
    let (for_new, for_moved) = (store.clone(), store.clone());
    let hand_over = HandOver::new(socket, move |state| Ok(pipeline(&for_moved, state)));
    let server = Server::builder()
        .limits(Limits::default().back_pressure())
        .listen(address, move || pipeline(&for_new, &[]))
        .hand_over(hand_over.estate(store))
        .drain_on_signals()
        .start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.wait());
    Ok(())
}
