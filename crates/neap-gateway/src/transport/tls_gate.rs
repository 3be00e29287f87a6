//! Where a connection to a TLS listener waits until its loop has time for the handshake.

use std::rc::Rc;

use neap::{CloseReason, Context, Handler, Input, Payload, Pipeline, Result, Stage, Wire};

use super::proxies;
use super::worker::Worker;
use crate::hub::Event;

/// The content type of a TLS record that holds a handshake message.
const HANDSHAKE: u8 = 22;

/// Says when the client's first record is whole, and leaves it for the stage that takes over.
#[derive(Debug)]
pub(super) struct ClientHelloWait;

impl Stage for ClientHelloWait {
    type In<'a> = ();
    type Out<'a> = Payload<'a>;

    fn decode<'a>(&mut self, input: &mut Input<'a>, _: &mut Wire) -> Result<Option<()>> {
        let is_whole = match input[..] {
            [HANDSHAKE, _, _, high, low, ref body @ ..] => {
                body.len() >= u16::from_be_bytes([high, low]).into()
            }
            [] | [HANDSHAKE, ..] => false,
            // The TLS stage knows how to refuse it.
            _ => true,
        };
        Ok(is_whole.then_some(()))
    }

    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        wire.write(bytes);
        Ok(())
    }
}

/// A socket that says nothing asks for no permit, and is closed at `login_timeout`.
pub(super) struct TlsGate<F> {
    worker: Rc<Worker>,
    /// Makes the pipeline that begins with TLS.
    inside: Option<F>,
}

impl<F> TlsGate<F> {
    pub(super) fn new(worker: Rc<Worker>, inside: F) -> Self {
        Self { worker, inside: Some(inside) }
    }
}

impl<P: Pipeline<Event = Event>, F: FnOnce() -> P + 'static> Handler for TlsGate<F> {
    type Stage = ClientHelloWait;
    type Event = Event;

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        cx.set_deadline(cx.now() + self.worker.shared.settings.clients.login_timeout);
        Ok(())
    }

    fn read(&mut self, cx: &mut Context<Self>, (): ()) -> Result {
        let worker = Rc::clone(&self.worker);
        cx.wait(async move {
            worker.permits.handshake().await;
            Event::HandshakePermit
        });
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, _: Event) -> Result {
        if let Some(inside) = self.inside.take() {
            cx.upgrade(inside());
        }
        Ok(())
    }

    fn closed(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        proxies::log_wrong_protocol(reason, cx.now());
    }
}
