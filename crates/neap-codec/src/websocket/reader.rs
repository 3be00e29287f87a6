use neap_channel::{ChannelError, Input};

use super::assembly::{Assembly, Text, utf8};
use super::header::{COMPRESSED, Header, Opcode, Side, encode_masked};
use super::mask::Mask;
use super::{Close, Message, ProtocolError};

/// Turns frames into messages.
///
/// A message that lies whole in the input is unmasked there and lent out. Any other is consumed as
/// it comes, so only a header or a control frame is ever left in the input.
#[derive(Debug)]
pub(super) struct Reader {
    pub(super) max_message_bytes: usize,
    partial: Option<Box<Partial>>,
}

#[derive(Debug)]
struct Partial {
    content: Assembly,
    /// The latest frame, whose `payload_length` counts down to 0 as the payload arrives.
    frame: Header,
}

#[derive(Debug)]
pub(super) enum Received<'a> {
    Message(Message<'a>),
    Ping(&'a [u8]),
}

impl Reader {
    pub(super) fn new(max_message_bytes: usize) -> Self {
        Self { max_message_bytes, partial: None }
    }

    /// Reads at most one frame.
    #[inline]
    pub(super) fn read<'a>(
        &mut self,
        input: &mut Input<'a>,
        side: Side,
        has_deflate: bool,
    ) -> Result<Option<Received<'a>>, ProtocolError> {
        if self.partial.as_ref().is_some_and(|partial| partial.frame.payload_length > 0) {
            return self.read_piece(input);
        }
        let Some((mut frame, header_length)) = Header::parse(input, side, has_deflate)? else {
            return Ok(None);
        };
        let is_control = frame.opcode.is_control();
        if !is_control {
            self.admit(&frame)?;
        }
        let stands_alone = is_control || (frame.is_final && self.partial.is_none());
        if stands_alone
            && !frame.is_compressed
            && let Some(bytes) = input.take(header_length.saturating_add(frame.payload_length))
        {
            let payload = &mut bytes[header_length..];
            frame.unmask(payload);
            return whole(frame.opcode, payload).map(Some);
        }
        if is_control {
            return Ok(None);
        }
        input.skip(header_length);
        self.begin(frame);
        self.read_piece(input)
    }

    /// A client's frames that bring a new reader to where this one is: the message so far as a first
    /// fragment, and the header of what is left of the latest frame.
    pub(super) fn replay(&self) -> Vec<u8> {
        let Some(Partial { content, frame }) = self.partial.as_deref() else { return Vec::new() };
        let (opcode, bytes) = content.contents();
        let key = frame.mask.map(Mask::key).unwrap_or_default();
        let rest = encode_masked(Opcode::Continuation, frame.is_final, frame.payload_length, key);
        let mut first = encode_masked(opcode, false, bytes.len(), [0; 4]);
        if matches!(content, Assembly::Compressed(..)) {
            first[0] |= COMPRESSED;
        }
        [first, bytes, rest].concat()
    }

    /// Reads a [`replay`](Self::replay). Its message was admitted already, whatever the limit is now.
    pub(super) fn restore(&mut self, frames: &mut [u8], has_deflate: bool) -> neap_channel::Result {
        let (mut reader, mut input) = (Self::new(usize::MAX), Input::new(frames));
        while let before @ 1.. = input.len() {
            if reader.read(&mut input, Side::Server, has_deflate)?.is_some()
                || input.len() == before
            {
                return Err(ChannelError::NotImportable.into());
            }
        }
        self.partial = reader.partial;
        Ok(())
    }

    /// Frees a message that will never be finished.
    pub(super) fn discard(&mut self) {
        self.partial = None;
    }

    /// Checks from its header alone that a data frame may come next.
    #[inline]
    fn admit(&self, frame: &Header) -> Result<(), ProtocolError> {
        let received = match (&self.partial, frame.opcode) {
            (None, Opcode::Continuation) => return Err(ProtocolError::UnexpectedContinuation),
            (None, _) => 0,
            (Some(partial), Opcode::Continuation) => partial.content.len(),
            (Some(_), _) => return Err(ProtocolError::ExpectedContinuation),
        };
        if received.saturating_add(frame.payload_length) > self.max_message_bytes {
            return Err(ProtocolError::MessageTooLong(self.max_message_bytes));
        }
        Ok(())
    }

    fn begin(&mut self, frame: Header) {
        let partial = self.partial.get_or_insert_with(|| {
            let content = match frame.opcode {
                opcode if frame.is_compressed => Assembly::Compressed(opcode, Vec::new()),
                Opcode::Text => Assembly::Text(Text::default()),
                _ => Assembly::Binary(Vec::new()),
            };
            Box::new(Partial { content, frame })
        });
        partial.frame = frame;
    }

    fn read_piece<'a>(
        &mut self,
        input: &mut Input<'a>,
    ) -> Result<Option<Received<'a>>, ProtocolError> {
        let Some(Partial { content, frame }) = self.partial.as_deref_mut() else { return Ok(None) };
        let frame_end = content.len().saturating_add(frame.payload_length);
        let bound = if frame.is_final { frame_end } else { self.max_message_bytes.max(frame_end) };
        let piece = input.take(frame.payload_length).unwrap_or_else(|| input.take_all());
        frame.unmask(piece);
        frame.payload_length -= piece.len();
        content.push(piece, bound)?;

        let finished = self.partial.take_if(|it| it.frame.is_final && it.frame.payload_length == 0);
        finished
            .map(|it| it.content.finish(self.max_message_bytes).map(Received::Message))
            .transpose()
    }
}

#[inline]
fn whole(opcode: Opcode, payload: &[u8]) -> Result<Received<'_>, ProtocolError> {
    Ok(Received::Message(match opcode {
        Opcode::Text => Message::Text(utf8(payload)?.into()),
        Opcode::Binary => Message::Binary(payload.into()),
        Opcode::Ping => return Ok(Received::Ping(payload)),
        Opcode::Pong => Message::Pong(payload),
        Opcode::Close => Message::Close(Close::parse(payload)?),
        Opcode::Continuation => return Err(ProtocolError::UnexpectedContinuation),
    }))
}
