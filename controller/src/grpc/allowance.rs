//! How much, and how fast, a connection that is not an operator's may send.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use belay_protocol::MAX_MESSAGE_BYTES;
use prost::encoding::{WireType, decode_key, decode_varint};
use tokio_stream::StreamExt;
use tonic::Status;

/// Decoding turns an empty field of two bytes into hundreds, so fields have a limit of their own.
struct Size {
    bytes: usize,
    fields: usize,
    whose: &'static str,
}

const BEFORE_APPROVAL: Size = Size { bytes: 2 << 20, fields: 1 << 16, whose: "before approval" };
const APPROVED: Size = Size { bytes: MAX_MESSAGE_BYTES, fields: 1 << 20, whose: "for a host" };
/// Deeper than any message in the schema.
const DEEPEST: usize = 8;
/// A flag and a length, before each gRPC message.
const PREFIX: usize = 5;

/// What one call or one small report costs.
const TURN: Duration = Duration::from_millis(100);
const BURST: Duration = TURN.saturating_mul(50);

pub struct Allowance {
    approved: AtomicBool,
    /// When all the turns so far will have been earned.
    paid_at: Mutex<Instant>,
}

impl Allowance {
    pub fn new(approved: bool) -> Self {
        Self { approved: approved.into(), paid_at: Mutex::new(Instant::now()) }
    }

    pub fn set_approved(&self, approved: bool) {
        self.approved.store(approved, Ordering::Relaxed);
    }

    /// Waits until the connection has earned this many more turns.
    pub async fn spend(&self, turns: usize) {
        let wait = self.charge(turns, Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }

    fn charge(&self, turns: usize, now: Instant) -> Duration {
        let mut paid_at = self.paid_at.lock().unwrap_or_else(PoisonError::into_inner);
        *paid_at = now.max(*paid_at) + TURN * turns.try_into().unwrap_or(u32::MAX);
        (*paid_at - now).saturating_sub(BURST)
    }

    /// Lets each message of a request through only once it is whole, and known to be small enough.
    pub fn screen(self: Arc<Self>, body: Body) -> Body {
        let mut held = Vec::new();
        Body::from_stream(body.into_data_stream().map(move |chunk| {
            held.extend_from_slice(&chunk?);
            let ready = match self.whole_messages(&held)? {
                0 => Vec::new(),
                length => {
                    let rest = held.split_off(length);
                    std::mem::replace(&mut held, rest)
                }
            };
            Ok::<_, axum::BoxError>(Bytes::from(ready))
        }))
    }

    /// How many bytes at the start they take up.
    fn whole_messages(&self, bytes: &[u8]) -> Result<usize, Status> {
        let most = if self.approved.load(Ordering::Relaxed) { APPROVED } else { BEFORE_APPROVAL };
        let too_large = || {
            let (mib, fields, whose) = (most.bytes >> 20, most.fields, most.whose);
            Status::resource_exhausted(format!(
                "the message is too large; the limit {whose} is {mib} MiB and {fields} fields"
            ))
        };
        let mut rest = bytes;
        while let Some(([_, length @ ..], tail)) = rest.split_first_chunk::<PREFIX>() {
            let length = u32::from_be_bytes(*length) as usize;
            match tail.split_at_checked(length) {
                _ if length > most.bytes => return Err(too_large()),
                None => break,
                Some((message, _)) if fields(message, DEEPEST) > most.fields => {
                    return Err(too_large());
                }
                Some((_, next)) => rest = next,
            }
        }
        Ok(bytes.len() - rest.len())
    }
}

/// Counts strings and messages. It needs no schema, since a string that reads as a message only
/// makes the count a little too high.
fn fields(mut message: &[u8], depth: usize) -> usize {
    let mut count = 0;
    while !message.is_empty()
        && let Ok((_, kind)) = decode_key(&mut message)
    {
        let length = match kind {
            WireType::Varint => decode_varint(&mut message).map(|_| 0),
            WireType::LengthDelimited => decode_varint(&mut message),
            WireType::ThirtyTwoBit => Ok(4),
            WireType::SixtyFourBit => Ok(8),
            WireType::StartGroup | WireType::EndGroup => Ok(0),
        };
        let length = length.ok().and_then(|length| length.try_into().ok());
        let Some(value) = length.and_then(|length| message.split_off(..length)) else { break };
        if kind == WireType::LengthDelimited {
            count += 1 + depth.checked_sub(1).map_or(0, |depth| fields(value, depth));
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_then_each_turn_has_to_be_earned() {
        let (allowance, now) = (Allowance::new(false), Instant::now());
        assert_eq!(
            [50, 1, 2].map(|turns| allowance.charge(turns, now)),
            [Duration::ZERO, TURN, TURN * 3]
        );
        assert_eq!(allowance.charge(51, now + Duration::from_hours(1)), TURN);
    }
}
