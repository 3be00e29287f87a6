//! Logs a client in: checks its credentials, registers the login with the engine, and makes its
//! server-side subscriptions.

use std::collections::{BTreeMap, BTreeSet};

use neap_engine::{About, LoginResult, Refusal, TraceKind};
use neap_protocol::{
    ConnectRequest, ConnectResult, Disconnect, Encoding, Error, Reply, SubscribeRequest,
    SubscribeResult,
};

use super::expiry::{expires_and_ttl, lifetime};
use super::in_flight::{
    CommandError, Greeting, Outcome, PendingConnect, Positions, Purpose, Waiting,
};
use super::packed_time::PackedTime;
use super::permission::SubscribePolicy;
use super::subscriptions::Origin;
use super::token_stamp::TokenStamp;
use super::{Call, Phase, Session, Step};
use crate::auth::TokenError;
use crate::backend::{self, Credentials, Grant};
use crate::channel::{Channel, Denied};
use crate::model::EventKind;

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

impl Session {
    pub(super) fn connect(
        &mut self,
        step: &mut Step,
        request: ConnectRequest,
    ) -> Result<Outcome, CommandError> {
        let ConnectRequest { token, data, subs, name, version, headers, .. } = request;
        let wanted = step.settings.backend.emulated_headers().iter().filter_map(|name| {
            let named = |(given, _): &(&String, _)| given.eq_ignore_ascii_case(name.as_str());
            headers.iter().find(named).map(|(_, value)| (name.to_string(), value.clone()))
        });
        self.identity.keep_headers(wanted.collect());
        // With Protobuf, the JavaScript SDK 5.8 may decode an id as an object that equals no other,
        // and then drops every push. An app may rename its SDK, so only known names are trusted.
        self.reads_channel_ids =
            self.format.encoding() == Encoding::Json || matches!(&*name, "go" | "java");

        let call = if !token.is_empty() {
            Call::ConnectionToken(token)
        } else if step.host.backend_has(backend::Call::Connect) {
            let (caller, channels) = (self.identity.caller(), subs.keys().cloned().collect());
            Call::Connect(backend::ConnectRequest { caller, name, version, data, channels })
        } else {
            return self.connect_anonymously(step, subs);
        };
        Ok(Outcome::Wait(Waiting::Credentials(subs), call))
    }

    pub(super) fn connect_by_token(
        &mut self,
        step: &mut Step,
        positions: Positions,
        verdict: Result<Credentials, TokenError>,
    ) -> Result<Outcome, CommandError> {
        let mut credentials =
            verdict.map_err(|error| refuse_token(error, Error::token_expired()))?;
        self.expiry = PackedTime::new(
            lifetime(step, credentials.expire_at).ok_or_else(Error::token_expired)?,
        );
        let in_token = credentials.subscriptions.iter().map(|(name, _)| name.clone()).collect();
        add_former_channels(step, &mut credentials, &positions)?;
        self.sign_in(step, credentials, in_token, positions)
    }

    pub(super) fn connect_by_backend(
        &mut self,
        step: &mut Step,
        positions: Positions,
        credentials: Option<Credentials>,
    ) -> Result<Outcome, CommandError> {
        let Some(credentials) = credentials else {
            return self.connect_anonymously(step, positions);
        };
        self.expiry =
            PackedTime::new(lifetime(step, credentials.expire_at).ok_or_else(Error::expired)?);
        self.is_from_backend = true;
        self.sign_in(step, credentials, BTreeSet::new(), positions)
    }

    fn connect_anonymously(
        &mut self,
        step: &mut Step,
        positions: Positions,
    ) -> Result<Outcome, CommandError> {
        if !step.settings.auth.allow_anonymous {
            self.refuse(step, Refusal::new("a client has no credentials", "auth.allow_anonymous"));
            return Err(Disconnect::bad_request().into());
        }
        let mut credentials = Credentials::default();
        add_former_channels(step, &mut credentials, &positions)?;
        self.sign_in(step, credentials, BTreeSet::new(), positions)
    }

    fn sign_in(
        &mut self,
        step: &mut Step,
        credentials: Credentials,
        in_token: BTreeSet<String>,
        positions: Positions,
    ) -> Result<Outcome, CommandError> {
        let Credentials {
            user, device, info, data, meta, subscriptions, watch, caps, token, ..
        } = credentials;
        let grants = initial_grants(step, &user, subscriptions)?;
        let pending =
            PendingConnect { greeting: Greeting { data, watch }, grants, in_token, positions };
        self.identity.sign_in(&user, &device);
        self.identity.describe(&info, &meta);
        self.token = TokenStamp::new(token);
        self.set_caps(step, caps);
        // The hub learns the user before the engine does, so that a disconnect sent right after the
        // login reaches this session.
        step.host.identify(&user);
        self.phase = Phase::Identified;
        let source = if self.is_from_backend { "the backend" } else { "its token" };
        self.identity.trace(step, TraceKind::Login, "", format_args!("identified by {source}"));
        if user.is_empty() && token.is_none_or(|token| token.id.is_none()) {
            return self.logged_in(step, pending, LoginResult::Admitted);
        }
        let limit = step.settings.clients.max_connections_per_user;
        self.is_counted = limit > 0 && !user.is_empty();
        let counted = self.is_counted.then(|| (self.counted_hold(step), limit).into());
        let call = Call::Login { user, device, client: self.identity.client, token, counted };
        Ok(Outcome::Wait(Waiting::Login(pending), call))
    }

    pub(super) fn logged_in(
        &mut self,
        step: &mut Step,
        PendingConnect { greeting, grants, in_token, mut positions }: PendingConnect,
        login: LoginResult,
    ) -> Result<Outcome, CommandError> {
        match login {
            LoginResult::Admitted => {}
            LoginResult::Superseded => return Err(Disconnect::connection_limit().into()),
            LoginResult::Blocked => return Err(Disconnect::force_disconnect().into()),
        }
        let mut pending = Vec::new();
        for (channel, grant) in grants {
            let SubscribeRequest { recover, epoch, offset, .. } =
                positions.remove(&channel).unwrap_or_default();
            let origin = if in_token.contains(&channel) { Origin::Token } else { Origin::Server };
            let request = SubscribeRequest::default()
                .channel(channel)
                .recover(recover)
                .epoch(epoch)
                .offset(offset);
            pending.extend(self.prepare(step, &request, grant, origin)?);
        }
        if pending.is_empty() {
            return Ok(self.finish_connect(step, greeting, BTreeMap::new()));
        }
        Ok(Self::activate(pending, Purpose::Connect(greeting)))
    }

    pub(super) fn finish_connect(
        &mut self,
        step: &mut Step,
        Greeting { data, watch }: Greeting,
        subs: BTreeMap<String, SubscribeResult>,
    ) -> Outcome {
        self.phase = Phase::Connected;
        self.identity.record(step, EventKind::Connect);
        self.hold_user(step);
        if let Some(users) = watch {
            self.watch(step, users);
        }
        self.schedule_first_ping(step);
        let client_renews = !step.host.backend_has(backend::Call::Refresh);
        let (expires, ttl) = expires_and_ttl(step, self.expiry.get().filter(|_| client_renews));
        let result = ConnectResult::default()
            .client(self.identity.client.to_string())
            .version(VERSION)
            .expires(expires)
            .ttl(ttl)
            .data(data)
            .subs(subs)
            .ping(step.settings.clients.ping_interval.as_secs_f64().ceil() as u32)
            .pong(!self.format.is_one_way());
        Outcome::Reply(Reply::default().connect(result))
    }
}

/// Turns a token's error into the client's. An unreachable key server gives a temporary error, so
/// that the SDK retries.
pub(super) fn refuse_token(error: TokenError, expired: impl Into<CommandError>) -> CommandError {
    match error {
        TokenError::Expired => expired.into(),
        TokenError::Invalid => Disconnect::invalid_token().into(),
        TokenError::Unavailable => Error::internal().into(),
    }
}

/// Adds those of the client's former channels that it could subscribe to by itself.
fn add_former_channels(
    step: &Step,
    credentials: &mut Credentials,
    former: &Positions,
) -> Result<(), CommandError> {
    // One of the allowed channels is kept free for the personal channel.
    let room = step.settings.clients.max_channels.saturating_sub(1);
    for name in former.keys() {
        let channel =
            Channel::resolve(name, step.settings).map_err(|_| Disconnect::bad_request())?;
        if credentials.subscriptions.len() < room
            && channel.fits_regex()
            && matches!(channel.subscribe_policy(&credentials.user), Ok(SubscribePolicy::Allow))
            && credentials.subscriptions.iter().all(|(granted, _)| granted != name)
        {
            credentials.subscriptions.push((name.clone(), Grant::default()));
        }
    }
    Ok(())
}

/// The server-side subscriptions that `user` starts with: the personal channel and those in
/// `granted`.
pub(super) fn initial_grants(
    step: &mut Step,
    user: &str,
    granted: Vec<(String, Grant)>,
) -> Result<BTreeMap<String, Grant>, CommandError> {
    let clients = &step.settings.clients;
    let personal = clients.personal_channel.of(user).map(|name| (name, Grant::default()));
    let mut grants = BTreeMap::new();
    for (name, grant) in personal.into_iter().chain(granted) {
        match Channel::resolve(&name, step.settings)?.check_owner(user) {
            Ok(()) => drop(grants.insert(name, grant)),
            Err(Denied(_, refusal)) => {
                refusal.into_iter().for_each(|it| step.host.refused(it, about(user, &name)))
            }
        }
    }
    if grants.len() > clients.max_channels {
        step.host.refused(super::subscribe::TOO_MANY_CHANNELS, about(user, ""));
        return Err(Disconnect::channel_limit().into());
    }
    Ok(grants)
}

/// For a user whom the session may not have signed in yet.
fn about<'a>(user: &'a str, channel: &'a str) -> About<'a> {
    About { user: user.into(), channel: channel.into(), ..About::default() }
}
