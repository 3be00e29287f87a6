//! A method that comes from a queue, where nobody reads the result and only a failure matters.

use neap_engine::{Consumed, is_unconfirmed};

use super::budget::Budget;
use super::common::{Answer, Context, MethodError};
use super::request::Body;
use super::{batch, publish, table};
use crate::json::Fields;

/// Each command of a batch has this many steps for its publications. No broadcast has more channels.
const STEPS_PER_COMMAND: u64 = 1 << 32;

/// What became of a method, from the best outcome to the worst. One with parts has that of its worst.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ran {
    /// The engine knew it, and changed nothing.
    Repeat,
    Done,
    /// It can never run, for this reason. Its other parts have run.
    Failed(String),
    /// All of it must be run again.
    Retry(String),
}

impl Ran {
    fn after(error: impl Into<MethodError>) -> Self {
        match error.into().into_error() {
            // Trying again would repeat the command on all the nodes that have answered.
            error if is_unconfirmed(&error) => Self::Done,
            error if error.temporary => Self::Retry(error.message),
            error if error == Consumed::repeat() => Self::Repeat,
            error => Self::Failed(error.message),
        }
    }
}

/// Runs a method that changes something.
pub(crate) async fn call_queued(context: Context, method: &str, body: &[u8]) -> Ran {
    let ran = match &*method.to_ascii_lowercase() {
        "batch" => Box::pin(run_batch(context, body)).await,
        method => run(&context, method, body).await,
    };
    ran.unwrap_or_else(Ran::after)
}

async fn run_batch(mut context: Context, body: &[u8]) -> Result<Ran, MethodError> {
    let batch::Request { commands, .. } = Body::new(&context, "batch", body).read(Fields::ALL)?;
    let (mut worst, budget) = (None, Budget::new());
    for command in commands.unwrap_or_default() {
        let ran = match command.parts() {
            Ok((method, request)) => run(&context, &method, request).await,
            Err(error) => Err(error.into()),
        };
        worst = worst.max(Some(ran.unwrap_or_else(Ran::after)));
        if let Some(Ran::Retry(_)) = worst {
            break;
        }
        context.consumed.iter_mut().for_each(|consumed| consumed.step += STEPS_PER_COMMAND);
        budget.count_call().await;
    }
    Ok(worst.unwrap_or(Ran::Done))
}

async fn run(context: &Context, method: &str, body: &[u8]) -> Result<Ran, MethodError> {
    let budget = Budget::new();
    match method {
        "broadcast" => {
            let request = Body::new(context, method, body).read(publish::BROADCAST)?;
            let responses = publish::broadcast(context, request, &budget).await?.responses;
            let parts = responses.into_iter().map(|response| match response {
                Answer::Result(_) => Ran::Done,
                Answer::Error(error) => Ran::after(error),
            });
            Ok(parts.max().unwrap_or(Ran::Done))
        }
        "publish"
        | "subscribe"
        | "unsubscribe"
        | "disconnect"
        | "refresh"
        | "history_remove"
        | "update_presence"
        | "watch_status"
        | "block_user"
        | "unblock_user"
        | "revoke_token"
        | "invalidate_user_tokens" => {
            table::call(context, method, body, &budget).await.map(|_| Ran::Done)
        }
        _ => Ok(Ran::Failed("a queue takes only the API's methods that change something".into())),
    }
}
