//! As much protobuf as BookKeeper's messages need, read and written in place.

use crate::cursor::Cursor;
use crate::{DecodeError, Token};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const SIZED: u64 = 2;
const FIXED_32: u64 = 5;

const MISSING: DecodeError = DecodeError::Invalid("a required field missing");

/// The fields of one message. Those that the protocol uses are numbered up to 6, or from 100 to
/// 108; a message uses only one of the latter. As in any protobuf, unknown fields are skipped and
/// a repeated one keeps its last value.
pub(crate) struct Fields<'a> {
    /// Low fields by number, and the high one in slot 0.
    slots: [Slot<'a>; 7],
    high_number: u64,
}

#[derive(Clone, Copy)]
enum Slot<'a> {
    Empty,
    Int(u64),
    Bytes(&'a [u8]),
}

impl<'a> Fields<'a> {
    #[inline(always)]
    pub fn parse(message: &'a [u8]) -> Result<Self, DecodeError> {
        let mut fields = Self { slots: [Slot::Empty; 7], high_number: 0 };
        let mut rest = Cursor(message);
        while !rest.0.is_empty() {
            let tag = varint(&mut rest)?;
            let value = match tag & 7 {
                VARINT => Slot::Int(varint(&mut rest)?),
                SIZED => {
                    let len = varint(&mut rest)?;
                    Slot::Bytes(rest.take(len)?)
                }
                kind @ (FIXED_64 | FIXED_32) => {
                    rest.take(if kind == FIXED_64 { 8 } else { 4 })?;
                    continue;
                }
                _ => return Err(DecodeError::Invalid("a field of an unknown type")),
            };
            match tag >> 3 {
                0 => return Err(DecodeError::Invalid("a field numbered 0")),
                number @ 1..=6 => fields.slots[number as usize] = value,
                number @ 100..=108 => (fields.high_number, fields.slots[0]) = (number, value),
                _ => {}
            }
        }
        Ok(fields)
    }

    #[inline(always)]
    fn slot(&self, number: u64) -> Slot<'a> {
        match number {
            1..=6 => self.slots[number as usize],
            _ if number == self.high_number => self.slots[0],
            _ => Slot::Empty,
        }
    }

    #[inline(always)]
    pub fn int(&self, number: u64) -> Option<u64> {
        if let Slot::Int(value) = self.slot(number) { Some(value) } else { None }
    }

    #[inline(always)]
    pub fn bytes(&self, number: u64) -> Option<&'a [u8]> {
        if let Slot::Bytes(value) = self.slot(number) { Some(value) } else { None }
    }

    #[inline(always)]
    pub fn required_int(&self, number: u64) -> Result<u64, DecodeError> {
        self.int(number).ok_or(MISSING)
    }

    #[inline(always)]
    pub fn required_bytes(&self, number: u64) -> Result<&'a [u8], DecodeError> {
        self.bytes(number).ok_or(MISSING)
    }

    /// The plugin name and payload of an authentication message, which both versions carry.
    pub fn auth(&self) -> Result<(&'a str, Token<'a>), DecodeError> {
        let plugin = str::from_utf8(self.required_bytes(1)?)
            .map_err(|_| DecodeError::Invalid("a plugin name that is not UTF-8"))?;
        Ok((plugin, Token(self.required_bytes(2)?)))
    }
}

#[inline(always)]
fn varint(rest: &mut Cursor<'_>) -> Result<u64, DecodeError> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let [byte] = rest.array()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(DecodeError::Invalid("a number of over 64 bits"))
}

/// A field to write: its number and value.
#[derive(Clone, Copy)]
pub(crate) enum Field<'a> {
    Omitted,
    Int(u64, u64),
    Bytes(u64, &'a [u8]),
}

impl<'a> Field<'a> {
    #[inline(always)]
    pub fn optional(number: u64, value: Option<u64>) -> Self {
        value.map_or(Field::Omitted, |value| Field::Int(number, value))
    }

    #[inline(always)]
    pub fn unless_empty(number: u64, value: &'a [u8]) -> Self {
        if value.is_empty() { Field::Omitted } else { Field::Bytes(number, value) }
    }

    /// The fields of an authentication message.
    pub fn auth(plugin: &'a str, payload: Token<'a>) -> [Self; 2] {
        [Field::Bytes(1, plugin.as_bytes()), Field::Bytes(2, payload.0)]
    }

    #[inline(always)]
    fn len(self) -> usize {
        match self {
            Field::Omitted => 0,
            Field::Int(number, value) => varint_len(number << 3) + varint_len(value),
            Field::Bytes(number, value) => {
                varint_len(number << 3) + varint_len(value.len() as u64) + value.len()
            }
        }
    }

    #[inline(always)]
    pub fn put(self, out: &mut Vec<u8>) {
        match self {
            Field::Omitted => {}
            Field::Int(number, value) => {
                put_varint(number << 3 | VARINT, out);
                put_varint(value, out);
            }
            Field::Bytes(number, value) => {
                put_sized_tag(number, value.len(), out);
                out.extend_from_slice(value);
            }
        }
    }
}

/// Appends `fields` as a message within field `number`.
#[inline(always)]
pub(crate) fn put_message<const N: usize>(number: u64, fields: [Field<'_>; N], out: &mut Vec<u8>) {
    put_sized_tag(number, fields.iter().map(|field| field.len()).sum(), out);
    for field in fields {
        field.put(out);
    }
}

#[inline(always)]
fn put_sized_tag(number: u64, len: usize, out: &mut Vec<u8>) {
    put_varint(number << 3 | SIZED, out);
    put_varint(len as u64, out);
}

#[inline(always)]
fn varint_len(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
fn put_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
