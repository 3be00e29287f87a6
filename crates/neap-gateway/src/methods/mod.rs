//! Each method of the API, once: JSON in, JSON out. The HTTP API, the consumers and an
//! embedding program call these.

mod batch;
mod budget;
mod busiest;
mod commands;
mod common;
mod history;
mod lines;
mod moderation;
mod nodes;
mod presence;
mod publish;
mod queued;
mod request;
mod status;
mod table;

use budget::Budget;
pub(crate) use busiest::{BusiestChannels, Rate};
pub(crate) use common::{Answer, Context, Empty, MethodError};
pub(crate) use lines::call_each;
pub(crate) use publish::{PublishRequest, publish};
pub(crate) use queued::{Ran, call_queued};

/// Runs a method, and gives the JSON of its result.
pub(crate) async fn call(
    context: &Context,
    method: &str,
    body: &[u8],
) -> Result<Vec<u8>, MethodError> {
    match method {
        // It is boxed, or every call's future would be as large as a batch's.
        "batch" => Box::pin(batch::batch(context, body)).await,
        _ => table::call(context, method, body, &Budget::new()).await,
    }
}
