//! Reads a reply, and decides whether it allows the call, refuses it, or is not clear.

use neap_protocol::{Disconnect, Error};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::backend::{Call, Failure, Rejection};
use crate::json::{self, Fields, Meaning, UnknownField, UnknownFields};
use crate::model::ResultFields;

/// The `result` in a reply's body, if it has one. `strict` is the setting `backend.strict`.
pub(super) fn parse(
    call: Call,
    body: &[u8],
    strict: bool,
) -> Result<Option<ResultFields>, Failure> {
    #[derive(Deserialize)]
    struct Reply<'a> {
        disconnect: Option<Disconnect>,
        error: Option<Error>,
        #[serde(borrow)]
        result: Option<&'a RawValue>,
    }

    let mut unknown = UnknownFields::default();
    let report = |unknown: &UnknownFields, strict| {
        unknown.report(format_args!("the backend's {call} reply"), "backend.strict", strict)
    };
    let reply: Reply<'_> = json::object(body, Fields::ALL, &mut unknown)
        .map_err(|error| format!("bad reply: {error}"))?;
    let rejection = reply.disconnect.map(Rejection::Disconnect);
    if let Some(rejection) = rejection.or(reply.error.map(Rejection::Error)) {
        // A refusal stands even when strict, since a failure in its place would extend a connection.
        report(&unknown, false)?;
        return Err(rejection.into());
    }
    let read = |result: &RawValue| json::value(result.get().as_bytes(), fields(call), &mut unknown);
    let result = reply.result.map(read).transpose().map_err(|it| format!("bad result: {it}"))?;
    // Without a result, these calls already say no.
    let is_no =
        result.is_none() && matches!(call, Call::Connect | Call::Refresh | Call::SubRefresh);
    if !is_no && call != Call::Rpc {
        refuse_doubt(call, result.as_ref(), &unknown)?;
    }
    report(&unknown, strict && !is_no)?;
    Ok(result)
}

/// The fields of a call's result. The ignored ones are Centrifugo's, and are harmless to skip.
fn fields(call: Call) -> Fields {
    match call {
        Call::Connect => Fields::only(&[
            "user",
            "device",
            "expire_at",
            "info",
            "b64info",
            "data",
            "b64data",
            "meta",
            "channels",
            "subs",
            "watch",
            "caps",
        ])
        .ignoring(&["labels"]),
        Call::Refresh => Fields::only(&["expired", "expire_at", "info", "b64info", "meta"]),
        Call::Subscribe => Fields::only(ResultFields::GRANT),
        Call::SubRefresh => Fields::only(&["expired", "expire_at", "info", "b64info"]),
        Call::Publish => Fields::only(&[
            "data",
            "b64data",
            "skip_history",
            "tags",
            "idempotency_key",
            "version",
            "version_epoch",
        ])
        .ignoring(&["delta"]),
        Call::Rpc | Call::Events => Fields::only(&["data", "b64data"]),
    }
}

/// Fails if a reply that would allow something may have been meant to refuse or limit it.
fn refuse_doubt(
    call: Call,
    result: Option<&ResultFields>,
    unknown: &UnknownFields,
) -> Result<(), String> {
    const REMEDY: &str = "allow with `result`, and refuse with `error` or `disconnect`";
    if let Some(field) = unknown.iter().find(|field| may_refuse(field)) {
        return Err(format!("unknown field {field} may be a refusal; {REMEDY}"));
    }
    let Some(result) = result else {
        let says_yes = unknown.iter().any(|it| it.meaning == Meaning::Success && is_verdict(it));
        let is_reason = |it: &&UnknownField| {
            it.meaning != Meaning::Success && it.is_set() && it.is_named(REASONS)
        };
        return match unknown.iter().find(is_reason).filter(|_| !says_yes) {
            Some(field) => Err(format!("it has {field} and no `result`; {REMEDY}")),
            None => Ok(()),
        };
    };
    if let Some((field, _)) = unknown.resembling(&["server_tags_filter"]) {
        return Err(format!("{field} is not supported, and the client would get everything"));
    }
    match unknown.resembling(result.missing_expiry()) {
        Some((field, name)) if matches!(call, Call::Refresh | Call::SubRefresh) => {
            Err(format!("unknown field {field} resembles `{name}`, without which nothing expires"))
        }
        _ => Ok(()),
    }
}

/// The names under which web frameworks and their users say yes or no.
const SWITCHES: &[&str] = &["ok", "success", "allow", "allowed", "authorized"];
const STATUSES: &[&str] = &["status", "status_code", "code"];
/// The names under which web frameworks give the reason for a refusal.
const REASONS: &[&str] = &["detail", "message", "reason"];

fn is_verdict(field: &UnknownField) -> bool {
    field.is_named(SWITCHES) || field.is_named(STATUSES)
}

fn may_refuse(field: &UnknownField) -> bool {
    const REFUSALS: &[&str] =
        &["err", "error_code", "error_message", "expired", "deny", "denied", "forbidden"];
    match field.meaning {
        Meaning::Blank => false,
        Meaning::False => is_verdict(field),
        Meaning::Failure if is_verdict(field) => true,
        _ => field.is_named(REFUSALS) || field.resembles("error") || field.resembles("disconnect"),
    }
}
