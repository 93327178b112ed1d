//! Which switch port each NIC is cabled to, as LLDP tells it. Nothing is ever sent.

mod frame;
#[cfg(feature = "fuzzing")]
pub mod fuzz;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use belay_documents::Mac;
use belay_protocol::v1::Neighbour;
use socket2::Socket;

use crate::ioctl;
use crate::packet::{self, Doorbell, Inbox, Woken};

const ETHER_TYPE: u16 = 0x88cc;
/// The nearest bridge, the nearest that is no two-port relay, and the nearest customer bridge.
const GROUPS: [u8; 3] = [0x0e, 0x03, 0x00];
const MOST_NEIGHBOURS: usize = 4;
/// Between readings, so that a flood of frames is the kernel's to drop.
const REST: Duration = Duration::from_millis(50);

type Shown = Arc<Mutex<BTreeMap<u32, Neighbour>>>;

pub struct Lldp {
    doorbell: Doorbell<Vec<u32>>,
    shown: Shown,
}

impl Lldp {
    pub fn start(on_change: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        let (doorbell, inbox) = packet::doorbell()?;
        let shown = Shown::default();
        let shared = shown.clone();
        std::thread::Builder::new()
            .name("lldp".into())
            .spawn(move || listen(&inbox, &shared, on_change))?;
        Ok(Self { doorbell, shown })
    }

    pub fn set_links(&self, indexes: &[u32]) {
        self.doorbell.ring(indexes.to_vec());
    }

    pub fn neighbour(&self, index: u32) -> Option<Neighbour> {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner).get(&index).cloned()
    }
}

struct Listener {
    /// `None` if it could not be opened, which is said once.
    socket: Option<Socket>,
    heard: Heard,
}

fn listen(inbox: &Inbox<Vec<u32>>, shown: &Shown, on_change: impl Fn()) {
    let mut listeners: BTreeMap<u32, Listener> = BTreeMap::new();
    loop {
        let expiry = listeners.values().flat_map(|it| &it.heard.0).map(|(_, until)| *until).min();
        let sockets = listeners.values().filter_map(|it| it.socket.as_ref()).map(Socket::as_fd);
        match inbox.wait(sockets, expiry.map(|it| it.saturating_duration_since(Instant::now()))) {
            Woken::Wish(indexes) => {
                listeners.retain(|index, _| indexes.contains(index));
                for index in indexes {
                    listeners.entry(index).or_insert_with(|| Listener::new(index));
                }
            }
            Woken::Otherwise => {}
            Woken::Closed => return,
        }
        let latest: BTreeMap<u32, Neighbour> = listeners
            .iter_mut()
            .filter_map(|(&index, listener)| Some((index, listener.poll()?.clone())))
            .collect();
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        let changed = *shown != latest;
        *shown = latest;
        drop(shown);
        if changed {
            on_change();
        }
        std::thread::sleep(REST);
    }
}

impl Listener {
    /// A socket of its own for each link: on a shared one, a bond member's frames seem to be the bond's.
    fn new(index: u32) -> Self {
        let open = || {
            let socket = packet::open(index, ETHER_TYPE, &[])?;
            for last in GROUPS {
                ioctl::join_link_group(socket.as_fd(), index, Mac([0x01, 0x80, 0xc2, 0, 0, last]))?;
            }
            io::Result::Ok(socket)
        };
        let socket = open().inspect_err(|error| tracing::warn!("no LLDP on link {index}: {error}"));
        Self { socket: socket.ok(), heard: Heard::default() }
    }

    fn poll(&mut self) -> Option<&Neighbour> {
        let now = Instant::now();
        let mut buffer = [0; 9216];
        if let Some(Ok(length)) = self.socket.as_mut().map(|socket| socket.read(&mut buffer))
            && let Some((neighbour, ttl)) = frame::parse(&buffer[..length])
        {
            self.heard.add(neighbour, now + ttl);
        }
        self.heard.newest(now)
    }
}

/// One link's neighbours in the order they appeared, each with the end of its time to live.
#[derive(Default)]
struct Heard(Vec<(Neighbour, Instant)>);

impl Heard {
    fn add(&mut self, neighbour: Neighbour, until: Instant) {
        let known = self.0.iter().position(|(it, _)| {
            (&it.chassis_id, &it.port_id) == (&neighbour.chassis_id, &neighbour.port_id)
        });
        match known {
            Some(at) => self.0[at] = (neighbour, until),
            None if self.0.len() < MOST_NEIGHBOURS => self.0.push((neighbour, until)),
            None => {}
        }
    }

    /// A moved cable shows at once, and two neighbours on one link do not take turns.
    fn newest(&mut self, now: Instant) -> Option<&Neighbour> {
        self.0.retain(|(_, until)| now < *until);
        self.0.last().map(|(neighbour, _)| neighbour)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(name: &str) -> Neighbour {
        Neighbour { port_id: name.into(), ..Default::default() }
    }

    #[test]
    fn the_newest_neighbour_is_shown_until_its_time_is_over() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut heard = Heard::default();
        heard.add(port("old"), at(10));
        heard.add(port("new"), at(20));
        heard.add(port("old"), at(30));
        assert_eq!(heard.newest(at(19)), Some(&port("new")));
        assert_eq!(heard.newest(at(20)), Some(&port("old")));
        assert_eq!(heard.newest(at(30)), None);
    }

    #[test]
    fn a_flood_of_names_takes_no_memory() {
        let mut heard = Heard::default();
        (0..1000).for_each(|number| heard.add(port(&number.to_string()), Instant::now()));
        assert_eq!(heard.0.len(), MOST_NEIGHBOURS);
    }
}
