//! Joins, logins and their clearing up on a Cluster, where each spans several slots.
//!
//! An entry on the node's roster is written before its claim, and removed well after it. So whatever
//! step a node dies at, its roster names all that it may have left. Every step is safe to repeat.
//!
//! An entry says where its claim is: `CLIENT:CHANNEL` for a member, `CLIENT{USER}DEVICE` for a device.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep};

use super::RedisStore;
use super::client::{Op, op};
use super::data_loss::DOUBT;
use super::heartbeat::{INTERVAL, parse_node};
use super::names::tag;
use super::roster::{Claim, Roster, accepted_at, claims_device, parse_login_result};
use super::streams::SLICE;
use crate::{LeaveReason, Login, LoginResult, Result, check_deadline, default_deadline};

/// The field of the claim that an entry stands for.
pub(super) fn field_of(entry: &str) -> &str {
    split_device(entry).map_or(entry, |(client, ..)| client)
}

/// Returns the client, the user's tag and the device.
fn split_device(entry: &str) -> Option<(&str, &str, &str)> {
    let (client, rest) = entry.split_once('{').filter(|(client, _)| !client.contains(':'))?;
    rest.split_once('}').map(|(user, device)| (client, user, device))
}

fn device_entry(client: impl std::fmt::Display, Login { user, device, .. }: &Login) -> String {
    format!("{client}{{{}}}{device}", tag(user))
}

fn entry_of(field: &str, claim: &Claim) -> String {
    match claim {
        Claim::Member(..) => field.into(),
        Claim::Device(login) => device_entry(field, login),
    }
}

/// Removes an entry's claim for good. Its first argument is the claim's tag.
fn release_op(entry: &str) -> Op {
    match split_device(entry) {
        Some((client, user, device)) => op!("free_device", user, device, client),
        None => op!("remove_claim", tag(entry.split_once(':').unwrap_or_default().1), "", entry),
    }
}

impl RedisStore {
    pub(super) fn add_entry(&self, entry: &str) -> impl Future<Output = Result<()>> + use<> {
        self.client.run(op!("add_entry", self.names.uid.to_string(), entry), default_deadline())
    }

    /// An earlier connection of the device is told to close before this one takes its place.
    pub(super) async fn log_in_on_cluster(&self, login: &Login) -> Result<LoginResult> {
        let (Login { user, client, .. }, deadline) = (login, default_deadline());
        let device = if claims_device(login) { &login.device } else { "" };
        if claims_device(login) {
            self.add_entry(&device_entry(client, login)).await?;
        }
        let (accepted, mut evicted) = (accepted_at(login), String::new());
        loop {
            check_deadline(deadline)?;
            let take = op!("take_device", tag(user), device, client.to_string(), accepted, evicted);
            let reply: Vec<String> = self.send_login(login, take)?.await?;
            let [holder, its_accepted, node] = &reply[..] else {
                return parse_login_result(&reply.concat());
            };
            let evict = op!("evict", node, holder, user, *its_accepted > accepted);
            if !self.client.run::<bool>(evict, deadline).await? {
                return Ok(LoginResult::Superseded);
            }
            // A node that has missed the message finds its roster short, and logs the holder in again.
            let remove = op!("remove_entries", node, device_entry(holder, login));
            self.client.run::<()>(remove, deadline).await?;
            evicted.clone_from(holder);
        }
    }

    pub(super) fn release_on_cluster(
        &self,
        roster: &mut Roster,
        field: &str,
        claim: &Claim,
        reason: LeaveReason,
    ) {
        let entry = entry_of(field, claim);
        let release = self.note_release(roster, &entry);
        let (Claim::Member(member, identity), LeaveReason::Moving) = (claim, reason) else {
            return self.repair_if_failed(entry, self.client.run(release, default_deadline()));
        };
        // First the note by which some node removes the member if it does not come back.
        let (client, tag) = (self.client.clone(), tag(&member.channel));
        let noted =
            client.run::<()>(op!("note_parked", format!("{tag}}}{identity}")), default_deadline());
        let park = op!("remove_claim", tag, identity, field);
        self.repair_if_failed(entry, async move {
            client.run(if noted.await.is_ok() { park } else { release }, default_deadline()).await
        });
    }

    /// Returns the operation that releases the entry's claim. The entry stays for as long as a
    /// failover could bring the claim back.
    pub(super) fn note_release(&self, roster: &mut Roster, entry: &str) -> Op {
        roster.released.insert(entry.into(), Instant::now());
        release_op(entry)
    }

    /// Those that only one of the two rosters has, and those in the slots of a former master.
    pub(super) fn entries_to_restate(&self, entered: &BTreeSet<String>) -> Vec<String> {
        let (slots, roster) = (std::mem::take(&mut self.doubts.lock().slots), self.roster.lock());
        let has_doubts = !slots.is_empty();
        let is_doubtful = |entry: &String| {
            has_doubts && slots.contains(self.names.slot_of_tag(&release_op(entry).arguments[0]))
        };
        let claimed = roster.claims.iter().map(|(field, claim)| entry_of(field, claim));
        let lost = claimed.filter(|entry| !entered.contains(entry) || is_doubtful(entry));
        let unknown = entered.iter().filter(|entry| {
            !roster.claims.contains_key(field_of(entry)) && !roster.released.contains_key(*entry)
        });
        let revived = roster.released.keys().filter(|entry| is_doubtful(entry));
        lost.chain(unknown.chain(revived).cloned()).collect()
    }

    pub(super) async fn retire_from_cluster(&self) -> Result<()> {
        self.roster_changes_sent().await;
        self.remove_released_entries(Duration::ZERO).await?;
        let sample = op!("sample_roster", self.names.uid.to_string());
        let left: Vec<String> = self.client.run(sample, default_deadline()).await?;
        self.client.run(op!("end_lease", &self.name, left.is_empty()), default_deadline()).await
    }

    /// Does what the heartbeat's script does on a lone Redis. What fails is found again next time.
    pub(super) async fn clean_up_cluster(&self) {
        while self.names.is_cluster() {
            self.share_sightings().await;
            _ = self.remove_released_entries(DOUBT).await;
            if self.clear_overdue().await != Ok(true) {
                sleep(INTERVAL).await;
            }
        }
    }

    async fn remove_released_entries(&self, age: Duration) -> Result<()> {
        let removals: Vec<_> = {
            let Roster { claims, unsent, released, .. } = &mut *self.roster.lock();
            let is_due =
                |entry: &String, at: &mut Instant| at.elapsed() >= age && !unsent.contains(entry);
            let due = released.extract_if(.., is_due).map(|(entry, _)| entry);
            let due: Vec<_> = due.filter(|entry| !claims.contains_key(field_of(entry))).collect();
            let uid = self.names.uid.to_string();
            due.chunks(SLICE).map(|entries| self.remove_entries(&uid, entries)).collect()
        };
        try_join_all(removals).await.map(drop).inspect_err(|_| self.out_of_step.notify_one())
    }

    fn remove_entries(
        &self,
        uid: &str,
        entries: &[String],
    ) -> impl Future<Output = Result<()>> + use<> {
        let remove = op!("remove_entries", uid).with(entries.iter().map(String::as_str));
        self.client.run(remove, default_deadline())
    }

    /// Clears some members who have not come back, and part of one dead node's roster. Returns
    /// whether more may be left.
    async fn clear_overdue(&self) -> Result<bool> {
        let (parked, dead): (Vec<String>, Option<String>) =
            self.client.run(op!("overdue", self.may_bury()), default_deadline()).await?;
        let unparked = join_all(parked.iter().map(|note| self.unpark(note))).await;
        if let Some(dead) = &dead {
            self.bury(dead).await?;
        }
        Ok(dead.is_some() || unparked.iter().any(Result::is_ok))
    }

    async fn unpark(&self, note: &str) -> Result<()> {
        let (tag, identity) = note.split_once('}').unwrap_or_default();
        self.client.run::<()>(op!("unpark", tag, identity), default_deadline()).await?;
        self.client.run(op!("forget_parked", note), default_deadline()).await
    }

    async fn bury(&self, dead: &str) -> Result<()> {
        let uid = parse_node(dead).unwrap_or_default().uid.to_string();
        let entries: Vec<String> =
            self.client.run(op!("sample_roster", uid), default_deadline()).await?;
        if !entries.is_empty() {
            let release =
                |entry: &String| self.client.run::<()>(release_op(entry), default_deadline());
            try_join_all(entries.iter().map(release)).await?;
            self.remove_entries(&uid, &entries).await?;
        }
        if self.client.run(op!("forget_node", dead, entries.is_empty()), default_deadline()).await?
        {
            self.report_dead_node(dead);
        }
        Ok(())
    }
}
