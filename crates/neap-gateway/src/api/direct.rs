//! The API's methods for a program that embeds the gateway.

use neap_protocol::Error;

use super::batch::batch;
use super::methods::{self, Failure, bad_request, because};
use crate::node::Node;

/// Gives the JSON of the result.
pub(crate) async fn call_directly(node: &Node, method: &str, body: &[u8]) -> Result<String, Error> {
    let refusal = |failure| match failure {
        Failure::Malformed(problem) => bad_request(&problem),
        Failure::Refused(error) => error,
    };
    if method == "batch" {
        let replies = batch(node, body).await.map_err(refusal)?;
        return serde_json::to_string(&replies)
            .map_err(|error| because(Error::internal(), &error.to_string()));
    }
    let result = methods::call(node, method, body).await.map_err(refusal)?;
    Ok(Box::<str>::from(result).into())
}
