//! The members and devices that this node has entered in Redis. Its own list is the true one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use futures::future::try_join_all;
use neap_protocol::{ClientInfo, Disconnect, Error};
use prost::Message;

use super::client::{Op, op};
use super::names::tag;
use super::streams::SLICE;
use super::{RedisEngine, default_deadline};
use crate::engine::{LeaveReason, Login, LoginResult, Member, MemberUpdate, Result, member_bytes};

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

impl RedisEngine {
    pub(super) async fn admit(&self, login: Op) -> Result<LoginResult> {
        parse_admission(&self.client.run::<String>(login, default_deadline()).await?)
    }

    pub(super) async fn change_member(&self, update: MemberUpdate) {
        let field = member_field(&update.info.client, &update.channel);
        let before = match self.roster.borrow().claims.get(&field) {
            Some(Claim::Member(_, member)) => Some(member.visibility),
            _ => None,
        };
        let Some(member) = update.apply(before) else { return };
        let join = self.roster.borrow_mut().add_member(member);
        if self
            .client
            .run::<()>(Op { name: "put_member", ..join }, default_deadline())
            .await
            .is_err()
        {
            self.roster.borrow_mut().unsent.insert(field);
            self.out_of_step.notify_one();
        }
    }

    pub(super) async fn release(&self, field: String, leave_reason: LeaveReason) {
        if self.roster.borrow_mut().claims.remove(&field).is_some() {
            let op = op!("release", field, leave_reason == LeaveReason::Moving);
            if self.client.run::<()>(op, default_deadline()).await.is_err() {
                self.out_of_step.notify_one();
            }
        }
    }

    pub(super) async fn members(&self, channel: &str, max_bytes: usize) -> Result<Vec<ClientInfo>> {
        let limit = max_bytes / member_bytes(&ClientInfo::default());
        let entries: Option<Vec<(Vec<u8>, Vec<u8>)>> =
            self.client.run(op!("members", tag(channel), limit), default_deadline()).await?;
        let entries = entries.ok_or_else(Error::limit_exceeded)?.into_iter();
        let members = entries.map(|(id, about)| ClientInfo::decode(&[id, about].concat()[..]));
        let members: Vec<_> = members.collect::<Result<_, _>>().map_err(|_| Error::internal())?;
        let fits = members.iter().map(member_bytes).sum::<usize>() <= max_bytes;
        fits.then_some(members).ok_or_else(Error::limit_exceeded)
    }

    /// Removes from Redis what this node no longer has, and enters what Redis no longer has.
    pub(super) async fn reconcile_roster(&self) -> Result<()> {
        let (mut entered, mut cursor) = (BTreeSet::new(), 0);
        loop {
            let (next, entries): (u64, Vec<(String, Vec<u8>)>) =
                self.client.run(op!("roster", cursor), default_deadline()).await?;
            entered.extend(entries.into_iter().map(|(field, _)| field));
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
        let claimed: BTreeSet<_> = self.roster.borrow().claims.keys().cloned().collect();
        let unsent = self.roster.borrow().unsent.clone();
        let differing: Vec<_> = claimed.symmetric_difference(&entered).chain(&unsent).collect();
        for slice in differing.chunks(SLICE) {
            try_join_all(slice.iter().map(|field| self.restate(field))).await?;
        }
        Ok(())
    }

    /// Looks at the claim and queues its operation in one step, so it cannot undo a later change.
    async fn restate(&self, field: &str) -> Result<()> {
        let claim = self.roster.borrow().claims.get(field).cloned();
        let was_unsent = self.roster.borrow_mut().unsent.remove(field);
        match claim {
            None => self.client.run(op!("release", field, false), default_deadline()).await,
            Some(Claim::Member(join, _)) if was_unsent => {
                let sent =
                    self.client.run(Op { name: "put_member", ..join }, default_deadline()).await;
                sent.inspect_err(|_| _ = self.roster.borrow_mut().unsent.insert(field.into()))
            }
            Some(Claim::Member(join, _)) => self.client.run(join, default_deadline()).await,
            Some(Claim::Device(login)) => {
                let cause = match self.admit(login_op(&login)).await? {
                    LoginResult::Admitted => return Ok(()),
                    LoginResult::Superseded => Disconnect::connection_limit(),
                    LoginResult::Blocked => Disconnect::force_disconnect(),
                };
                self.close(login.user, login.client.to_string(), cause);
                Ok(())
            }
        }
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
