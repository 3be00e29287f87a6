//! Finds what a request on a client listener is for.

use neap::codec::http::{Request, Response};

use crate::settings::{Clients, HttpTransport};

/// The longest body that a request may announce on a path that takes none.
const MAX_UNUSED_BODY: u64 = 64 * 1024;

/// The answer to a request that goes no further. It ends the connection.
pub(super) type Answer = Box<Response<'static>>;

#[derive(Clone, Copy)]
pub(super) enum Route {
    Transport(HttpTransport),
    Emulation,
    Page,
}

impl Route {
    pub(super) fn of(request: &Request, clients: &Clients) -> Result<Self, Answer> {
        let route = Self::of_path(trimmed_path(request), clients.path_prefix.trim_matches('/'));
        let offers = |transport| clients.transports.contains(&transport);
        let is_offered = match route {
            Self::Transport(transport) => offers(transport),
            Self::Emulation => offers(HttpTransport::HttpStream) || offers(HttpTransport::Sse),
            Self::Page => true,
        };
        if !is_offered {
            return Err(refuse(404, "this transport is not in clients.transports\n"));
        }
        let length = request.header("content-length").and_then(|text| text.parse::<u64>().ok());
        if !route.takes_body() && length.is_some_and(|length| length > MAX_UNUSED_BODY) {
            return Err(refuse(413, "this path takes no request body\n"));
        }
        Ok(route)
    }

    fn of_path(path: &str, prefix: &str) -> Self {
        let path = match prefix {
            "" => Some(path),
            _ => path.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('/')),
        };
        match path.unwrap_or_default() {
            "connection/websocket" => Self::Transport(HttpTransport::Websocket),
            "connection/http_stream" => Self::Transport(HttpTransport::HttpStream),
            "connection/sse" => Self::Transport(HttpTransport::Sse),
            "connection/uni_websocket" => Self::Transport(HttpTransport::UniWebsocket),
            "connection/uni_http_stream" => Self::Transport(HttpTransport::UniHttpStream),
            "connection/uni_sse" => Self::Transport(HttpTransport::UniSse),
            "emulation" => Self::Emulation,
            _ => Self::Page,
        }
    }

    fn takes_body(self) -> bool {
        use HttpTransport::{UniWebsocket, Websocket};
        !matches!(self, Self::Page | Self::Transport(Websocket | UniWebsocket))
    }

    /// Answers a preflight, and refuses a method that a stream or a post cannot have.
    pub(super) fn check_method(self, request: &Request) -> Result<(), Answer> {
        let is_sse = matches!(self, Self::Transport(HttpTransport::Sse | HttpTransport::UniSse));
        let methods = if is_sse { "GET, POST, OPTIONS" } else { "POST, OPTIONS" };
        match request.method() {
            "POST" => Ok(()),
            "GET" if is_sse => Ok(()),
            "OPTIONS" => Err(preflight(request, methods).into()),
            _ => Err(Response::new(405).header("Allow", methods).into()),
        }
    }
}

/// A URL that was joined from parts often has a slash too many at either end.
pub(super) fn trimmed_path<'a>(request: &'a Request) -> &'a str {
    request.path().trim_matches('/')
}

/// The decoded value of a parameter in the URL.
pub(super) fn parameter(request: &Request, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(request.query()?.as_bytes());
    pairs.find(|(given, _)| given == name).map(|(_, value)| value.into_owned())
}

pub(super) fn refuse(status: u16, cause: impl Into<String>) -> Answer {
    Response::new(status).text(cause.into()).into()
}

pub(super) fn unavailable(cause: &'static str) -> Answer {
    Response::new(503).header("Retry-After", "1").text(cause).into()
}

pub(super) fn no_room() -> Answer {
    unavailable("this node takes no more clients at the moment\n")
}

/// The answer to a browser that asks whether it may send a request.
fn preflight(request: &Request, methods: &str) -> Response<'static> {
    let response = Response::new(204)
        .header("Access-Control-Allow-Methods", methods)
        .header("Access-Control-Max-Age", "300");
    let wanted = request.values("access-control-request-headers");
    wanted.fold(response, |response, names| response.header("Access-Control-Allow-Headers", names))
}
