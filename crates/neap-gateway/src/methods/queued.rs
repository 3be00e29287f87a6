//! A method that comes from a queue, where nobody reads the result and only a failure matters.

use neap_protocol::Error;

use super::budget::Budget;
use super::common::{Answer, Context, MethodError, because};
use super::request::Body;
use super::{batch, publish, table};
use crate::json::Fields;

/// Each command of a batch has this many steps for its publications. No broadcast has more channels.
const STEPS_PER_COMMAND: u64 = 1 << 32;

/// Runs a method that changes something. After a temporary error, all of it must be run again.
/// Any other error is that of the first part that failed, and the other parts have run.
pub(crate) async fn call_queued(
    mut context: Context,
    method: &str,
    body: &[u8],
) -> Result<(), Error> {
    let method = method.to_ascii_lowercase();
    if method != "batch" {
        return run(&context, &method, body).await;
    }
    let request = Body::new(&context, "batch", body).read(Fields::ALL);
    let batch::Request { commands, .. } = request.map_err(MethodError::into_error)?;
    let (mut outcome, budget) = (Ok(()), Budget::new());
    for command in commands.unwrap_or_default() {
        let result = match command.parts() {
            Ok((method, request)) => run(&context, &method, request).await,
            Err(error) => Err(error),
        };
        if result.as_ref().is_err_and(|error| error.temporary) {
            return result;
        }
        outcome = outcome.and(result);
        context.consumed.iter_mut().for_each(|consumed| consumed.step += STEPS_PER_COMMAND);
        budget.count_call().await;
    }
    outcome
}

async fn run(context: &Context, method: &str, body: &[u8]) -> Result<(), Error> {
    let budget = Budget::new();
    match method {
        "broadcast" => {
            let request = Body::new(context, method, body).read(publish::BROADCAST);
            let sent =
                publish::broadcast(context, request.map_err(MethodError::into_error)?, &budget)
                    .await?;
            let errors = sent.responses.into_iter().filter_map(|response| match response {
                Answer::Error(error) => Some(error),
                Answer::Result(_) => None,
            });
            errors.min_by_key(|error| !error.temporary).map_or(Ok(()), Err)
        }
        "publish" | "subscribe" | "unsubscribe" | "disconnect" | "refresh" | "history_remove" => {
            table::call(context, method, body, &budget)
                .await
                .map(drop)
                .map_err(MethodError::into_error)
        }
        _ => Err(because(
            Error::method_not_found(),
            "a queue takes only methods that change something",
        )),
    }
}
