//! Reads the command in a record.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Headers};

use crate::{Command, Message};

const METHOD_HEADER: &str = "centrifugo-method";

pub(super) fn read(record: &BorrowedMessage<'_>, partition: Arc<str>) -> Message {
    let value = Bytes::copy_from_slice(record.payload().unwrap_or_default());
    let command = match method(record).map(str::from_utf8) {
        None | Some(Ok("")) => Command::parse(&value),
        Some(Ok(method)) => Ok(Command { method: method.into(), payload: value }),
        Some(Err(_)) => Err(format!("the header `{METHOD_HEADER}` is not UTF-8")),
    };
    let time = record.timestamp().to_millis().and_then(|it| it.try_into().ok()).unwrap_or(0);
    Message { partition, sequence: record.offset().unsigned_abs().into(), time, command }
}

fn method<'a>(record: &'a BorrowedMessage<'_>) -> Option<&'a [u8]> {
    let headers = record.headers()?;
    // rdkafka panics at a name that is not UTF-8, and no record may stop its partition.
    let header = |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?;
    (0..headers.count()).filter_map(header).find(|it| it.key == METHOD_HEADER)?.value
}
