//! The members and devices that this node has entered in Redis. Its own list is the true one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use futures::future::try_join_all;
use neap_protocol::{ClientInfo, Disconnect, Error};
use prost::Message;

use super::RedisStore;
use super::client::{Op, op};
use super::names::tag;
use super::streams::SLICE;
use crate::default_deadline;
use crate::{LeaveReason, Login, LoginResult, Member, MemberUpdate, Result, member_bytes};

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// By their fields in Redis. A device's is its client's id.
    claims: BTreeMap<String, Claim>,
    /// The fields of the members whose latest change Redis may not have.
    unsent: BTreeSet<String>,
    /// The node is stopping, and its heartbeat must not enter it again.
    pub(super) is_retired: bool,
}

#[derive(Debug, Clone)]
enum Claim {
    /// With the operation that enters it.
    Member(Op, Box<Member>),
    Device(Login),
}

pub(super) fn member_field(client: &str, channel: &str) -> String {
    format!("{client}:{channel}")
}

fn login_op(Login { user, device, client, accepted }: &Login) -> Op {
    let accepted = accepted.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    // Padded, so that the script can compare it as text.
    let (client, accepted) = (client.to_string(), format!("{:020}", accepted.as_nanos()));
    op!("login", client, user, tag(user), device, client, accepted)
}

/// Only the script's own word for it lets a client in.
fn parse_admission(reply: &str) -> Result<LoginResult> {
    match reply {
        "admitted" => Ok(LoginResult::Admitted),
        "blocked" => Ok(LoginResult::Blocked),
        "superseded" => Ok(LoginResult::Superseded),
        _ => Err(Error::internal()),
    }
}

impl Roster {
    pub(super) fn members(&self) -> Vec<Member> {
        let member = |claim: &Claim| match claim {
            Claim::Member(_, member) => Some(Member::clone(member)),
            Claim::Device(_) => None,
        };
        self.claims.values().filter_map(member).collect()
    }

    pub(super) fn add_member(&mut self, member: Member) -> Op {
        let Member { ref channel, info, visibility: shown } = member.clone();
        let device = match self.claims.get(&info.client) {
            Some(Claim::Device(login)) => &login.device,
            _ => "",
        };
        let (field, user) = (member_field(&info.client, channel), info.user.clone());
        let identity =
            if user.is_empty() { String::new() } else { format!("{{{}}}{device}", tag(&user)) };
        // Protobuf merges messages that follow each other, so the script can swap the id alone.
        let id = ClientInfo::default().client(info.client.clone()).encode_to_vec();
        let about = info.client(String::new()).encode_to_vec();
        let op = op!(
            "join",
            field,
            tag(channel),
            id,
            about,
            user,
            identity,
            shown.presence,
            shown.announce
        );
        self.claims.insert(field, Claim::Member(op.clone(), member.into()));
        op
    }

    pub(super) fn add_login(&mut self, login: Login) -> Op {
        let op = login_op(&login);
        if !login.user.is_empty() && !login.device.is_empty() {
            self.claims.insert(login.client.to_string(), Claim::Device(login));
        }
        op
    }
}

impl RedisStore {
    /// Each change to the roster is queued under the roster's lock, so Redis gets them in order.
    pub(super) fn add_member(&self, member: Member) -> impl Future<Output = Result<()>> + use<> {
        let mut roster = self.roster.lock();
        self.client.run(roster.add_member(member), default_deadline())
    }

    pub(super) async fn admit(&self, login: Login) -> Result<LoginResult> {
        let reply = {
            let mut roster = self.roster.lock();
            self.client.run::<String>(roster.add_login(login), default_deadline())
        };
        parse_admission(&reply.await?)
    }

    pub(super) fn change_member(&self, update: MemberUpdate) {
        let field = member_field(&update.info.client, &update.channel);
        let mut roster = self.roster.lock();
        let before = match roster.claims.get(&field) {
            Some(Claim::Member(_, member)) => Some(member.visibility),
            _ => None,
        };
        if let Some(member) = update.apply(before) {
            self.send_or_repair(field, Op { name: "put_member", ..roster.add_member(member) });
        }
    }

    pub(super) fn release(&self, field: String, reason: LeaveReason) {
        let mut roster = self.roster.lock();
        if roster.claims.remove(&field).is_some() {
            let op = op!("release", field, reason == LeaveReason::Moving);
            self.send_or_repair(field, op);
        }
    }

    /// Queues a change that no caller waits for. If it fails, the field is sent again later.
    fn send_or_repair(&self, field: String, op: Op) {
        let sent = self.client.run::<()>(op, default_deadline());
        let (roster, out_of_step) = (Arc::clone(&self.roster), Arc::clone(&self.out_of_step));
        self.fanout.timer().0.spawn(async move {
            if sent.await.is_err() {
                roster.lock().unsent.insert(field);
                out_of_step.notify_one();
            }
        });
    }

    /// Reads one page after the other. A member who joins or leaves meanwhile may be listed or not.
    pub(super) async fn members(&self, channel: &str, max_bytes: usize) -> Result<Vec<ClientInfo>> {
        let limit = max_bytes / member_bytes(&ClientInfo::default());
        let (mut members, mut room, mut cursor) = (BTreeMap::new(), max_bytes, 0_u64);
        loop {
            let op = op!("members", tag(channel), cursor, limit, max_bytes);
            let page: Option<(u64, Vec<_>)> = self.client.run(op, default_deadline()).await?;
            let (next, entries) = page.ok_or_else(Error::limit_exceeded)?;
            for (id, about) in entries {
                let info = ClientInfo::decode(&<[Vec<u8>]>::concat(&[id, about])[..])
                    .map_err(|_| Error::internal())?;
                let bytes = member_bytes(&info);
                // A scan may return a member twice.
                if members.insert(info.client.clone(), info).is_none() {
                    room = room.checked_sub(bytes).ok_or_else(Error::limit_exceeded)?;
                }
            }
            if next == 0 {
                return Ok(members.into_values().collect());
            }
            cursor = next;
        }
    }

    /// Removes from Redis what this node no longer has, and enters what Redis no longer has.
    pub(super) async fn reconcile_roster(&self) -> Result<()> {
        let (mut entered, mut cursor) = (BTreeSet::new(), 0);
        loop {
            let (next, fields): (u64, Vec<String>) =
                self.client.run(op!("roster", cursor), default_deadline()).await?;
            entered.extend(fields);
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
        let claimed: BTreeSet<_> = self.roster.lock().claims.keys().cloned().collect();
        let unsent = self.roster.lock().unsent.clone();
        let differing: Vec<_> = claimed.symmetric_difference(&entered).chain(&unsent).collect();
        for slice in differing.chunks(SLICE) {
            try_join_all(slice.iter().map(|field| self.restate(field))).await?;
        }
        Ok(())
    }

    /// Looks at the claim and queues its operation in one step, so it cannot undo a later change.
    async fn restate(&self, field: &str) -> Result<()> {
        let (claim, was_unsent, sent) = {
            let mut roster = self.roster.lock();
            let (claim, was_unsent) =
                (roster.claims.get(field).cloned(), roster.unsent.remove(field));
            let op = match claim.clone() {
                None => op!("release", field, false),
                Some(Claim::Member(join, _)) if was_unsent => Op { name: "put_member", ..join },
                Some(Claim::Member(join, _)) => join,
                Some(Claim::Device(login)) => login_op(&login),
            };
            (claim, was_unsent, self.client.run::<Option<String>>(op, default_deadline()))
        };
        let reply = sent.await.inspect_err(|_| {
            self.roster.lock().unsent.extend(was_unsent.then(|| field.to_owned()));
        })?;
        let Some(Claim::Device(login)) = claim else { return Ok(()) };
        let cause = match parse_admission(&reply.unwrap_or_default())? {
            LoginResult::Admitted => return Ok(()),
            LoginResult::Superseded => Disconnect::connection_limit(),
            LoginResult::Blocked => Disconnect::force_disconnect(),
        };
        self.close(login.user, login.client.to_string(), cause);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_reply_to_a_login_is_a_temporary_error() {
        assert_eq!(parse_admission("admitted"), Ok(LoginResult::Admitted));
        for reply in ["", "OK", "revoked"] {
            assert!(parse_admission(reply).unwrap_err().temporary, "{reply}");
        }
    }
}
