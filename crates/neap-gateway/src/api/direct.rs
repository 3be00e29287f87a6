//! The API's methods for a program that embeds the gateway.

use neap_protocol::Error;

use super::batch::batch;
use super::budget::Budget;
use super::methods::{self, Failure, because};
use crate::node::Node;

/// Gives the JSON of the result.
pub(crate) async fn call_directly(node: &Node, method: &str, body: &[u8]) -> Result<String, Error> {
    let result = match method {
        "batch" => batch(node, body).await,
        _ => methods::call(node, method, body, &Budget::new()).await,
    };
    String::from_utf8(result.map_err(Failure::into_error)?)
        .map_err(|error| because(Error::internal(), &error.to_string()))
}
