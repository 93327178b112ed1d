//! The one task that owns kernel writes. Everything else wakes it with an [`Event`]; it then reads afresh.
//!
//! - `proposal` works out what a request would do, and `report` words it.
//! - `attempt` journals and applies it, and runs its trial.
//! - `commit` keeps it, and `case` records the outcome either way.
//! - `undo` takes it back.
//! - `repair` keeps the running configuration in place between changes.
//! - `local` and `remote` take requests from the command line and from the controller.

mod attempt;
mod backoff;
mod case;
mod commit;
mod declaration;
mod disks;
mod hardware;
mod local;
mod proposal;
mod reboot;
mod remote;
mod repair;
mod report;
mod rescue;
mod running;
mod services;
mod status;
mod supervision;
mod undo;

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use belay_documents::Config;
use belay_documents::secrets::Secrets;
pub use services::{DaemonSettings, DriftPolicy};

use self::attempt::Attempt;
use self::repair::Repairs;
use self::services::Services;
use self::undo::Undoing;
use crate::control::{Failure, Reply, Request, Respond};
use crate::dhcp::Leases;
use crate::paths::Paths;
use crate::reconcile::{Reconciler, Survey};
use crate::store::{Lock, Store};
use crate::{discover, uplink};

pub enum Event {
    Request(Box<Request>, Respond),
    Uplink(uplink::Event),
    Inventory(Box<belay_protocol::v1::Inventory>),
    /// The kernel, a lease or a neighbour has changed.
    Wake,
    Checked {
        id: u64,
        result: Result<(), String>,
    },
    RebootFailed(String),
    Stop,
}

enum Activity {
    Idle,
    Trying(Box<Attempt>),
    Undoing(Box<Undoing>),
}

pub struct Engine {
    paths: Paths,
    boot_id: String,
    /// Without it, the engine only reads.
    lock: Option<Lock>,
    store: Store,
    /// Why the stored state cannot be used. Nothing is written while this is set.
    fault: Option<String>,
    /// `store.running`, parsed.
    running: Config,
    /// `store.staged`, parsed.
    staged: Option<Config>,
    reconciler: Reconciler,
    leases: Leases,
    /// Every secret of the revisions seen since the start, and of those on record.
    secrets: Secrets,
    activity: Activity,
    /// The check whose answer counts. Any other is from an earlier state of the network.
    check_id: u64,
    repairs: Repairs,
    /// The latest reading, which the status is made from.
    survey: Survey,
    /// Only the daemon has these.
    services: Option<Services>,
    events: Sender<Event>,
    inbox: Receiver<Event>,
}

impl Engine {
    pub fn open(
        paths: &Paths,
        assume_physical: &[String],
        lock: Option<Lock>,
    ) -> Result<Self, Failure> {
        let stored = Store::open(paths)
            .map_err(Failure::of)
            .and_then(|store| Ok((running::load(&store)?, store)));
        let (running, store, fault) = match stored {
            Ok((running, store)) => (running, store, None),
            Err(error) => (Config::default(), Store::empty(paths), Some(error.to_string())),
        };
        let (events, inbox) = mpsc::channel();
        Ok(Self {
            paths: paths.clone(),
            boot_id: discover::boot_id()
                .map_err(|error| Failure::of(format!("cannot read the boot ID: {error}")))?,
            lock,
            staged: running::staged(&store),
            secrets: store.revisions().flat_map(|revision| revision.secrets.clone()).collect(),
            store,
            fault,
            running,
            reconciler: Reconciler::new(paths, assume_physical).map_err(Failure::of)?,
            leases: Leases::default(),
            activity: Activity::Idle,
            check_id: 0,
            repairs: Repairs::default(),
            survey: Survey::default(),
            services: None,
            events,
            inbox,
        })
    }

    pub fn events(&self) -> Sender<Event> {
        self.events.clone()
    }

    /// Answers one request without the daemon, and sees through the trial that it may start.
    ///
    /// With `persevere`, an undo that fails is tried until it succeeds.
    pub fn run_once(mut self, request: Request, respond: Respond, persevere: bool) {
        match Leases::load(&self.paths) {
            Ok(leases) => self.leases = leases,
            Err(error) => self.fault = self.fault.or(Some(error.to_string())),
        }
        let interrupted = self.lock.is_some() && self.store.journal.is_some();
        if interrupted {
            self.recover();
        }
        match (&request, self.store.history.last()) {
            // It was meant for the change that has just been undone, not for the one before.
            (Request::Rollback(_), Some(outcome)) if interrupted => {
                respond(Reply::Ended(outcome.clone()))
            }
            _ => self.request(request, respond),
        }
        self.run_while(|engine| match engine.activity {
            Activity::Idle => false,
            Activity::Trying(_) => true,
            Activity::Undoing(_) => persevere,
        });
    }

    /// Runs until [`Event::Stop`]. `problems` are those of the settings.
    pub fn run_daemon(
        mut self,
        settings: DaemonSettings,
        problems: Vec<String>,
    ) -> Result<(), Failure> {
        self.start_services(settings, problems)?;
        self.recover();
        self.restore();
        self.run_while(|_| true);
        Ok(())
    }

    fn run_while(&mut self, busy: impl Fn(&Self) -> bool) {
        loop {
            self.tick(Instant::now());
            self.follow_volumes();
            self.publish();
            if !busy(self) {
                return;
            }
            let first = match self.wakes_at() {
                Some(time) => {
                    self.inbox.recv_timeout(time.saturating_duration_since(Instant::now())).ok()
                }
                None => self.inbox.recv().ok(),
            };
            for event in first.into_iter().chain(self.inbox.try_iter()).collect::<Vec<_>>() {
                match event {
                    Event::Request(request, respond) => self.request(*request, respond),
                    Event::Uplink(event) => self.uplink_event(event),
                    Event::Inventory(inventory) => self.set_inventory(*inventory),
                    Event::Wake => self.repairs.request(Instant::now()),
                    Event::Checked { id, result } if id == self.check_id => self.checked(result),
                    Event::Checked { .. } => {}
                    Event::RebootFailed(why) => self.reboot_failed(why),
                    // Nobody would be left to keep a trial's deadline.
                    Event::Stop => return self.stop(),
                }
            }
        }
    }

    /// Deadlines come first, so that a busy kernel cannot delay them.
    fn tick(&mut self, now: Instant) {
        self.poll_trial(now);
        self.poll_undo(now);
        self.poll_rescue(now);
        if self.repairs.take_due(now) {
            self.reconcile();
        }
        self.take_queued_revision();
    }

    fn wakes_at(&self) -> Option<Instant> {
        let activity = match &self.activity {
            Activity::Idle => None,
            Activity::Trying(attempt) => Some(attempt.trial.wakes_at()),
            Activity::Undoing(undoing) => Some(undoing.wakes_at()),
        };
        let supervision =
            self.services.as_ref().and_then(|services| services.supervision.wakes_at());
        [activity, self.repairs.due(), self.rescue_at(), supervision].into_iter().flatten().min()
    }

    fn checked(&mut self, result: Result<(), String>) {
        match &mut self.activity {
            Activity::Trying(_) => self.trial_checked(result),
            Activity::Undoing(undoing) => undoing.checked(result),
            Activity::Idle => {}
        }
        self.poll_trial(Instant::now());
    }

    fn staged_config(&self) -> Option<&Config> {
        self.store.staged.as_ref().and(self.staged.as_ref())
    }

    fn usable(&self) -> Result<(), Failure> {
        self.fault.clone().map_or(Ok(()), |fault| Err(Failure::Failed(fault)))
    }

    /// A change may replace an undo that cannot finish, since it may be the very fix.
    fn ready_for_a_change(&self) -> Result<(), Failure> {
        self.usable()?;
        match &self.activity {
            Activity::Idle => Ok(()),
            Activity::Undoing(undoing) if undoing.error().is_some() => Ok(()),
            Activity::Undoing(_) => {
                Err(Failure::of("the last change is still being undone; try again in a moment"))
            }
            Activity::Trying(_) => Err(Failure::of(
                "another change is on trial; end it with `belay confirm` or `belay rollback`",
            )),
        }
    }
}
