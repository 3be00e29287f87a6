//! The table of the API's methods. A new method is a function, and one arm in [`call`].

use neap_protocol::Error;

use super::budget::Budget;
use super::common::{Context, Empty, MethodError, encode};
use super::request::Body;
use super::{busiest, commands, history, moderation, nodes, presence, publish, status};
use crate::json::Fields;

/// Runs any method but `batch`, and gives the JSON of its result.
pub(super) async fn call(
    context: &Context,
    method: &str,
    text: &[u8],
    budget: &Budget,
) -> Result<Vec<u8>, MethodError> {
    let body = Body::new(context, method, text);
    let result = match method {
        "publish" => encode(publish::publish(context, body.read(publish::PUBLISH)?).await?),
        "broadcast" => {
            encode(publish::broadcast(context, body.read(publish::BROADCAST)?, budget).await?)
        }
        "subscribe" => encode(commands::subscribe(context, body).await?),
        "refresh" => encode(commands::refresh(context, body).await?),
        "unsubscribe" => encode(commands::unsubscribe(context, body).await?),
        "disconnect" => encode(commands::disconnect(context, body).await?),
        "presence" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|room| presence::presence(context, request, room)).await
        }
        "presence_stats" => {
            encode(presence::presence_stats(context, body.read(presence::CHANNEL)?).await?)
        }
        "update_presence" => encode(presence::update_presence(context, body).await?),
        "history" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|room| history::history(context, request, room)).await
        }
        "history_remove" => encode(history::history_remove(context, body).await?),
        "user_status" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|_| status::user_status(context, request)).await
        }
        "watch_status" => encode(status::watch_status(context, body).await?),
        "block_user" => encode(moderation::block_user(context, body).await?),
        "unblock_user" => encode(moderation::unblock_user(context, body).await?),
        "blocks" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|_| moderation::blocks(context, request)).await
        }
        "revoke_token" => encode(moderation::revoke_token(context, body).await?),
        "invalidate_user_tokens" => {
            encode(moderation::invalidate_user_tokens(context, body).await?)
        }
        "channels" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|_| nodes::channels(context, request)).await
        }
        "busiest_channels" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|_| busiest::busiest_channels(context, request)).await
        }
        "connections" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|_| nodes::connections(context, request)).await
        }
        "info" => {
            let Empty {} = body.read(Fields::ALL)?;
            budget.read(|_| nodes::info(context)).await
        }
        _ => Err(Error::method_not_found()),
    };
    Ok(result?)
}
