use std::time::Instant;

use neap_channel::{CloseReason, Context, Handler, MemoryChannel, Result};
use neap_codec::http::{HttpServer, RequestError, RequestPart, Response, ResponsePart};

pub(crate) type Action = Box<dyn FnOnce(&mut Context<Site>) -> Result + Send>;
pub(crate) type Channel = MemoryChannel<(HttpServer, Site)>;

/// Answers with the request's body, unless the path asks for something else.
#[derive(Default)]
pub(crate) struct Site {
    body: Vec<u8>,
    /// The test writes the response, through an event.
    is_manual: bool,
}

impl Handler for Site {
    type Stage = HttpServer;
    type Event = Action;

    fn read(&mut self, cx: &mut Context<Self>, part: RequestPart) -> Result {
        match part {
            RequestPart::Head(request) => {
                self.is_manual = request.path() == "/manual";
                match request.path() {
                    "/refuse" => cx.write(Response::new(401))?,
                    "/pause" => cx.pause(),
                    "/large" => cx.stage().set_max_body_bytes(usize::MAX),
                    _ => {}
                }
            }
            RequestPart::Body(bytes) => self.body.extend(bytes),
            RequestPart::End(_) if self.is_manual => {}
            RequestPart::End(bytes) => {
                self.body.extend(bytes);
                cx.write(Response::new(200).body(std::mem::take(&mut self.body)))?;
            }
            other => panic!("unexpected {other:?}"),
        }
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, action: Action) -> Result {
        action(cx)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

pub(crate) fn open(stage: HttpServer) -> Channel {
    MemoryChannel::new((stage, Site::default()))
}

/// A connection with the default limits that has received `input`.
pub(crate) fn after(input: &str) -> Channel {
    let mut channel = open(HttpServer::new());
    channel.receive(input);
    channel
}

/// Runs `action` in the handler, and gives its result.
pub(crate) fn act<T: Send + 'static>(
    channel: &mut Channel,
    action: impl FnOnce(&mut Context<Site>) -> T + Send + 'static,
) -> T {
    let (sender, receiver) = std::sync::mpsc::channel();
    let action: Action = Box::new(move |cx| {
        sender.send(action(cx)).unwrap();
        Ok(())
    });
    assert!(channel.handle().send(action).is_ok());
    channel.run();
    receiver.try_recv().unwrap()
}

pub(crate) fn write(channel: &mut Channel, part: impl Into<ResponsePart<'static>>) -> Result {
    let part = part.into();
    act(channel, move |cx| cx.write(part))
}

pub(crate) fn output(channel: &mut Channel) -> String {
    String::from_utf8(channel.take_output()).unwrap()
}

pub(crate) fn post(path: &str, body: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

pub(crate) fn ok(body: &str) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// Checks that the only response has `status`, and that the connection closes with `error`.
#[track_caller]
pub(crate) fn assert_refused(mut channel: Channel, status: u16, error: RequestError) {
    let text = output(&mut channel);
    assert!(text.starts_with(&format!("HTTP/1.1 {status} ")), "{text}");
    assert!(text.ends_with(&format!("Connection: close\r\n\r\n{error}\n")), "{text}");
    match channel.closing_reason() {
        Some(CloseReason::Error(cause)) => assert_eq!(cause.downcast_ref(), Some(&error)),
        other => panic!("closing with {other:?}"),
    }
}
