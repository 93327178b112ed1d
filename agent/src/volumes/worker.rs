//! The daemon's thread for disk work, which is slow and must hold up nothing else.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use belay_documents::volume::Volume;
use belay_protocol::v1;

use super::converge::Attempts;
use super::{failures, report};
use crate::discover;
use crate::paths::Paths;

type Done = Box<dyn FnOnce(Result<(), String>) + Send>;

/// No method waits for a disk.
pub struct Worker {
    shared: Arc<Shared>,
    requests: Sender<Request>,
}

enum Request {
    DisksChanged,
    /// Also try what has been given up on.
    Afresh(Option<Done>),
}

#[derive(Default)]
struct Shared(Mutex<State>);

#[derive(Default)]
struct State {
    volumes: Vec<Volume>,
    statuses: Vec<v1::VolumeStatus>,
}

impl Worker {
    /// `on_change` is called when the status has changed.
    pub fn start(paths: &Paths, on_change: impl Fn() + Send + 'static) -> io::Result<Self> {
        let (shared, (requests, inbox)) = (Arc::<Shared>::default(), mpsc::channel());
        let hot_plug = requests.clone();
        if let Err(error) =
            discover::watch_disks(move || drop(hot_plug.send(Request::DisksChanged)))
        {
            tracing::warn!("volumes will not notice hot-plugged disks: {error}");
        }
        let (paths, state) = (paths.clone(), shared.clone());
        let work = move || work(&paths, &state, &inbox, on_change);
        std::thread::Builder::new().name("volumes".into()).spawn(work)?;
        Ok(Self { shared, requests })
    }

    /// Does nothing if the volumes are the ones that it has.
    pub fn set_volumes(&self, volumes: Vec<Volume>) {
        let mut state = self.shared.lock();
        if state.volumes == volumes {
            return;
        }
        let status = |volume: &Volume| {
            let pending = report::bare_status(volume, report::PENDING, None);
            let known = state
                .statuses
                .iter()
                .find(|it| (&it.name, &it.kind) == (&pending.name, &pending.kind));
            known.filter(|_| state.volumes.contains(volume)).cloned().unwrap_or(pending)
        };
        *state = State { statuses: volumes.iter().map(status).collect(), volumes };
        let _ = self.requests.send(Request::Afresh(None));
    }

    /// Does what [`provision`](super::provision) does, and then calls `done` with its result.
    pub fn provision(&self, done: impl FnOnce(Result<(), String>) + Send + 'static) {
        let _ = self.requests.send(Request::Afresh(Some(Box::new(done))));
    }

    pub fn status(&self) -> Vec<v1::VolumeStatus> {
        let statuses = self.shared.lock().statuses.clone();
        statuses.into_iter().map(report::measure).collect()
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn work(paths: &Paths, shared: &Shared, inbox: &Receiver<Request>, on_change: impl Fn()) {
    let (mut attempts, mut waiting) = (Attempts::default(), Vec::new());
    while let Ok(first) = inbox.recv() {
        for request in std::iter::once(first).chain(inbox.try_iter()) {
            if let Request::Afresh(done) = request {
                attempts = Attempts::default();
                waiting.extend(done);
            }
        }
        let volumes = shared.lock().volumes.clone();
        // False once other volumes are wanted. A request for those is then on its way.
        let publish = |statuses: &[v1::VolumeStatus]| {
            let mut state = shared.lock();
            let current = state.volumes == volumes;
            if current && state.statuses != statuses {
                state.statuses = statuses.to_vec();
                on_change();
            }
            current
        };
        let statuses = attempts.run(paths, &volumes, Some(&publish));
        if publish(&statuses) {
            waiting.drain(..).for_each(|done| done(failures(&statuses)));
        }
    }
}
