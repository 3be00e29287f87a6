use super::header::MAX_CONTROL_BYTES;
use super::{ProtocolError, WriteError};

/// What a close frame says.
///
/// After writing one, call [`Context::close`](neap_channel::Context::close), or set a deadline and
/// go on reading until the peer's close frame ends input. A second one is ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Close<'a> {
    code: u16,
    reason: &'a str,
}

impl<'a> Close<'a> {
    /// The connection has served its purpose.
    pub const NORMAL: u16 = 1000;
    /// The server is stopping, or the browser has left the page.
    pub const GOING_AWAY: u16 = 1001;
    /// A frame broke the protocol.
    pub const PROTOCOL_ERROR: u16 = 1002;
    /// This kind of message is not accepted.
    pub const UNSUPPORTED: u16 = 1003;
    /// Stands for an empty close frame, and so goes only with an empty reason.
    pub const NO_CODE: u16 = 1005;
    /// A message's content does not fit its kind.
    pub const INVALID_DATA: u16 = 1007;
    /// A message broke the application's rules.
    pub const POLICY: u16 = 1008;
    /// A message was too long.
    pub const TOO_BIG: u16 = 1009;
    /// The server failed.
    pub const INTERNAL_ERROR: u16 = 1011;

    /// The write fails unless `reason` has at most 123 bytes and `code` is one that may be sent:
    /// 1000 to 1003, 1007 to 1014, or 3000 to 4999.
    pub const fn new(code: u16, reason: &'a str) -> Self {
        Self { code, reason }
    }

    /// The code, or [`NO_CODE`](Self::NO_CODE) if the frame was empty.
    pub fn code(&self) -> u16 {
        self.code
    }

    /// The reason, which may be empty.
    pub fn reason(&self) -> &'a str {
        self.reason
    }

    pub(super) fn parse(payload: &'a [u8]) -> Result<Self, ProtocolError> {
        if payload.is_empty() {
            return Ok(Self::new(Self::NO_CODE, ""));
        }
        let (code, reason) =
            payload.split_first_chunk().ok_or(ProtocolError::TruncatedCloseCode)?;
        let code = u16::from_be_bytes(*code);
        if !may_be_sent(code) {
            return Err(ProtocolError::BadCloseCode(code));
        }
        Ok(Self::new(code, str::from_utf8(reason).map_err(|_| ProtocolError::InvalidUtf8)?))
    }

    /// The payload of a close frame.
    pub(super) fn encode(code: u16, reason: &[u8]) -> Result<Vec<u8>, WriteError> {
        let code: &[u8] = match (code, reason) {
            (Self::NO_CODE, []) => &[],
            _ if may_be_sent(code) => &code.to_be_bytes(),
            _ => return Err(WriteError::BadCloseCode(code)),
        };
        if code.len() + reason.len() > MAX_CONTROL_BYTES {
            return Err(WriteError::ReasonTooLong);
        }
        Ok([code, reason].concat())
    }
}

/// Whether a close frame may carry `code`. RFC 6455, section 7.4, lists the codes, and IANA has
/// registered 1012 to 1014 since.
fn may_be_sent(code: u16) -> bool {
    matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999)
}
