//! What a route answers with.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt::Display;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use neap::codec::http::Response;
use serde::Serialize;

pub(super) const JSON: &str = "application/json";

type Text = Cow<'static, str>;

pub(super) enum Reply {
    Whole(Whole),
    /// The function blocks, and runs on a thread of its own. A hand-over does not wait for it.
    Blocking(Box<dyn FnOnce() -> Whole + Send>),
    Repeated(Repeated),
    /// The head at once, and a JSON body when a drain's last client has gone.
    AtDrainEnd(Box<dyn FnOnce() -> Vec<u8> + Send>),
}

/// A line of JSON at once, at each interval, and when a drain's last client has gone.
pub(super) struct Repeated {
    pub(super) interval: Duration,
    pub(super) line: Box<dyn Fn() -> Vec<u8> + Send>,
    /// Whether the body then breaks off once the node has stopped. Otherwise it ends properly at once.
    pub(super) breaks_off: bool,
}

impl Repeated {
    pub(super) fn json<T: Serialize>(
        interval: Duration,
        value: impl Fn() -> T + Send + 'static,
    ) -> Self {
        Self {
            interval,
            line: Box::new(move || [to_json(&value()), b"\n".into()].concat()),
            breaks_off: false,
        }
    }
}

/// A response whose body is known.
#[derive(Debug, Default)]
pub(super) struct Whole {
    status: u16,
    /// Kept apart from the other headers, so that most replies need no list.
    content_type: Option<&'static str>,
    headers: Vec<(Text, Text)>,
    body: Bytes,
}

impl Whole {
    pub(super) fn empty(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub(super) fn new(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { content_type: Some(content_type), ..Self::empty(status).body(body) }
    }

    pub(super) fn text(status: u16, text: impl Into<Bytes>) -> Self {
        Self::new(status, "text/plain; charset=utf-8", text)
    }

    pub(super) fn json(status: u16, value: &impl Serialize) -> Self {
        Self::new(status, JSON, to_json(value))
    }

    pub(super) fn bad_body(problem: impl Display) -> Self {
        Self::text(400, format!("bad request body: {problem}\n"))
    }

    pub(super) fn failure(error: impl Display) -> Self {
        Self::text(500, format!("{error}\n"))
    }

    pub(super) fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub(super) fn header(mut self, name: impl Into<Text>, value: impl Into<Text>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Ends the connection after this response.
    pub(super) fn closing(mut self) -> Self {
        self.headers.retain(|(name, _)| name != "connection");
        self.header("connection", "close")
    }

    pub(super) fn into_response(self) -> Response<'static> {
        let mut response = with_date(Response::new(self.status).body(self.body));
        if let Some(content_type) = self.content_type {
            response = response.header("content-type", content_type);
        }
        self.headers.iter().fold(response, |response, (name, value)| response.header(name, value))
    }
}

impl From<Whole> for Reply {
    fn from(whole: Whole) -> Self {
        Self::Whole(whole)
    }
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the API's own types fit JSON")
}

/// Adds the `Date` header, which each loop formats once a second.
fn with_date(response: Response<'static>) -> Response<'static> {
    thread_local! {
        static DATE: RefCell<(u64, String)> = const { RefCell::new((u64::MAX, String::new())) };
    }

    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    DATE.with_borrow_mut(|(second, text)| {
        if *second != now.as_secs() {
            (*second, *text) =
                (now.as_secs(), httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + now));
        }
        response.header("date", text)
    })
}
