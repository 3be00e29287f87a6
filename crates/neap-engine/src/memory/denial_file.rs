//! The file that keeps blocks and revocations through a crash, which leaves no snapshot.
//!
//! ```text
//! neap denials 1
//! block USER EXPIRE_AT .
//! unblock USER .
//! revoke KEY ISSUED_BEFORE EXPIRE_AT .
//! ```
//!
//! `USER` and `KEY` are in base64, times are seconds since 1970, and an `EXPIRE_AT` of 0 is never. A
//! line without its dot was cut short, and its call was never answered.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use neap_protocol::Error;
use parking_lot::Mutex;

use super::MemoryStore;
use super::denials::Record;
use crate::Result;
use crate::digest::Digest;

const HEADER: &str = "neap denials 1";

#[derive(Debug)]
pub(super) struct DenialFile {
    path: PathBuf,
    /// The lines that have yet to be written, in the order in which they took effect.
    unwritten: Mutex<String>,
    /// It is held during a write.
    writing: Mutex<()>,
}

/// The line break comes first, so that a line which was cut short spoils no other.
fn line_of(record: &Record) -> String {
    match record {
        Record::Block(user, end) => {
            format!("\nblock {} {} .", BASE64.encode(&**user), end.unwrap_or(0))
        }
        Record::Unblock(user) => format!("\nunblock {} .", BASE64.encode(&**user)),
        Record::Revoke(key, before, end) => {
            format!("\nrevoke {} {before} {} .", BASE64.encode(key.0), end.unwrap_or(0))
        }
    }
}

fn parse(line: &str) -> Option<Record> {
    let user = |text| Some(String::from_utf8(BASE64.decode(text).ok()?).ok()?.into());
    let end = |text: &str| text.parse().ok().map(|time| Some(time).filter(|&time| time > 0));
    Some(match line.split(' ').collect::<Vec<_>>()[..] {
        ["block", name, time, "."] => Record::Block(user(name)?, end(time)?),
        ["unblock", name, "."] => Record::Unblock(user(name)?),
        ["revoke", key, before, time, "."] => Record::Revoke(
            Digest(BASE64.decode(key).ok()?.try_into().ok()?),
            before.parse().ok()?,
            end(time)?,
        ),
        _ => return None,
    })
}

fn open_to_append(path: &Path) -> io::Result<File> {
    let mut file = OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
    if file.metadata()?.len() < HEADER.len() as u64 {
        file.set_len(0)?;
        file.write_all(HEADER.as_bytes())?;
    }
    Ok(file)
}

impl DenialFile {
    fn write(&self) -> io::Result<()> {
        let _writing = self.writing.lock();
        let lines = std::mem::take(&mut *self.unwritten.lock());
        let written =
            open_to_append(&self.path).and_then(|mut file| file.write_all(lines.as_bytes()));
        written.inspect_err(|_| self.unwritten.lock().insert_str(0, &lines))
    }
}

impl MemoryStore {
    /// Appends each later block and revocation to the file at `path`, which is made when it is needed.
    pub fn keep_denials_in(&self, path: PathBuf) {
        let (unwritten, writing) = Default::default();
        self.denial_file.get_or_init(|| DenialFile { path, unwritten, writing }.into());
    }

    /// Loads such a file if there is one, and then rewrites it without what is no longer in force.
    pub fn load_denials(&self, path: &Path) -> anyhow::Result<()> {
        let mut lines = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            file => BufReader::new(file?).lines(),
        };
        let header = lines.next().transpose()?.unwrap_or_default();
        ensure!(
            HEADER.starts_with(&header),
            "it does not begin with `{HEADER}`, so a newer version may have written it"
        );
        let denials = &mut self.users.lock().denials;
        for (line, number) in lines.zip(2..) {
            match parse(&line?) {
                Some(record) => {
                    denials.apply(record).map_err(|error| anyhow::Error::msg(error.message))?
                }
                None => tracing::warn!(
                    ?path,
                    line = number,
                    "skipped a block or revocation that was not written in full"
                ),
            }
        }
        self.alarm.advance(denials.next_expiry());

        let fresh = path.with_extension("new");
        let file = open_to_append(&fresh)?;
        file.set_len(HEADER.len() as u64)?;
        let mut output = BufWriter::new(file);
        denials.records().try_for_each(|record| output.write_all(line_of(&record).as_bytes()))?;
        output.into_inner()?.sync_all()?;
        fs::rename(fresh, path).context("cannot replace it")
    }

    /// Returns once the record is in force, and in the file if there is one.
    pub(super) async fn record_denial(&self, record: Record) -> Result<()> {
        let file = self.denial_file.get();
        {
            let (denials, line) = (&mut self.users.lock().denials, line_of(&record));
            denials.apply(record)?;
            self.alarm.advance(denials.next_expiry());
            file.inspect(|file| file.unwritten.lock().push_str(&line));
        }
        let Some(file) = file.map(Arc::clone) else { return Ok(()) };
        let written = self.fanout.timer().0.spawn_blocking(move || file.write()).await;
        written.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            Error::internal()
                .message(format!("cannot write the file of blocks and revocations: {error}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_line_is_read_back_unless_it_was_cut_short(
            user: String,
            key: [u8; 16],
            end in prop::option::of(1_u64..),
            cut: prop::sample::Index,
        ) {
            let user = Arc::<str>::from(user);
            for record in [Record::Block(user.clone(), end), Record::Unblock(user), Record::Revoke(Digest(key), 7, end)] {
                let line = &line_of(&record)[1..];
                prop_assert_eq!(parse(line), Some(record));
                prop_assert_eq!(parse(&line[..cut.index(line.len())]), None);
            }
        }
    }
}
