use neap_channel::{Codec, Input, Payload, Result, Wire};

use super::FrameError;
use super::limit::Limit;

/// The value of `strip` that means the whole header, whatever its size.
const WHOLE_HEADER: u8 = u8::MAX;

/// Frames whose header gives their length.
///
/// By default the header is a 4-byte big-endian count of the bytes after it. It is removed from
/// what the handler reads and put before what it writes. The settings describe other layouts:
///
/// ```text
/// |<----- header ----->|
/// | offset | the field | the field's value + adjustment |
/// |<- strip ->|<--------- what the handler reads ------>|
/// ```
///
/// Whatever is stripped, the handler writes a frame without its length field, and the codec puts
/// that in after the first `offset` bytes.
///
/// ```
/// use neap_channel::{Codec, Input};
/// use neap_codec::framing::LengthField;
///
/// // PostgreSQL: a type byte, then a length that counts itself.
/// let mut codec = LengthField::new(1 << 20).offset(1).adjustment(-4).strip(0);
/// let mut bytes = *b"Z\0\0\0\x05I and more";
/// assert_eq!(codec.decode(&mut Input::new(&mut bytes))?.unwrap(), b"Z\0\0\0\x05I");
/// # Ok::<(), neap_channel::Error>(())
/// ```
///
/// A frame that claims 4 GiB or more after its header is not skipped: the connection closes.
#[derive(Debug, Clone)]
// It is packed into 15 bytes, so that it takes 16 together with the pipeline's flag for its stage.
#[repr(Rust, packed)]
pub struct LengthField {
    limit: Limit,
    adjustment: i16,
    offset: u8,
    width: u8,
    strip: u8,
    little_endian: bool,
}

impl LengthField {
    /// Frames of up to `max` bytes, header included.
    ///
    /// # Panics
    ///
    /// If `max` is 2 GiB or more. This and each setting also panic if `max` is less than the
    /// header or the bytes to strip.
    #[track_caller]
    pub fn new(max: usize) -> Self {
        let (limit, strip) = (Limit::new(max), WHOLE_HEADER);
        Self { limit, adjustment: 0, offset: 0, width: 4, strip, little_endian: false }.checked()
    }

    /// How many bytes come before the field. The default is 0.
    #[must_use]
    #[track_caller]
    pub fn offset(self, bytes: u8) -> Self {
        Self { offset: bytes, ..self }.checked()
    }

    /// The size of the field. The default is 4.
    ///
    /// # Panics
    ///
    /// Unless `bytes` is 1, 2, 3, 4 or 8.
    #[must_use]
    #[track_caller]
    pub fn width(self, bytes: u8) -> Self {
        assert!(matches!(bytes, 1..=4 | 8), "a length field has 1 to 4 or 8 bytes, not {bytes}");
        Self { width: bytes, ..self }.checked()
    }

    /// The field has its lowest byte first.
    #[must_use]
    pub fn little_endian(self) -> Self {
        Self { little_endian: true, ..self }
    }

    /// What to add to the field's value to get the number of bytes after it. The default is 0. A
    /// 2-byte length that counts itself needs -2.
    #[must_use]
    pub fn adjustment(self, bytes: i16) -> Self {
        Self { adjustment: bytes, ..self }
    }

    /// How many bytes to remove from the front of each incoming frame. The default is the header.
    ///
    /// # Panics
    ///
    /// If `bytes` is 255.
    #[must_use]
    #[track_caller]
    pub fn strip(self, bytes: u8) -> Self {
        assert!(bytes < WHOLE_HEADER, "at most 254 bytes can be stripped");
        Self { strip: bytes, ..self }.checked()
    }

    /// Whether a long frame is reported at its header, which is the default, or after its last byte.
    #[must_use]
    pub fn fail_fast(mut self, fail_fast: bool) -> Self {
        self.limit.fail_fast = fail_fast;
        self
    }

    /// Changes the maximum, from the next frame on. It panics as [`new`](Self::new) does.
    #[track_caller]
    pub fn set_max(&mut self, max: usize) {
        self.limit.set_max(max);
        self.check();
    }

    #[track_caller]
    fn checked(self) -> Self {
        self.check();
        self
    }

    #[track_caller]
    fn check(&self) {
        let (max, least) = (self.limit.max(), self.header().max(self.stripped()));
        assert!(least <= max, "every frame has {least} bytes or more, but the maximum is {max}");
    }

    #[inline]
    fn header(&self) -> usize {
        usize::from(self.offset) + usize::from(self.width)
    }

    #[inline]
    fn stripped(&self) -> usize {
        if self.strip == WHOLE_HEADER { self.header() } else { self.strip.into() }
    }

    /// How many bytes follow `field`, unless that is negative.
    #[inline]
    fn body_length(&self, field: &[u8]) -> Option<u64> {
        let append = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        let value = match (field, self.little_endian) {
            (&[a, b, c, d], false) => u32::from_be_bytes([a, b, c, d]).into(),
            (_, false) => field.iter().fold(0, append),
            (_, true) => field.iter().rfold(0, append),
        };
        value.checked_add_signed(self.adjustment.into()).filter(|_| value.cast_signed() >= 0)
    }

    /// The field's value for `body` bytes after it, if the field can hold that.
    #[inline]
    fn value_for(&self, body: usize) -> Option<u64> {
        let value = (body as u64).checked_add_signed(-i64::from(self.adjustment))?;
        (value.unbounded_shr(8 * u32::from(self.width)) == 0).then_some(value)
    }
}

impl Codec for LengthField {
    type In<'a> = &'a [u8];
    type Out<'a> = Payload<'a>;

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        if self.limit.is_skipping() {
            return self.limit.skip(input);
        }
        let header = self.header();
        let Some(field) = input.get(self.offset.into()..header) else { return Ok(None) };
        let Some(body) = self.body_length(field) else {
            input.skip(header);
            return FrameError::NegativeLength.raise();
        };
        if body > (self.limit.max() - header) as u64 {
            return self.limit.refuse(input, header, body);
        }
        let Some(frame) = input.take(header + body as usize) else { return Ok(None) };
        match frame.get(self.stripped()..) {
            None => FrameError::TooShort(self.stripped()).raise(),
            message => Ok(message),
        }
    }

    #[inline]
    fn encode(&mut self, message: Payload<'_>, wire: &mut Wire) -> Result {
        let (offset, width) = (usize::from(self.offset), usize::from(self.width));
        let (total, least) = (message.len() + width, self.header().max(self.stripped()));
        if total > self.limit.max() {
            return self.limit.too_long();
        }
        if total < least {
            return FrameError::TooShort(least).raise();
        }
        let Some(value) = self.value_for(message.len() - offset) else {
            return FrameError::LengthDoesNotFit(width).raise();
        };
        let (little, big) = (value.to_le_bytes(), value.to_be_bytes());
        let field = if self.little_endian { &little[..width] } else { &big[8 - width..] };
        if let (0, Ok(usual)) = (offset, <&[u8; 4]>::try_from(field)) {
            // A copy whose length is known needs no call.
            wire.write(usual);
            wire.write(message);
        } else if offset == 0 {
            wire.write(field);
            wire.write(message);
        } else {
            wire.write(&message[..offset]);
            wire.write(field);
            wire.write(&message[offset..]);
        }
        Ok(())
    }

    fn max_buffered(&self) -> usize {
        self.limit.max()
    }

    fn export(&self) -> Option<Vec<u8>> {
        self.limit.export()
    }
}
