//! Proves a user to RocketMQ's access control.

use aws_lc_rs::hmac;

/// The headers `x-mq-date-time` and `authorization` for a request at `now`, in seconds since 1970.
pub(super) fn sign(access_key: &str, secret: &hmac::Key, now: u64) -> (String, String) {
    let date = date_time(now);
    let signature = hex(hmac::sign(secret, date.as_bytes()).as_ref());
    let fields = format!("Credential={access_key}, SignedHeaders=x-mq-date-time");
    (date, format!("MQv2-HMAC-SHA1 {fields}, Signature={signature}"))
}

pub(super) fn secret(password: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, password.as_bytes())
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}

/// Such as `20270101T063000Z`.
fn date_time(now: u64) -> String {
    let (mut days, mut year, mut month) = (now / 86400, 1970_u64, 1);
    loop {
        let is_leap =
            year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        let length =
            [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month - 1];
        if days < length {
            break;
        }
        days -= length;
        (year, month) = if month == 12 { (year + 1, 1) } else { (year, month + 1) };
    }
    let (hour, minute, second) = (now / 3600 % 24, now / 60 % 60, now % 60);
    format!("{year}{month:02}{:02}T{hour:02}{minute:02}{second:02}Z", days + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected texts are those of `date --utc`.
    #[test]
    fn a_date_minds_leap_years() {
        assert_eq!(date_time(0), "19700101T000000Z");
        assert_eq!(date_time(951_868_799), "20000229T235959Z");
        assert_eq!(date_time(1_798_761_599), "20261231T235959Z");
        assert_eq!(date_time(4_107_542_400), "21000301T000000Z");
    }
}
