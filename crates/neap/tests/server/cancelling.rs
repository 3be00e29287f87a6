//! A peer that leaves while its connection reads nothing.

use std::future::pending;
use std::sync::mpsc::Sender;

use neap::{CloseReason, Context, Handler, Raw, Result};

use crate::support::*;

struct Hang(Sender<&'static str>);

impl Handler for Hang {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, _: &[u8]) -> Result {
        cx.wait_cancellable(pending());
        let local = cx.local_addr().ok_or("no address")?;
        cx.write(format!("{local}\n"))
    }

    fn closed(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        _ = self.0.send(reason.label());
    }
}

#[test]
fn clients_that_leave_during_a_wait_are_closed_and_leave_no_work_for_the_drain() {
    let (sender, closes) = log();
    let server = builder(move || Hang(sender.clone())).start().unwrap();
    for has_unread_input in [false, true] {
        let mut client = Client::connect(server.local_addr());
        assert_eq!(client.ask("wait"), server.local_addr().to_string());
        if has_unread_input {
            client.send("more");
        }
        drop(client);
        assert_eq!(closes.next(), "peer");
    }
    assert_eq!(server.drain().unfinished_work, 0);
}
