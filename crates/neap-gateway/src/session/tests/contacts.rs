//! Changes of status that race with the reading of the statuses.

use neap_engine::{Action, Target, UserCommand};

use super::*;
use crate::model::StatusPush;
use crate::session::StatusesRead;

fn changed(rig: &mut Rig, contact: u64, offset: u64) {
    let push = StatusPush { contact: Contact(contact), offset, data: offset.to_string().into() };
    rig.step(|session, step| session.status_changed(step, push.into()));
}

fn read(rig: &mut Rig, generation: u32, as_of: u64, data: &'static str) {
    let read = StatusesRead { generation, result: Some((as_of, data.into())) };
    rig.step(|session, step| session.statuses_read(step, read));
}

#[test]
fn a_client_gets_the_statuses_of_its_latest_list_and_then_only_later_changes() {
    let mut rig = Rig::new("status.enabled = true");
    rig.sign_in(Credentials::new("ann").watch(vec!["1".into()]));
    let ann = Target { user: "ann".into(), ..Target::default() };
    let (command, _) = UserCommand::new(ann, Action::Watch(vec!["2".into()]));
    rig.step(|session, step| session.user_command(step, command.into()));
    let [first, second] = rig.host.status_reads[..] else { panic!() };

    for (contact, offset) in [(2, 10), (1, 11), (2, 12)] {
        changed(&mut rig, contact, offset);
    }
    read(&mut rig, first, 9, "\"old\"");
    read(&mut rig, second, 10, "\"new\"");
    changed(&mut rig, 2, 13);
    let messages = rig.host.replies.iter().map(|it| json!(it)["push"]["message"]["data"].take());
    assert_eq!(json!(Vec::from_iter(messages)), json!(["new", 12, 13]));

    assert_eq!((&rig.host.watched[..], rig.host.holds.len()), (&[Contact(2)][..], 1));
    rig.step(|session, step| session.close(step, Disconnect::shutdown()));
    assert!(rig.host.watched.is_empty() && rig.host.holds.is_empty());
}
