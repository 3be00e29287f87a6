//! Asks the engine whether a user may come in, and whether a token still counts.

use std::time::{Instant, SystemTime};

use neap_engine::{Engine, Hold, LoginResult, Refusal, Standing, TokenFacts};
use neap_protocol::{Disconnect, Error};
use uuid::Uuid;

use super::worker::Worker;
use crate::auth::TokenError;
use crate::backend::Rejection;

const BLOCKED: Refusal = Refusal::new("a user is blocked", "block_user");
const REVOKED: Refusal =
    Refusal::new("a token has been revoked", "revoke_token, invalidate_user_tokens");
const REVOKED_WITHOUT_TIME: Refusal = Refusal::new(
    "a token without `iat` has been revoked; give new tokens one, or they count as older than any revocation",
    "invalidate_user_tokens",
);
const TOO_MANY: Refusal =
    Refusal::new("a user has too many connections", "clients.max_connections_per_user");

pub(super) struct Attempt {
    pub(super) user: String,
    pub(super) device: String,
    pub(super) client: Uuid,
    pub(super) accepted: SystemTime,
    pub(super) token: Option<TokenFacts>,
    pub(super) counted: Option<Box<(Hold, usize)>>,
}

/// The login comes last, so that a client who is refused does not replace its device's connection.
pub(super) async fn log_in(worker: &Worker, attempt: Attempt) -> Result<LoginResult, Rejection> {
    let (Attempt { user, device, client, accepted, token, counted }, engine) =
        (attempt, &worker.shared.engine);
    let _permit = worker.permits.recovery().await.map_err(Rejection::Error)?;
    match standing(engine, &user, token).await.map_err(Rejection::Error)? {
        Standing::Good if user.is_empty() => return Ok(LoginResult::Admitted),
        Standing::Good => {}
        Standing::Blocked => return Ok(LoginResult::Blocked),
        Standing::Revoked => return Err(Rejection::Error(Error::token_expired())),
    }
    if let Some((hold, limit)) = counted.map(|it| *it)
        && !engine.call(|it| it.status.admit(hold, limit)).await.map_err(Rejection::Error)?
    {
        TOO_MANY.log(Instant::now());
        return Err(Rejection::Disconnect(Disconnect::connection_limit()));
    }
    let login = worker.shared.settings.clients.login(&user, &device, client, accepted);
    engine.call(|it| it.users.login(login)).await.map_err(Rejection::Error)
}

/// For a token that a connected client presents.
pub(super) async fn check_token(
    engine: &Engine,
    user: &str,
    token: Option<TokenFacts>,
) -> Result<(), TokenError> {
    match standing(engine, user, token).await {
        Ok(Standing::Good) => Ok(()),
        Ok(Standing::Blocked | Standing::Revoked) => Err(TokenError::Expired),
        Err(_) => Err(TokenError::Unavailable),
    }
}

async fn standing(
    engine: &Engine,
    user: &str,
    token: Option<TokenFacts>,
) -> Result<Standing, Error> {
    if !engine.may_have_denials() {
        return Ok(Standing::Good);
    }
    let standing = engine.call(|it| it.users.standing(user, token)).await?;
    match standing {
        Standing::Good => {}
        Standing::Blocked => BLOCKED.log(Instant::now()),
        Standing::Revoked if token.is_some_and(|it| it.issued_at == 0) => {
            REVOKED_WITHOUT_TIME.log(Instant::now())
        }
        Standing::Revoked => REVOKED.log(Instant::now()),
    }
    Ok(standing)
}
