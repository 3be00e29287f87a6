use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest::{collection, option, sample};

use super::*;
use crate::Epoch;

/// One message of each kind, as nodes of format 1 send them.
fn samples() -> Vec<(&'static [u8], News)> {
    let position = Position { epoch: Epoch::from_letters(*b"abcdEFGH").unwrap(), offset: 258 };
    let publication = |offset| Publication::default().data("[1]").offset(offset);
    let info = || ClientInfo::default().client("id").user("ann");
    let question = |subject| {
        News::Question(Question {
            sender: "n".into(),
            number: 7,
            subject: Some(subject),
            ..Question::default()
        })
    };
    let target = Target { user: "ann".into(), device: "pad".into(), ..Target::default() };
    let order = Command::new(target, Action::Unsubscribe { channel: "c".into() });
    let counts = Counts { name: "a".into(), clients: 3, ..Counts::default() };
    let channels = [("c".into(), 2)].into();
    let marks =
        Marks { excluded: Some(Uuid::from_bytes(*b"ABCDEFGHIJKLMNOP")), wants_confirmation: true };
    let client = "00000000-0000-4000-8000-000000000001".into();
    let found = ConnectionInfo {
        client: "i".into(),
        device: "d".into(),
        node: "n".into(),
        transport: "t".into(),
        protocol: "p".into(),
        connected_at: 9,
        channels: vec!["c".into()],
        ..ConnectionInfo::default()
    };
    vec![
        (
            b"PabcdEFGH\0\0\0\0\0\0\x01\x02\x22\x03[1]",
            News::Publication(Some(position), publication(258), Marks::default()),
        ),
        (b"U\x22\x03[1]", News::Publication(None, publication(0), Marks::default())),
        (
            b"U\x22\x03[1]\xca\x3e\x10ABCDEFGHIJKLMNOP\xd0\x3e\x01",
            News::Publication(None, publication(0), marks),
        ),
        (b"TabcdEFGH\0\0\0\0\0\0\x01\x02", News::Top(position)),
        (b"J\x12\x02id\x0a\x03ann", News::Member(MemberChange::Join, info())),
        (b"L\x12\x02id\x0a\x03ann", News::Member(MemberChange::Leave, info())),
        (
            b"R00000000-0000-4000-8000-000000000001ann",
            News::Replaced { client, user: "ann".into() },
        ),
        (
            b"Q\x0a\x01n\x10\x07\x1a\x1a\x0a\x03ann\x1a\x03pad\x2a\x0bunsubscribe\x32\x01c",
            question(Subject::Command(order.into())),
        ),
        (b"Q\x0a\x01n\x10\x07\x22\x01*", question(Subject::Channels("*".into()))),
        (b"Q\x0a\x01n\x10\x07\x2a\0", question(Subject::Counts(()))),
        (
            b"A\x08\x07\x10\x01\x1a\x05\x0a\x01c\x10\x02\x22\x05\x12\x01a\x28\x03",
            News::Answer(Answer {
                number: 7,
                is_refusal: true,
                channels,
                counts: Some(counts),
                ..Answer::default()
            }),
        ),
        (b"Q\x0a\x01n\x10\x07\x32\x03ann", question(Subject::Connections("ann".into()))),
        (
            b"A\x2a\x14\x0a\x01i\x12\x01d\x1a\x01n\x22\x01t\x2a\x01p\x30\x09\x3a\x01c",
            News::Answer(Answer { connections: vec![found], ..Answer::default() }),
        ),
    ]
}

#[test]
fn the_samples_of_format_1_are_understood() {
    for (bytes, news) in samples() {
        let is_for_a_channel =
            matches!(news, News::Publication(..) | News::Top(_) | News::Member(..));
        assert_eq!(is_for_node(bytes), !is_for_a_channel);
        assert_eq!(News::parse(bytes.into()), Some(news));
    }
}

#[test]
fn what_is_cut_short_or_unknown_is_not_understood() {
    let short_id = [b"R", "é".repeat(17).as_bytes(), "aé".as_bytes()].concat();
    for bytes in [
        &b""[..],
        b"Z",
        b"TabcdEFGH\0",
        b"T\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01",
        b"U\x22\x03[",
        &short_id,
    ] {
        assert_eq!(News::parse(Bytes::copy_from_slice(bytes)), None, "{bytes:?}");
    }
    assert_eq!(Command { action: "new".into(), ..Command::default() }.open(), None);
}

fn targets() -> impl Strategy<Value = Target> {
    any::<(String, String, String, Vec<String>)>().prop_map(|(user, client, device, whitelist)| {
        Target { user, client, device, whitelist, is_everyone: false }
    })
}

fn actions() -> impl Strategy<Value = Action> {
    let bytes = || any::<Vec<u8>>().prop_map(Bytes::from);
    let terms = any::<(Option<u64>, [Option<bool>; 5])>();
    let terms =
        (terms, bytes(), bytes()).prop_map(|((expire_at, it), info, data)| SubscriptionTerms {
            expire_at,
            info,
            data,
            presence: it[0],
            join_leave: it[1],
            force_push_join_leave: it[2],
            force_recovery: it[3],
            force_positioning: it[4],
        });
    let since = any::<(u64, String)>()
        .prop_map(|(offset, epoch)| StreamPosition::default().offset(offset).epoch(epoch));
    prop_oneof![
        (".*", terms, option::of(since)).prop_map(|(channel, terms, since)| Action::Subscribe {
            channel,
            terms,
            since
        }),
        ".*".prop_map(|channel| Action::Unsubscribe { channel }),
        any::<u32>().prop_map(|code| Action::Disconnect(Disconnect::connection_limit().code(code))),
        (any::<bool>(), any::<Option<u64>>(), bytes())
            .prop_map(|(expired, expire_at, info)| Action::Refresh { expired, expire_at, info }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_order_arrives_as_it_was_given(target in targets(), action in actions()) {
        let subject = Some(Subject::Command(Command::new(target.clone(), action.clone()).into()));
        let bytes = Question { subject, ..Question::default() }.to_bytes();
        let Some(News::Question(Question { subject: Some(Subject::Command(order)), .. })) =
            News::parse(bytes.into())
        else {
            panic!("it is no order");
        };
        prop_assert_eq!(order.open(), Some((target, action)));
    }

    #[test]
    fn a_damaged_message_is_refused_or_keeps_its_kind(
        which in any::<sample::Index>(),
        damage in collection::vec(any::<(sample::Index, u8)>(), 0..4),
        end in any::<sample::Index>(),
    ) {
        let samples = samples();
        let (bytes, news) = which.get(&samples);
        let mut bytes = bytes.to_vec();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes[1..]) = byte;
        }
        for length in [bytes.len(), end.index(bytes.len())] {
            if let Some(parsed) = News::parse(Bytes::copy_from_slice(&bytes[..length])) {
                prop_assert_eq!(std::mem::discriminant(&parsed), std::mem::discriminant(news));
            }
        }
    }
}
