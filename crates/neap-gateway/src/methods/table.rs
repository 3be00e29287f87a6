//! The table of the API's methods. A new method is a function, and one arm in [`call`].

use neap_protocol::Error;

use super::budget::Budget;
use super::common::{Context, Empty, MethodError, encode};
use super::request::Body;
use super::{commands, nodes, publish, reading};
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
            let request = body.read(reading::CHANNEL)?;
            budget.read(|room| reading::presence(context, request, room)).await
        }
        "presence_stats" => {
            encode(reading::presence_stats(context, body.read(reading::CHANNEL)?).await?)
        }
        "history" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|room| reading::history(context, request, room)).await
        }
        "history_remove" => encode(reading::history_remove(context, body).await?),
        "channels" => {
            let request = body.read(Fields::ALL)?;
            budget.read(|_| nodes::channels(context, request)).await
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
