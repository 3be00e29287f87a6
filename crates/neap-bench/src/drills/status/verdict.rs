//! Compares the backend's events, the API's statuses and the watchers' views with what users did.

use std::time::{Duration, Instant};

use super::Args;
use super::population::{Population, room_name, user_name};
use crate::drills::backend::Events;
use crate::drills::check::Check;

/// How long a node must be silent until it counts as dead.
const NODE_LEASE: Duration = Duration::from_secs(10);
/// How much later than its due time an event may arrive.
const SLACK: Duration = Duration::from_secs(5);
/// The most by which a user's leaving may precede the time that the drill has noted for it.
const EARLY: Duration = Duration::from_millis(100);

/// The users or the rooms, and the events that they get.
struct Kind {
    /// The name of each check, and its type of event.
    begins: (&'static str, &'static str),
    ends: (&'static str, &'static str),
    /// How long after the leaving the second event is due.
    linger: Duration,
    /// The name of each, and since when it is expected to be gone.
    subjects: Vec<(String, Option<Instant>)>,
}

/// The longest that an event may take beyond its `linger`, even after a crash.
pub(super) const MAX_LATENESS: Duration = NODE_LEASE.saturating_add(SLACK);

fn kinds(args: &Args, population: &Population) -> [Kind; 2] {
    let users = population.users.iter().enumerate().map(|(user, it)| (user_name(user), it.left));
    let rooms = population.rooms().map(|it| (room_name(&it), population.vacant_since(&it)));
    [
        Kind {
            begins: ("online", "user_online"),
            ends: ("offline", "user_offline"),
            linger: args.offline_after,
            subjects: users.collect(),
        },
        Kind {
            begins: ("occupied", "occupied"),
            ends: ("vacated", "vacated"),
            linger: args.vacated_after,
            subjects: rooms.collect(),
        },
    ]
}

/// Whether every event that is expected has come.
pub(super) fn has_all_events(args: &Args, population: &Population, events: &Events) -> bool {
    kinds(args, population).iter().all(|kind| {
        kind.subjects.iter().all(|(name, left)| {
            events.has(kind.begins.1, name) && (left.is_none() || events.has(kind.ends.1, name))
        })
    })
}

/// The counts cover the whole run so far. The delays are of those who have left since `start`.
pub(super) fn of_events(
    args: &Args,
    population: &Population,
    events: &Events,
    start: Instant,
) -> Vec<Check> {
    let checks = |kind: Kind| [kind.check_beginnings(events), kind.check_ends(events, start)];
    kinds(args, population).into_iter().flat_map(checks).collect()
}

impl Kind {
    fn check_beginnings(&self, events: &Events) -> Check {
        let (name, kind) = self.begins;
        let wrong = self.subjects.iter().filter(|(it, _)| events.of(kind, it).len() != 1);
        check(
            name,
            format!("one `{kind}` for each of {}", self.subjects.len()),
            wrong.map(|it| &it.0),
        )
    }

    fn check_ends(&self, events: &Events, start: Instant) -> Check {
        let (name, kind) = self.ends;
        let allowed = self.linger.saturating_sub(EARLY)..=self.linger + MAX_LATENESS;
        let (mut wrong, mut delays) = (Vec::new(), Vec::new());
        for (subject, left) in &self.subjects {
            match (events.of(kind, subject), *left) {
                ([], None) => {}
                ([event], Some(left)) => {
                    let delay = event.arrived.saturating_duration_since(left);
                    delays.extend((left >= start).then_some(delay));
                    wrong.extend((!allowed.contains(&delay)).then_some(subject));
                }
                _ => wrong.push(subject),
            }
        }
        let gone = self.subjects.iter().filter(|(_, left)| left.is_some()).count();
        let others = self.subjects.len() - gone;
        let mut promise = format!("one `{kind}` for each of {gone}, and none for {others}");
        if let Some((least, most)) = delays.iter().min().zip(delays.iter().max()) {
            promise += &format!(", after {least:.1?} to {most:.1?}");
        }
        check(name, promise, wrong)
    }
}

/// `online` is what `user_status` says of each user.
pub(super) fn of_statuses(population: &Population, online: &[bool]) -> Check {
    let users = population.users.iter().enumerate();
    let wrong = users.filter(|(user, it)| online.get(*user) != Some(&it.left.is_none()));
    let promise =
        format!("`user_status` has {} online, and no others", population.present().count());
    check("statuses", promise, wrong.map(|(user, _)| user_name(user)))
}

pub(super) fn of_watchers(population: &Population) -> [Check; 2] {
    let is_watcher = |&user: &usize| population.contacts_of(user).next().is_some();
    let watchers: Vec<_> = population.present().filter(is_watcher).collect();
    let wrong = watchers.iter().filter(|&&user| !population.has_right_view(user));
    let promise = format!("each of {} shows its contacts as they are", watchers.len());
    let views = check("watchers", promise, wrong.map(|&user| user_name(user)));

    let shown =
        population.present().map(user_name).filter(|it| population.shown_offline.contains(it));
    let promise = format!(
        "{} changes that changed nothing, and nobody who stayed was shown as offline",
        population.empty_changes
    );
    let mut pushes = check("pushes", promise, shown);
    pushes.passed &= population.empty_changes == 0;
    [views, pushes]
}

/// It passes if there is no exception to the `promise`.
pub(super) fn check(
    name: &'static str,
    promise: String,
    exceptions: impl IntoIterator<Item = impl ToString>,
) -> Check {
    let exceptions: Vec<_> = exceptions.into_iter().map(|it| it.to_string()).collect();
    let finding = match exceptions.first() {
        Some(first) => format!("{promise}: not true of {}, such as {first}", exceptions.len()),
        None => promise,
    };
    Check { name, passed: exceptions.is_empty(), finding }
}
