//! A client that sends a bare connect request, and from then on only receives.

use neap_protocol::{ConnectRequest, Disconnect, Error, json};

use super::{Count, Phase, Session, Step};

impl Session {
    /// The first message is the connect request. Any later one only shows that the client is there.
    pub(super) fn receive_one_way(&mut self, step: &mut Step, message: &[u8]) {
        if self.phase != Phase::Connecting || !self.is_ready() {
            return self.excuse_pong(step);
        }
        let Ok(request) = parse_connect_request(message) else {
            return self.close(step, Disconnect::bad_request());
        };
        step.host.count(Count::Command);
        let outcome = self.connect(step, request);
        self.conclude(step, 0, String::new(), outcome);
    }
}

/// A client that signs in with a cookie has nothing to say, so the request may be empty.
pub(crate) fn parse_connect_request(text: &[u8]) -> Result<ConnectRequest, String> {
    let mut text = text.trim_ascii();
    if matches!(text, b"" | b"null") {
        return Ok(ConnectRequest::default());
    }
    let request = json::decode(&mut text).map_err(|error| error.to_string())?;
    if text.is_empty() { Ok(request) } else { Err("more follows the JSON object".into()) }
}

/// A one-way client gets no replies, so the error of its connect request ends the connection.
pub(super) fn disconnect_for(error: &Error) -> Disconnect {
    let is = |other: Error| other.code == error.code;
    if is(Error::token_expired()) || is(Error::expired()) {
        Disconnect::connection_expired()
    } else if is(Error::too_many_requests()) {
        Disconnect::too_many_requests()
    } else if is(Error::permission_denied()) {
        Disconnect::permission_denied()
    } else {
        Disconnect::internal()
    }
}
