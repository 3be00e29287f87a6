//! `user_status` and `watch_status`.

use neap_engine::{Action, Feature, UserStatus};
use neap_protocol::Error;
use serde::{Deserialize, Serialize};

use super::commands::{Command, send, target_and};
use super::common::{Context, Empty, MethodError, bad_request, because};
use super::request::Body;
use crate::json::{Fields, Id};
use crate::model::MAX_CONTACTS;

#[derive(Debug, Deserialize)]
pub(super) struct Request {
    #[serde(alias = "watch")]
    users: Option<Vec<Id>>,
}

impl Request {
    fn users(self, context: &Context) -> Result<Vec<String>, Error> {
        if !context.settings.load().status.enabled {
            return Err(because(Error::not_available(), "`status.enabled` is off"));
        }
        let users = self.users.ok_or_else(|| bad_request("`users` is missing"))?;
        if users.len() > MAX_CONTACTS {
            return Err(because(
                Error::limit_exceeded(),
                &format!("`users` has over {MAX_CONTACTS} entries"),
            ));
        }
        context.engine.require(Feature::Status)?;
        Ok(users.into_iter().map(Id::into_text).collect())
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Statuses {
    statuses: Vec<Status>,
}

#[derive(Debug, Serialize)]
struct Status {
    user: String,
    online: bool,
    devices: Vec<String>,
    /// In seconds since 1970, or zero if it is not known.
    last_seen: u64,
}

pub(super) async fn user_status(context: &Context, request: Request) -> Result<Statuses, Error> {
    let users = request.users(context)?;
    let found = context.engine.call(|it| it.status.statuses(&users)).await?.found;
    let status = |(user, UserStatus { is_online, devices, last_seen })| Status {
        user,
        online: is_online,
        devices,
        last_seen: last_seen / 1000,
    };
    Ok(Statuses { statuses: users.into_iter().zip(found).map(status).collect() })
}

pub(super) async fn watch_status(
    context: &Context,
    mut body: Body<'_>,
) -> Result<Empty, MethodError> {
    const OWN: &[&str] = target_and!();
    const LIST: &[&str] = &["users", "watch"];

    let mut command: Command = body.part(Fields::only(OWN).ignoring(LIST))?;
    let request: Request = body.part(Fields::only(LIST).ignoring(OWN))?;
    let target = command.target(body, &[])?;
    send(context, target, Action::Watch(request.users(context)?)).await
}
