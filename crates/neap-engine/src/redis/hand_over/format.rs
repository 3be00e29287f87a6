//! What the two processes of an upgrade tell each other. Each message begins with its version.
//!
//! A field may be added under the same version. A process ignores a message of another version, so
//! that the successor catches up from history.

use anyhow::{Result, bail};
use prost::Message;

const VERSION: u8 = 1;

/// The predecessor's initial state.
#[derive(Clone, PartialEq, Message)]
pub(super) struct ChannelList {
    #[prost(string, repeated, tag = "1")]
    pub(super) channels: Vec<String>,
}

/// The predecessor's final state.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Ending {
    /// The successor carries out the commands after this one.
    #[prost(fixed64, optional, tag = "1")]
    pub(super) last_command: Option<u64>,
    /// It has delivered every message before the cut, and none after it.
    #[prost(bool, tag = "2")]
    pub(super) is_cut_cleanly: bool,
    /// The place in the log of changes up to which it has told its watchers, or nothing.
    #[prost(bytes = "vec", tag = "3")]
    pub(super) last_change: Vec<u8>,
}

/// It goes through Redis.
#[derive(Debug, PartialEq)]
pub(super) enum Signal {
    Ready,
    Subscribe(ChannelList),
    Cut,
}

impl Signal {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Ready => vec![VERSION, b'R'],
            Self::Subscribe(list) => [&[VERSION, b'S'], &list.encode_to_vec()[..]].concat(),
            Self::Cut => vec![VERSION, b'C'],
        }
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        Ok(match after_version(bytes)? {
            b"R" => Self::Ready,
            [b'S', list @ ..] => Self::Subscribe(ChannelList::decode(list)?),
            b"C" => Self::Cut,
            _ => bail!("its kind is unknown"),
        })
    }
}

pub(super) fn encode_state(state: &impl Message) -> Vec<u8> {
    [&[VERSION], &state.encode_to_vec()[..]].concat()
}

/// Returns `None` for the empty state of a predecessor that makes no cut.
pub(super) fn decode_state<T: Message + Default>(bytes: &[u8]) -> Result<Option<T>> {
    (!bytes.is_empty()).then(|| Ok(T::decode(after_version(bytes)?)?)).transpose()
}

fn after_version(bytes: &[u8]) -> Result<&[u8]> {
    match bytes {
        [VERSION, rest @ ..] => Ok(rest),
        [other, ..] => bail!("it has version {other}, and this build knows version {VERSION}"),
        [] => bail!("it is empty"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const INITIAL_STATE: &[u8] = include_bytes!("samples/initial-state-1.bin");
    const FINAL_STATE: &[u8] = include_bytes!("samples/final-state-1.bin");

    fn list() -> ChannelList {
        ChannelList { channels: vec!["news".into(), "room:1".into()] }
    }

    #[test]
    fn the_samples_of_version_1_are_read_and_written() {
        let ending = Ending { last_command: Some(258), is_cut_cleanly: true, ..Ending::default() };
        assert_eq!(encode_state(&list()), INITIAL_STATE);
        assert_eq!(encode_state(&ending), FINAL_STATE);
        assert_eq!(decode_state(INITIAL_STATE).unwrap(), Some(list()));
        assert_eq!(decode_state(FINAL_STATE).unwrap(), Some(ending));
        let signals: [(&[u8], _); _] = [
            (include_bytes!("samples/ready-1.bin"), Signal::Ready),
            (include_bytes!("samples/subscribe-1.bin"), Signal::Subscribe(list())),
            (include_bytes!("samples/cut-1.bin"), Signal::Cut),
        ];
        for (sample, signal) in signals {
            assert_eq!(signal.to_bytes(), sample);
            assert_eq!(Signal::parse(sample).unwrap(), signal);
        }
    }

    #[test]
    fn a_state_may_be_empty_or_have_a_field_added_but_not_be_cut_short() {
        assert_eq!(decode_state::<Ending>(b"").unwrap(), None);
        assert_eq!(decode_state(&[INITIAL_STATE, b"\xf8\x07\x2a"].concat()).unwrap(), Some(list()));
        assert!(decode_state::<Ending>(&FINAL_STATE[..4]).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_another_version_is_refused_by_its_number(version in 0..4_u8, rest: Vec<u8>) {
            let (bytes, words) = ([&[version], &rest[..]].concat(), format!("has version {version}"));
            for error in [Signal::parse(&bytes).err(), decode_state::<Ending>(&bytes).err()] {
                let is_named = error.is_some_and(|it| it.to_string().contains(&words));
                prop_assert_eq!(is_named, version != VERSION);
            }
        }
    }
}
