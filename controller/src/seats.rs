//! Shares a bounded number of connections among their owners, so that none can keep the others out.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::oneshot;

/// A connection has this long before a newer one may take its seat. Otherwise a crowd of honest
/// clients would push each other out before any had finished.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Seats<Owner> {
    total: usize,
    each: usize,
    taken: Arc<Mutex<Taken<Owner>>>,
}

struct Taken<Owner> {
    /// Oldest first, and never empty.
    by_owner: HashMap<Owner, VecDeque<Occupant>>,
    count: usize,
    serial: u64,
}

struct Occupant {
    serial: u64,
    since: Instant,
    /// Dropping it ends [`Seat::hold`].
    _stay: oneshot::Sender<()>,
}

/// Free again when it is dropped.
pub struct Seat<Owner: Hash + Eq + Clone> {
    seats: Seats<Owner>,
    owner: Owner,
    serial: u64,
    lost: oneshot::Receiver<()>,
}

/// Returns the limit on open files, raised as far as it goes. The usual soft limit is only 1024.
pub fn raise_file_limit() -> nix::Result<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard))
}

/// Whom a connection counts against. One IPv6 machine can have a whole /64.
pub fn origin(peer: SocketAddr) -> IpAddr {
    match peer.ip().to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl<Owner: Hash + Eq + Clone> Seats<Owner> {
    pub fn new(total: usize, each: usize) -> Self {
        let taken = Taken { by_owner: HashMap::new(), count: 0, serial: 0 };
        Self { total, each, taken: Arc::new(Mutex::new(taken)) }
    }

    /// At a limit, the oldest connection of the owner with the most makes way, or there is no seat.
    pub fn take(&self, owner: Owner, now: Instant) -> Option<Seat<Owner>> {
        let mut taken = self.taken();
        let own = taken.by_owner.get(&owner).map_or(0, VecDeque::len);
        if own >= self.each || taken.count >= self.total {
            let age = |them: &VecDeque<Occupant>| them.front().map(|first| now - first.since);
            let (loser, theirs) = match own >= self.each {
                true => taken.by_owner.get_key_value(&owner),
                false => taken.by_owner.iter().max_by_key(|(_, them)| (them.len(), age(them))),
            }?;
            if theirs.len() <= own + 1 && age(theirs) < Some(GRACE) {
                return None;
            }
            let (loser, serial) = (loser.clone(), theirs.front()?.serial);
            taken.free(&loser, serial);
        }
        (taken.count, taken.serial) = (taken.count + 1, taken.serial + 1);
        let ((_stay, lost), serial) = (oneshot::channel(), taken.serial);
        let occupant = Occupant { serial, since: now, _stay };
        taken.by_owner.entry(owner.clone()).or_default().push_back(occupant);
        Some(Seat { seats: self.clone(), owner, serial, lost })
    }

    fn taken(&self) -> MutexGuard<'_, Taken<Owner>> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<Owner: Hash + Eq> Taken<Owner> {
    fn free(&mut self, owner: &Owner, serial: u64) {
        let Some(theirs) = self.by_owner.get_mut(owner) else { return };
        let place = theirs.iter().position(|occupant| occupant.serial == serial);
        self.count -= usize::from(place.and_then(|place| theirs.remove(place)).is_some());
        if theirs.is_empty() {
            self.by_owner.remove(owner);
        }
    }
}

impl<Owner: Hash + Eq + Clone> Seat<Owner> {
    /// Drops `work` and gives `None` if the seat goes to another. Do not hold it again after that.
    pub async fn hold<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            _ = &mut self.lost => None,
        }
    }
}

impl<Owner: Hash + Eq + Clone> Drop for Seat<Owner> {
    fn drop(&mut self) {
        self.seats.taken().free(&self.owner, self.serial);
    }
}

#[cfg(test)]
pub mod tests {
    use std::io::ErrorKind;

    use tokio::net::{TcpSocket, TcpStream};

    use super::*;

    /// From 127.0.0.`last`.
    pub async fn connect_from(last: u8, server: SocketAddr) -> TcpStream {
        raise_file_limit().unwrap();
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, last], 0).into()).unwrap();
        socket.connect(server).await.unwrap()
    }

    /// Waits until the server has hung up on all but `kept`.
    pub async fn until_closed(streams: &mut Vec<TcpStream>, kept: usize) {
        let deadline = Instant::now() + Duration::from_secs(15);
        while streams.len() > kept && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
            streams.retain(|it| {
                it.try_read(&mut [0]).is_err_and(|why| why.kind() == ErrorKind::WouldBlock)
            });
        }
        assert_eq!(streams.len(), kept);
    }

    #[test]
    fn a_newcomer_displaces_only_a_greedy_owner_or_a_connection_that_has_had_its_time() {
        let (young, old) = (Duration::ZERO, GRACE * 2);
        for (seated, newcomer, waited, expected) in [
            ("aaa", 'a', young, None),
            ("baaa", 'a', old, Some("baa")),
            ("baaa", 'b', young, Some("baa")),
            ("baac", 'd', young, Some("bac")),
            ("aabc", 'b', young, None),
            ("abcd", 'e', young, None),
            ("abcd", 'e', old, Some("bcd")),
        ] {
            let (seats, start) = (Seats::new(4, 3), Instant::now());
            let times = (0..).map(|millis| start + Duration::from_millis(millis));
            let mut held: Vec<_> =
                seated.chars().zip(times).map(|(who, at)| seats.take(who, at).unwrap()).collect();
            let seat = seats.take(newcomer, start + waited);
            held.retain_mut(|seat| {
                seat.lost.try_recv() == Err(oneshot::error::TryRecvError::Empty)
            });
            let left: String = held.iter().map(|seat| seat.owner).collect();
            assert_eq!(seat.as_ref().map(|_| &*left), expected, "{seated} {newcomer}");
            drop((seat, held));
            assert_eq!(seats.taken().count, 0);
            assert!(seats.taken().by_owner.is_empty());
        }
    }

    #[test]
    fn an_ipv6_network_is_one_origin_and_mapped_ipv4_addresses_are_not() {
        let of = |peer: &str| origin(peer.parse().unwrap());
        assert_eq!(of("[2001:db8::1]:1"), of("[2001:db8::a:2]:2"));
        assert_ne!(of("[::ffff:192.0.2.1]:1"), of("[::ffff:192.0.2.2]:1"));
    }
}
