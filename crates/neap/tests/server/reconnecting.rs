//! A handle that outlives its connections.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::thread;

use futures::executor::block_on;
use neap::{Backoff, Connector, Context, Handler, Raw, ReconnectingHandle, Result, SendError};

use crate::support::*;

struct Say;

impl Handler for Say {
    type Stage = Raw;
    type Event = u32;

    fn read(&mut self, _: &mut Context<Self>, _: &[u8]) -> Result {
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, number: u32) -> Result {
        cx.write(format!("{number}\n"))
    }
}

#[test]
fn events_reach_each_connection_in_turn_and_wait_between_them() {
    let (listener, handle) = (TcpListener::bind(ANY_PORT).unwrap(), ReconnectingHandle::new());
    let (address, attached) = (listener.local_addr().unwrap(), handle.clone());
    let (allow, is_allowed) = log::<Say>();
    (0..4096).for_each(|number| handle.send(number).unwrap());
    assert_eq!(handle.send(0), Err(SendError::Full(0)));
    let client = thread::spawn(move || {
        neap::run(async move || {
            let connector = Connector::new().backoff(Backoff::new(millis(1), millis(1)));
            Ok(connector
                .stay_connected_with(attached, address, |_| is_allowed.0.recv().ok())
                .await?)
        })
    });

    for numbers in [0..4096, 4096..4097] {
        allow.send(Say).unwrap();
        let mut lines = BufReader::new(listener.accept().unwrap().0).lines();
        let mut next = || lines.next().unwrap().unwrap().parse::<u32>().unwrap();
        numbers.clone().for_each(|number| assert_eq!(next(), number));
        handle.send(7).unwrap();
        assert_eq!(next(), 7);

        let closed = handle.current().unwrap().closed();
        drop(lines);
        block_on(closed);
        handle.send(numbers.end).unwrap();
    }
    drop(allow);
    client.join().unwrap().unwrap();
    assert_eq!(handle.send(1), Err(SendError::Closed(1)));
}
