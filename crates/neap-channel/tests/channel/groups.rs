use std::thread;

use neap_channel::{Group, Handle, Limits, SendError};

use crate::probe::{Log, obey};
use crate::rig::Rig;
use crate::stages::LINES;

fn member(rig: &mut Rig, group: &Group<String>) -> Handle<String> {
    let handle = rig.open((LINES, Log::new().probe(obey)));
    assert!(group.join(handle.clone()));
    handle
}

fn one_loop() -> (Rig, Group<String>) {
    (Rig::new(Limits::default()), Group::new())
}

#[test]
fn a_batch_of_broadcasts_costs_each_member_one_write() {
    let (mut rig, group) = one_loop();
    (0..3).for_each(|_| drop(member(&mut rig, &group)));
    ["a", "b", "c"].into_iter().for_each(|event| group.broadcast(event.into()).unwrap());
    rig.deliver();
    for key in 0..3 {
        assert_eq!((rig.text(key), rig.pipes[key].writes.len()), ("a\nb\nc\n", 1));
    }
}

#[test]
fn a_member_gets_what_is_broadcast_between_joining_and_leaving() {
    let (mut rig, group) = one_loop();
    let first = member(&mut rig, &group);
    group.broadcast("a".into()).unwrap();
    let second = member(&mut rig, &group);
    group.broadcast("b".into()).unwrap();
    rig.deliver();
    assert!(!group.join(second.clone()));
    assert_eq!([group.leave(&first), group.leave(&first)], [true, false]);
    group.broadcast("c".into()).unwrap();
    rig.deliver();
    assert_eq!([rig.text(0), rig.text(1)], ["a\nb\n", "b\nc\n"]);
    assert_eq!(group.members(), [second]);
}

#[test]
fn a_connection_that_ends_leaves_its_groups_and_cannot_join_again() {
    let (mut rig, group) = one_loop();
    let (handle, other) = (member(&mut rig, &group), Group::new());
    other.join(handle.clone());
    handle.abort();
    group.broadcast("a".into()).unwrap();
    rig.deliver();
    assert!(group.is_empty() && other.is_empty());
    assert!(!group.join(handle));
}

#[test]
fn a_stale_handle_does_not_speak_for_the_heir_of_its_key() {
    let (mut rig, group) = one_loop();
    let stale = member(&mut rig, &group);
    group.broadcast("old".into()).unwrap();
    assert!(group.join(rig.open_at(0, (LINES, Log::new().probe(obey)))));
    assert!(!group.leave(&stale));
    group.broadcast("new".into()).unwrap();
    rig.deliver();
    assert_eq!(rig.text(0), "new\n");
}

#[test]
fn closing_every_member_comes_after_the_last_broadcast() {
    let (mut rig, group) = one_loop();
    (0..2).for_each(|_| drop(member(&mut rig, &group)));
    group.broadcast("bye".into()).unwrap();
    group.members().iter().for_each(Handle::close);
    rig.deliver();
    for key in 0..2 {
        assert_eq!((rig.text(key), rig.pipes[key].shutdowns), ("bye\n", 1));
        assert_eq!(group.len(), 2 - key);
        rig.receive(key, &[""]);
    }
    assert!(group.is_empty());
}

#[test]
fn broadcasts_and_direct_events_keep_their_order() {
    let (mut rig, group) = one_loop();
    let (handle, other) = (member(&mut rig, &group), Group::new());
    other.join(handle.clone());
    handle.send("1".into()).unwrap();
    group.broadcast("2".into()).unwrap();
    other.broadcast("3".into()).unwrap();
    handle.send("4".into()).unwrap();
    group.broadcast("5".into()).unwrap();
    drop((group, other));
    rig.deliver();
    assert_eq!(rig.text(0), "1\n2\n3\n4\n5\n");
}

#[test]
fn a_loop_that_is_too_far_behind_refuses_the_broadcast_for_all() {
    let (mut fast, group) = one_loop();
    let mut slow = Rig::new(Limits::default().max_events(2));
    member(&mut fast, &group);
    member(&mut slow, &group);
    let sent = ["a", "b", "c"].map(|event| group.broadcast(event.into()));
    assert_eq!(sent, [Ok(()), Ok(()), Err(SendError::Full("c".into()))]);
    slow.deliver();
    group.broadcast("d".into()).unwrap();
    for rig in [&mut fast, &mut slow] {
        rig.deliver();
        assert_eq!(rig.text(0), "a\nb\nd\n");
    }
}

#[test]
fn a_loop_that_has_gone_does_not_hold_the_group_up() {
    let (mut gone, group) = (Rig::new(Limits::default().max_events(1)), Group::new());
    member(&mut gone, &group);
    group.broadcast("a".into()).unwrap();
    drop(gone);
    assert_eq!(group.broadcast("b".into()), Ok(()));
}

#[test]
fn a_handler_may_use_its_group_while_a_broadcast_is_delivered() {
    let (mut rig, group) = one_loop();
    let own = group.clone();
    let leaver = Log::new().probe(move |cx, call| {
        if call == "event a" {
            own.leave(&cx.handle());
            own.broadcast("left".into())?;
        }
        obey(cx, call)
    });
    group.join(rig.open((LINES, leaver)));
    member(&mut rig, &group);
    group.broadcast("a".into()).unwrap();
    while rig.deliver() {}
    assert_eq!([rig.text(0), rig.text(1)], ["a\n", "a\nleft\n"]);
}

#[test]
fn members_on_different_loops_see_racing_broadcasts_in_one_order() {
    let group = Group::new();
    let mut rigs = [(); 2].map(|()| Rig::new(Limits::default()));
    rigs.iter_mut().for_each(|rig| drop(member(rig, &group)));
    thread::scope(|scope| {
        for name in ["a", "b", "c"] {
            let group = &group;
            scope.spawn(move || {
                (0..1000).for_each(|n| group.broadcast(format!("{name}{n}")).unwrap())
            });
        }
    });
    rigs.iter_mut().for_each(|rig| assert!(rig.deliver()));
    assert_eq!(rigs[0].text(0).lines().count(), 3000);
    assert!(rigs[0].text(0) == rigs[1].text(0));
}

#[test]
fn a_large_broadcast_is_delivered_in_parts_and_later_mail_waits_its_turn() {
    let (mut rig, group) = one_loop();
    let members: Vec<_> = (0..600).map(|_| member(&mut rig, &group)).collect();
    group.broadcast("a".into()).unwrap();
    rig.deliver();
    assert_eq!([rig.text(0), rig.text(599)], ["a\n", ""]);

    members[599].send("b".into()).unwrap();
    while rig.deliver() {}
    assert!((0..599).all(|key| rig.text(key) == "a\n"));
    assert_eq!(rig.text(599), "a\nb\n");
}
