use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};

use crate::sleep;

/// The output of `future`, unless `limit` passes first, which drops it. The time counts from this
/// call. Like [`sleep`], it must be polled on a loop's thread.
pub fn timeout<F: IntoFuture>(
    limit: Duration,
    future: F,
) -> impl Future<Output = Result<F::Output, TimedOut>> {
    let alarm = sleep(limit);
    async move {
        match select(pin!(future.into_future()), alarm).await {
            Either::Left((output, _)) => Ok(output),
            Either::Right(_) => Err(TimedOut),
        }
    }
}

/// The limit of a [`timeout`] has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the time limit has passed")]
#[non_exhaustive]
pub struct TimedOut;
