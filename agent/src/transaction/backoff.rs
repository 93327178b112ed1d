//! Slows repairs down when another program keeps undoing them.

use std::time::{Duration, Instant};

/// Repairs in close succession that are made without a delay.
const FREE_REPAIRS: u32 = 15;
const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(10);

/// A repair that lasts this long ends the fight.
const CALM: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    streak: u32,
    last: Option<Instant>,
}

impl Backoff {
    pub fn repaired(&mut self, now: Instant) {
        let in_succession = self.calm_at().is_some_and(|calm| now < calm);
        *self = Self {
            streak: if in_succession { self.streak.saturating_add(1) } else { 1 },
            last: Some(now),
        };
    }

    /// When the next repair may be made, if that is not now.
    pub fn delayed_until(&self, now: Instant) -> Option<Instant> {
        self.last.map(|last| last + self.delay()).filter(|&until| now < until)
    }

    /// When the fight will count as over, if there is one.
    pub fn fighting_until(&self, now: Instant) -> Option<Instant> {
        self.calm_at().filter(|&calm| self.streak >= FREE_REPAIRS && now < calm)
    }

    fn calm_at(&self) -> Option<Instant> {
        self.last.map(|last| last + self.delay() + CALM)
    }

    fn delay(&self) -> Duration {
        match self.streak.checked_sub(FREE_REPAIRS) {
            Some(doublings) => {
                FIRST_DELAY.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_DELAY)
            }
            None => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_slows_repairs_down_to_a_limit_and_ends_with_calm() {
        let (mut backoff, mut now) = (Backoff::default(), Instant::now());
        let mut delays = Vec::new();
        for _ in 0..100 {
            backoff.repaired(now);
            let next = backoff.delayed_until(now).unwrap_or(now);
            delays.push(next - now);
            now = next;
        }
        assert_eq!(delays[13..16], [Duration::ZERO, FIRST_DELAY, FIRST_DELAY * 2]);
        assert_eq!(delays[99], LONGEST_DELAY);
        assert!(backoff.fighting_until(now).is_some());
        assert_eq!(backoff.fighting_until(now + CALM), None);
    }

    #[test]
    fn occasional_drift_is_no_fight() {
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        for now in (0..100).map(|round| start + CALM * round) {
            backoff.repaired(now);
            assert_eq!((backoff.delayed_until(now), backoff.fighting_until(now)), (None, None));
        }
    }
}
