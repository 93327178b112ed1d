//! What the DHCP and LLDP threads share: sockets below IP, and a way to sleep on them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use belay_documents::Mac;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{MsgFlags, bind, sendto};
use socket2::{Domain, SockFilter, Socket, Type};

use crate::ioctl;

/// Receives one EtherType's payloads on one link, whether or not it has an address. It never blocks.
pub fn open(index: u32, ether_type: u16, filter: &[SockFilter]) -> io::Result<Socket> {
    // With no protocol it hears nothing until it is bound, and by then it has its filter.
    let socket = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), None)?;
    if !filter.is_empty() {
        socket.attach_filter(filter)?;
    }
    bind(socket.as_raw_fd(), &ioctl::packet_address(index, ether_type, Mac([0; 6]))?)?;
    Ok(socket)
}

pub fn broadcast(
    socket: &Socket,
    index: u32,
    ether_type: u16,
    payload: &[u8],
) -> io::Result<usize> {
    let everyone = ioctl::packet_address(index, ether_type, Mac([0xff; 6]))?;
    Ok(sendto(socket.as_raw_fd(), payload, &everyone, MsgFlags::empty())?)
}

/// Hands wishes to a thread that sleeps on sockets. Dropping it ends the thread.
pub struct Doorbell<T> {
    sender: Option<Sender<T>>,
    bell: Arc<EventFd>,
}

pub struct Inbox<T> {
    receiver: Receiver<T>,
    bell: Arc<EventFd>,
}

pub enum Woken<T> {
    /// By a socket or the timeout.
    Otherwise,
    /// By one wish or more: this is the last.
    Wish(T),
    Closed,
}

pub fn doorbell<T>() -> io::Result<(Doorbell<T>, Inbox<T>)> {
    let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
    let (sender, receiver) = mpsc::channel();
    Ok((Doorbell { sender: Some(sender), bell: bell.clone() }, Inbox { receiver, bell }))
}

impl<T> Doorbell<T> {
    pub fn ring(&self, wish: T) {
        if self.sender.as_ref().is_some_and(|sender| sender.send(wish).is_ok()) {
            let _ = self.bell.write(1);
        }
    }
}

impl<T> Drop for Doorbell<T> {
    fn drop(&mut self) {
        self.sender = None;
        let _ = self.bell.write(1);
    }
}

impl<T> Inbox<T> {
    /// Sleeps until the bell rings, a socket has something to read or `timeout` is over.
    pub fn wait<'a>(
        &'a self,
        sockets: impl Iterator<Item = BorrowedFd<'a>>,
        timeout: Option<Duration>,
    ) -> Woken<T> {
        let watch = |fd: BorrowedFd<'a>| PollFd::new(fd, PollFlags::POLLIN);
        let mut watched: Vec<_> = sockets.chain([self.bell.as_fd()]).map(watch).collect();
        let timeout = timeout.map(|span| span.try_into().unwrap_or(PollTimeout::MAX));
        // After a signal the caller merely looks a little early.
        let _ = poll(&mut watched, timeout.unwrap_or(PollTimeout::NONE));
        let _ = self.bell.read();
        let mut woken = Woken::Otherwise;
        loop {
            match self.receiver.try_recv() {
                Ok(wish) => woken = Woken::Wish(wish),
                Err(TryRecvError::Empty) => return woken,
                Err(TryRecvError::Disconnected) => return Woken::Closed,
            }
        }
    }
}
