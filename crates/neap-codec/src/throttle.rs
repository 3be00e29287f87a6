//! A limit on incoming bytes that slows the peer down through TCP, and drops nothing.

use neap_channel::{Chunk, Input, Limiter, Payload, Rate, Result, Stage, Wire};

/// A throttled connection is woken about this often in a second, unless its burst is too small.
const STEPS_PER_SECOND: u32 = 20;

/// A [`ByteStage`](neap_channel::ByteStage) that lets in so many bytes per second.
///
/// Beyond that, the connection stops reading, and holds what is left of one read. Output is not
/// limited. Put it before TLS to count the bytes on the wire, the handshake's included.
///
/// ```
/// use std::time::Duration;
/// use neap_channel::{Context, Handler, MemoryChannel, Raw, Result};
/// use neap_codec::throttle::Throttle;
/// # struct Echo;
/// # impl Handler for Echo {
/// #     type Stage = Raw;
/// #     type Event = ();
/// #     fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result { cx.write(bytes) }
/// # }
///
/// let mut channel = MemoryChannel::new((Throttle::new(1000).burst(200), Raw, Echo));
/// channel.receive([0; 5000]);
/// assert_eq!(channel.take_output().len(), 200);
/// channel.advance(Duration::from_secs(1));
/// assert_eq!(channel.take_output().len(), 1000);
/// ```
#[derive(Debug, Clone)]
pub struct Throttle {
    per_second: u32,
    burst: u32,
    limiter: Limiter,
}

impl Throttle {
    /// Lets in `bytes_per_second`, with a burst of one second's worth.
    ///
    /// # Panics
    ///
    /// If it is zero. For no limit, put an `Option<Throttle>` in the pipeline.
    pub fn new(bytes_per_second: u32) -> Self {
        assert!(bytes_per_second > 0, "a throttle must let in at least one byte per second");
        Self { per_second: bytes_per_second, burst: bytes_per_second, limiter: Limiter::default() }
    }

    /// How many bytes may come at once, at the start or after a quiet time. The least is 1. Timers
    /// are not exact, so less than 10 ms' worth may keep the peer below its rate.
    #[must_use]
    pub fn burst(self, bytes: u32) -> Self {
        Self { burst: bytes.max(1), ..self }
    }
}

impl Stage for Throttle {
    type In<'a> = Chunk<'a>;
    type Out<'a> = Payload<'a>;

    fn decode<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        if input.is_empty() {
            return Ok(None);
        }
        let (rate, now) = (Rate::per_second(self.per_second).burst(self.burst), wire.now());
        let waiting = u32::try_from(input.len()).unwrap_or(u32::MAX);
        // Half the burst at most, so that what is earned while the timer is late still counts.
        let step = self.per_second.div_ceil(STEPS_PER_SECOND).min(self.burst.div_ceil(2));
        let (least, allowed) = (step.min(waiting), self.limiter.available(rate, now).min(waiting));
        if allowed < least {
            wire.pause_until(self.limiter.ready_at(rate, least, now));
            return Ok(None);
        }
        self.limiter.take(rate, allowed, now);
        Ok(input.take(allowed as usize).map(Chunk::from))
    }

    #[inline]
    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        wire.write(bytes);
        Ok(())
    }

    /// It needs no limit, because reading is paused while it holds input.
    fn max_buffered(&self) -> usize {
        usize::MAX
    }

    fn export(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}
