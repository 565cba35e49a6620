//! The numbers that stand for each status.

use crate::{DecodeError, Status};

/// Each status with its version 2 and version 3 code, in the enum's order.
const CODES: [(Status, u32, u64); 11] = [
    (Status::Ok, 0, 0),
    (Status::NoLedger, 1, 402),
    (Status::NoEntry, 2, 403),
    (Status::BadRequest, 100, 404),
    (Status::Io, 101, 501),
    (Status::Unauthorized, 102, 502),
    (Status::BadVersion, 103, 503),
    (Status::Fenced, 104, 504),
    (Status::ReadOnly, 105, 505),
    (Status::TooManyRequests, 106, 506),
    (Status::Unknown, 107, 507),
];

const UNKNOWN_CODE: DecodeError = DecodeError::Invalid("an unknown status");

impl Status {
    #[inline]
    pub(crate) fn v2_code(self) -> u32 {
        let sent = if self == Status::Unknown { Status::Io } else { self };
        CODES[sent as usize].1
    }

    #[inline]
    pub(crate) fn v3_code(self) -> u64 {
        CODES[self as usize].2
    }

    #[inline]
    pub(crate) fn from_v2_code(code: u32) -> Result<Self, DecodeError> {
        CODES.iter().find(|row| row.1 == code).map(|row| row.0).ok_or(UNKNOWN_CODE)
    }

    #[inline]
    pub(crate) fn from_v3_code(code: u64) -> Result<Self, DecodeError> {
        CODES.iter().find(|row| row.2 == code).map(|row| row.0).ok_or(UNKNOWN_CODE)
    }
}
