//! A round trip through a real server, alone and beside a flood.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;

use criterion::Criterion;
use neap::codec::framing::LengthField;
use neap::{Context, Handler, Result, Server};

struct Echo;

impl Handler for Echo {
    type Stage = LengthField;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, body: &[u8]) -> Result {
        cx.write(body)
    }
}

fn frames(count: usize) -> Vec<u8> {
    [&64_u32.to_be_bytes()[..], &[b'x'; 64]].concat().repeat(count)
}

fn round_trip(mut stream: &TcpStream, bytes: &mut [u8]) -> io::Result<()> {
    stream.write_all(bytes)?;
    stream.read_exact(bytes)
}

fn main() -> Result {
    let mut criterion = Criterion::default().configure_from_args();
    let server =
        Server::builder().threads(1).listen("127.0.0.1:0", || (LengthField::new(1024), Echo));
    let server = server.start()?;
    let (quiet, flood) =
        (TcpStream::connect(server.local_addr())?, TcpStream::connect(server.local_addr())?);
    let mut measure = |name, mut bytes: Vec<u8>| {
        criterion.bench_function(name, |it| it.iter(|| round_trip(&quiet, &mut bytes).unwrap()));
    };
    measure("echo/1 in flight", frames(1));
    measure("echo/16 in flight", frames(16));
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut bytes = frames(8192);
            while round_trip(&flood, &mut bytes).is_ok() {}
        });
        measure("echo/beside a flood", frames(1));
        flood.shutdown(Shutdown::Both)
    })?;
    criterion.final_summary();
    Ok(())
}
