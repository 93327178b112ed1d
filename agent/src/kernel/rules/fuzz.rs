//! The request for a rule that was read describes the same rule.

use super::{add, decode};
use crate::kernel::fuzz::sent;

pub fn check(message: &[u8]) {
    let Ok(Some((rule, protocol))) = decode(message) else { return };
    assert_eq!(decode(&sent(&add(&rule, protocol))).ok().flatten(), Some((rule, protocol)));
}
