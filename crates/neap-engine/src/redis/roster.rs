//! The members and devices that this node has entered in Redis. Its own list is the true one.
//!
//! Redis has a copy of the list, by which another node clears up if this one dies. On a lone Redis,
//! one operation changes both a claim and that copy. `cluster_roster.rs` has the steps on a Cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures::future::join_all;
use neap_protocol::{ClientInfo, Disconnect, Error};
use prost::Message;
use tokio::time::Instant;

use super::RedisStore;
use super::client::{Op, op};
use super::names::tag;
use super::streams::SLICE;
use crate::{LeaveReason, Login, LoginResult, Member, MemberUpdate, Result, default_deadline};

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// By their fields. A device's is its client's id.
    pub(super) claims: BTreeMap<String, Claim>,
    /// The fields of the claims whose latest change Redis may not have.
    pub(super) unsent: BTreeSet<String>,
    /// On a Cluster: the entries of released claims that are still in Redis's copy, and since when.
    pub(super) released: BTreeMap<String, Instant>,
    /// On a Cluster: the fields of updated members that are sent once their entries are written.
    awaiting_entry: BTreeSet<String>,
    /// The fields of the devices that may have been blocked while the node counted as dead.
    maybe_blocked: BTreeSet<String>,
    /// The node is stopping, and its heartbeat must not enter it again.
    pub(super) is_retired: bool,
}

#[derive(Debug, Clone)]
pub(super) enum Claim {
    /// With its identity: its user and device, by which a moving member is found again.
    Member(Box<Member>, String),
    Device(Login),
}

pub(super) fn member_field(client: &str, channel: &str) -> String {
    format!("{client}:{channel}")
}

/// `name` is `join`, `put_member` or `change_member`.
pub(super) fn member_op(name: &'static str, member: &Member, identity: &str) -> Op {
    let Member { channel, info, visibility: shown, state } = member;
    // Protobuf merges messages that follow each other, so the script can swap the id or the state alone.
    let id = ClientInfo::default().client(info.client.clone()).encode_to_vec();
    let about = info.clone().client(String::new()).chan_info(Bytes::new()).encode_to_vec();
    let chan_info = if state.is_empty() { &info.chan_info } else { state };
    let chan_info = ClientInfo::default().chan_info(chan_info.clone()).encode_to_vec();
    let announced = match (shown.announce, shown.by_user) {
        (false, _) => "0",
        (true, false) => "1",
        (true, true) => "user",
    };
    let (field, tag) = (member_field(&info.client, channel), tag(channel));
    Op {
        name,
        ..op!(
            "",
            field,
            tag,
            id,
            about,
            info.user,
            identity,
            shown.presence,
            announced,
            chan_info,
            !state.is_empty()
        )
    }
}

/// Padded, so that the script can compare it as text.
pub(super) fn accepted_at(login: &Login) -> String {
    let accepted = login.accepted.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    format!("{:020}", accepted.as_nanos())
}

fn login_op(login: &Login) -> Op {
    let (Login { user, device, .. }, client) = (login, login.client.to_string());
    op!("login", client, user, tag(user), device, client, accepted_at(login))
}

/// Only the script's own word for it lets a client in.
pub(super) fn parse_login_result(reply: &str) -> Result<LoginResult> {
    match reply {
        "admitted" => Ok(LoginResult::Admitted),
        "blocked" => Ok(LoginResult::Blocked),
        "superseded" => Ok(LoginResult::Superseded),
        _ => Err(Error::internal()),
    }
}

/// An anonymous user's device does not count.
pub(super) fn claims_device(login: &Login) -> bool {
    !login.user.is_empty() && !login.device.is_empty()
}

impl Roster {
    pub(super) fn members(&self) -> Vec<Member> {
        let member = |claim: &Claim| match claim {
            Claim::Member(member, _) => Some(Member::clone(member)),
            Claim::Device(_) => None,
        };
        self.claims.values().filter_map(member).collect()
    }

    /// Returns its field.
    pub(super) fn add_member(&mut self, member: Member) -> String {
        let ClientInfo { client, user, .. } = &member.info;
        let device = match self.claims.get(client) {
            Some(Claim::Device(login)) => &login.device,
            _ => "",
        };
        let identity =
            if user.is_empty() { String::new() } else { format!("{{{}}}{device}", tag(user)) };
        let field = member_field(client, &member.channel);
        self.claims.insert(field.clone(), Claim::Member(member.into(), identity));
        field
    }

    /// Has the next repair close every device that has been blocked.
    pub(super) fn doubt_logins(&mut self) {
        let devices = self.claims.iter().filter(|(_, claim)| matches!(claim, Claim::Device(_)));
        self.maybe_blocked.extend(devices.map(|(field, _)| field.clone()));
    }

    pub(super) fn add_login(&mut self, login: Login) {
        if claims_device(&login) {
            self.claims.insert(login.client.to_string(), Claim::Device(login));
        }
    }
}

/// Each operation is queued under the roster's lock, so that it cannot undo a later change.
impl RedisStore {
    pub(super) async fn add_member(&self, member: Member) -> Result<()> {
        let field = self.roster.lock().add_member(member);
        self.enter_member(&field, "join").await
    }

    async fn enter_member(&self, field: &str, op_name: &'static str) -> Result<()> {
        if self.names.is_cluster() {
            self.add_entry(field).await?;
        }
        let sent = self.send_member(&self.roster.lock(), field, op_name);
        sent.await
    }

    /// Does nothing if the member has left meanwhile.
    fn send_member(
        &self,
        roster: &Roster,
        field: &str,
        op_name: &'static str,
    ) -> impl Future<Output = Result<()>> + use<> {
        let sent = match roster.claims.get(field) {
            Some(Claim::Member(member, identity)) => {
                Some(self.client.run(member_op(op_name, member, identity), default_deadline()))
            }
            _ => None,
        };
        async move {
            let Some(sent) = sent else { return Ok(()) };
            sent.await
        }
    }

    pub(super) async fn log_in(&self, login: Login) -> Result<LoginResult> {
        // The script checks for blocks only under the name that the login claims.
        if let Some(device) = &login.own_device
            && self.is_blocked(&login.user, device).await?
        {
            return Ok(LoginResult::Blocked);
        }
        self.roster.lock().add_login(login.clone());
        self.enter_login(&login).await
    }

    async fn enter_login(&self, login: &Login) -> Result<LoginResult> {
        if self.names.is_cluster() {
            return self.log_in_on_cluster(login).await;
        }
        let sent = self.send_login::<String>(login, login_op(login))?;
        parse_login_result(&sent.await?)
    }

    /// Fails if the client has logged out meanwhile.
    pub(super) fn send_login<T: redis::FromRedisValue>(
        &self,
        login: &Login,
        op: Op,
    ) -> Result<impl Future<Output = Result<T>> + use<T>> {
        let roster = self.roster.lock();
        let is_wanted =
            !claims_device(login) || roster.claims.contains_key(&login.client.to_string());
        is_wanted.then(|| self.client.run(op, default_deadline())).ok_or_else(Error::internal)
    }

    pub(super) fn change_member(&self, update: MemberUpdate) {
        let field = member_field(&update.info.client, &update.channel);
        let mut roster = self.roster.lock();
        let before = match roster.claims.get(&field) {
            Some(Claim::Member(member, _)) => Some((member.visibility, member.state.clone())),
            _ => None,
        };
        let (is_new, op_name) = (
            before.is_none(),
            if update.state.is_empty() { "put_member" } else { "change_member" },
        );
        let Some(member) = update.apply(before) else { return };
        roster.add_member(member);
        let may_lack_entry =
            is_new || roster.awaiting_entry.contains(&field) || roster.unsent.contains(&field);
        if may_lack_entry && self.names.is_cluster() {
            roster.awaiting_entry.insert(field.clone());
            return self
                .repair_if_failed(field.clone(), self.put_member_after_entry(field, op_name));
        }
        let sent = self.send_member(&roster, &field, op_name);
        self.repair_if_failed(field, sent);
    }

    /// Queues the entry at once. The member is sent as it is when that has been written.
    fn put_member_after_entry(
        &self,
        field: String,
        op_name: &'static str,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (added, store) = (self.add_entry(&field), self.this.clone());
        async move {
            let added = added.await;
            let store = store.upgrade().ok_or_else(Error::internal)?;
            let sent = {
                let mut roster = store.roster.lock();
                // A member who has left and joined again meanwhile must be announced by that join.
                if !roster.awaiting_entry.remove(&field) {
                    return added;
                }
                added.map(|()| store.send_member(&roster, &field, op_name))?
            };
            sent.await
        }
    }

    pub(super) fn release_claim(&self, field: String, reason: LeaveReason) {
        let mut roster = self.roster.lock();
        let Some(claim) = roster.claims.remove(&field) else { return };
        roster.maybe_blocked.remove(&field);
        if self.names.is_cluster() {
            roster.awaiting_entry.remove(&field);
            return self.release_on_cluster(&mut roster, &field, &claim, reason);
        }
        let release = op!("release", field, reason == LeaveReason::Moving);
        self.repair_if_failed(field, self.client.run(release, default_deadline()));
    }

    /// For a change that no caller waits for.
    pub(super) fn repair_if_failed(
        &self,
        entry: String,
        sent: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let (roster, out_of_step) = (Arc::clone(&self.roster), Arc::clone(&self.out_of_step));
        let in_flight = self.roster_changes.subscribe();
        self.fanout.timer().0.spawn(async move {
            if sent.await.is_err() {
                roster.lock().unsent.insert(entry);
                out_of_step.notify_one();
            }
            drop(in_flight);
        });
    }

    /// Waits for the changes that no caller waits for.
    pub(super) async fn roster_changes_sent(&self) {
        self.roster_changes.closed().await;
    }

    /// Removes from Redis what this node no longer has, and enters what Redis no longer has.
    pub(super) async fn reconcile_roster(&self) -> Result<()> {
        let (mut entered, mut cursor) = (BTreeSet::new(), 0);
        loop {
            let (next, entries): (u64, Vec<String>) =
                self.client.run(op!("roster", cursor), default_deadline()).await?;
            entered.extend(entries);
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
        let differing: Vec<_> = match self.names.is_cluster() {
            true => self.entries_to_restate(&entered),
            false => {
                let claimed: BTreeSet<_> = self.roster.lock().claims.keys().cloned().collect();
                claimed.symmetric_difference(&entered).cloned().collect()
            }
        };
        let mut entries = self.roster.lock().unsent.clone();
        entries.extend(differing);
        if !self.names.is_cluster() {
            entries.extend(self.roster.lock().maybe_blocked.iter().cloned());
        }
        let mut outcome = Ok(());
        for slice in Vec::from_iter(entries).chunks(SLICE) {
            let results = join_all(slice.iter().map(|entry| self.restate(entry))).await;
            outcome = outcome.and(results.into_iter().collect());
        }
        outcome
    }

    /// Brings Redis in line with this node for one entry. If that fails, it counts as unsent.
    async fn restate(&self, entry: &str) -> Result<()> {
        let field = super::cluster_roster::field_of(entry);
        let (claim, was_unsent, released) = {
            let mut roster = self.roster.lock();
            let claim = roster.claims.get(field).cloned();
            let released = claim.is_none().then(|| {
                let release = match self.names.is_cluster() {
                    true => self.note_release(&mut roster, entry),
                    false => op!("release", field, false),
                };
                self.client.run::<()>(release, default_deadline())
            });
            (claim, roster.unsent.remove(entry), released)
        };
        let outcome = match (claim, released) {
            (Some(Claim::Member(..)), _) => match self.enter_member(field, "join").await {
                Ok(()) if was_unsent => self.enter_member(field, "put_member").await,
                joined => joined,
            },
            (Some(Claim::Device(login)), _) => self.restate_login(login).await,
            (None, released) => released.expect("it was sent above").await,
        };
        outcome.inspect_err(|_| _ = self.roster.lock().unsent.insert(entry.into()))
    }

    async fn restate_login(&self, login: Login) -> Result<()> {
        // Other devices keep their place despite a block, since its `disconnect` has spared them.
        let field = login.client.to_string();
        let is_doubted = self.roster.lock().maybe_blocked.contains(&field);
        let device = login.own_device.as_ref().unwrap_or(&login.device);
        let result = match is_doubted && self.is_blocked(&login.user, device).await? {
            true => LoginResult::Blocked,
            false => self.enter_login(&login).await?,
        };
        self.roster.lock().maybe_blocked.remove(&field);
        let cause = match result {
            LoginResult::Admitted => return Ok(()),
            LoginResult::Superseded => Disconnect::connection_limit(),
            LoginResult::Blocked => Disconnect::force_disconnect(),
        };
        self.close(login.user, field, cause);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_reply_to_a_login_is_a_temporary_error() {
        assert_eq!(parse_login_result("admitted"), Ok(LoginResult::Admitted));
        for reply in ["", "OK", "revoked"] {
            assert!(parse_login_result(reply).unwrap_err().temporary, "{reply}");
        }
    }
}
