//! Connected hosts: what they are sent, and the questions they are asked.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use belay_protocol::capability;
use belay_protocol::v1::controller_message::Body as Down;
use belay_protocol::v1::{self, MachineState};
use jiff::Timestamp;
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tracing::{debug, error, info};

use super::changes::Draft;
use super::machines::{find, require_approved};
use super::masking::{mask_reply, recent_secrets};
use super::{Host, Operator, Service, State, access};
use crate::error::{Error, Result};
use crate::store::{Durability, Machine};

/// A host that leaves this many messages unread is dropped, and catches up when it reconnects.
const OUTBOX: usize = 32;
const LONGEST_HELLO: usize = 4096;
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Session {
    serial: u64,
    outbox: mpsc::Sender<Result<Down>>,
    capabilities: Vec<String>,
    questions: HashMap<u64, oneshot::Sender<v1::Reply>>,
    told: Option<MachineState>,
    renew_at: SystemTime,
    /// Until the host has reported its status on this stream, it may be overridden.
    pub reported: bool,
    pub sent: Option<u64>,
}

/// Names one stream of one host.
#[derive(Clone)]
pub struct SessionId {
    pub(super) machine: String,
    serial: u64,
}

impl Service {
    pub fn connected_hosts(&self) -> usize {
        self.state().sessions.len()
    }

    /// Replaces any earlier stream of the host. An error on the receiver ends this one.
    pub fn connect(
        &self,
        host: Host,
        hello: v1::Hello,
    ) -> Result<(SessionId, mpsc::Receiver<Result<Down>>)> {
        if hello.encoded_len() > LONGEST_HELLO {
            return Err(Error::NotNow(format!("a Hello has at most {LONGEST_HELLO} bytes")));
        }
        let mut state = self.state();
        let renew_at = if hello.trust == self.authority().trust() {
            host.half_life
        } else {
            SystemTime::UNIX_EPOCH
        };
        let machine = state.seen(&host.id, |machine| {
            (machine.agent_version, machine.trust) = (Some(hello.version), hello.trust)
        })?;
        let replaced = "a newer connection has this host's identity; was its state folder cloned?";
        state.hang_up(&host.id, Error::NotNow(replaced.into()));

        let (outbox, outgoing) = mpsc::channel(OUTBOX);
        let serial = state.next_serial();
        let session = Session {
            serial,
            outbox,
            capabilities: hello.capabilities,
            questions: HashMap::new(),
            told: None,
            renew_at,
            reported: false,
            sent: None,
        };
        state.sessions.insert(host.id.clone(), session);
        debug!(machine = %host.id, "connected");
        state.publish(&machine);
        Ok((SessionId { machine: host.id, serial }, outgoing))
    }

    /// Ends a stream, telling the host why if there is a reason.
    pub fn disconnect(&self, id: &SessionId, why: Option<Error>) -> Result<()> {
        let mut state = self.state();
        if state.session(id).is_err() {
            return Ok(());
        }
        state.hang_up(&id.machine, why.unwrap_or_else(ended));
        debug!(machine = %id.machine, "disconnected");
        state.announce(&id.machine);
        state.seen(&id.machine, |_| {}).map(drop)
    }

    pub fn check_open(&self, id: &SessionId) -> Result<()> {
        self.state().session(id).map(drop)
    }

    pub fn reply(&self, id: &SessionId, reply: v1::Reply) -> Result<()> {
        if let Some(asker) = self.state().session(id)?.questions.remove(&reply.id) {
            let _ = asker.send(reply);
        }
        Ok(())
    }

    /// Asks a connected host, approved or not, what a revision would do to it.
    ///
    /// Anyone with a join token can be a pending host, so only an approved one is shown secrets.
    pub async fn plan(&self, id: &str, revision: v1::Revision) -> Result<v1::Plan> {
        if !revision.secrets.is_empty() {
            let id = id.to_owned();
            self.run(move |service| require_approved(&find(service.state().store.read(), &id)?))
                .await?;
        }
        let machine = id.to_owned();
        let recent = move |service: &Self| recent_secrets(service.state().store.read(), &machine);
        let mut secrets = self.run(recent).await?;
        secrets.extend(&revision.secrets);
        let question = |id| Down::Plan(v1::PlanQuestion { id, revision: Some(revision) });
        let mut reply = self.ask(id, capability::PLAN, question).await?;
        mask_reply(&mut reply, &secrets);
        match reply.error {
            Some(error) => Err(Error::invalid("documents", error)),
            None => Ok(reply.plan.unwrap_or_default()),
        }
    }

    /// Returns, once the host has agreed, the machine as it was.
    pub async fn reboot(&self, by: Operator, wanted: String) -> Result<v1::Machine> {
        by.require_write()?;
        let machine = self
            .run(move |service| {
                let state = service.state();
                let machine = find(state.store.read(), &wanted)?;
                require_approved(&machine)?;
                state.view(machine)
            })
            .await?;
        info!(machine = %machine.id, "reboot by {}", by.name());
        self.ask_to_reboot(&machine.id).await.map(|()| machine)
    }

    pub(super) async fn ask_to_reboot(&self, id: &str) -> Result<()> {
        let question = |id| Down::Reboot(v1::RebootQuestion { id });
        match self.ask(id, capability::REBOOT, question).await?.error {
            Some(error) => Err(Error::NotNow(format!("the host did not reboot: {error}"))),
            None => Ok(()),
        }
    }

    async fn ask(
        &self,
        id: &str,
        capability: &'static str,
        question: impl FnOnce(u64) -> Down + Send + 'static,
    ) -> Result<v1::Reply> {
        let id = id.to_owned();
        let answer =
            self.run(move |service| service.state().ask(&id, capability, question)).await?;
        match tokio::time::timeout(ANSWER_PATIENCE, answer).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(_)) => Err(Error::NotNow("the host disconnected before it answered".into())),
            Err(_) => Err(Error::NotNow("the host did not answer in time".into())),
        }
    }
}

fn ended() -> Error {
    Error::NotNow("the controller has ended this stream".into())
}

impl State {
    /// Fails once the stream has been replaced, or its host removed.
    pub(super) fn session(&mut self, id: &SessionId) -> Result<&mut Session> {
        let session = self.sessions.get_mut(&id.machine);
        session.filter(|session| session.serial == id.serial).ok_or_else(ended)
    }

    /// Tells watchers and the host of a machine that has just been stored.
    pub(super) fn publish(&mut self, machine: &Machine) {
        self.announce(&machine.id);
        let Some(session) = self.sessions.get_mut(&machine.id) else { return };
        if session.told.replace(machine.state) != Some(machine.state) {
            let (version, state) = (env!("CARGO_PKG_VERSION").into(), machine.state.name());
            let renew_in = session.renew_at.duration_since(SystemTime::now()).unwrap_or_default();
            let (machine_id, renew_in_ms) =
                (machine.id.clone(), renew_in.as_millis().try_into().ok());
            self.send(
                &machine.id,
                Down::Welcome(v1::Welcome { version, state, machine_id, renew_in_ms }),
            );
        }
        // The change is stored, so the operator's request has succeeded. The host tries again.
        if let Err(why) = self.deliver(machine) {
            error!(machine = %machine.id, "cannot send its revision: {why}");
            self.hang_up(&machine.id, why);
        }
    }

    fn deliver(&mut self, machine: &Machine) -> Result<()> {
        let session = self.sessions.get_mut(&machine.id).filter(|session| session.reported);
        let (Some(session), Some(generation)) = (session, due(machine)) else { return Ok(()) };
        if session.sent.replace(generation) == Some(generation) {
            return Ok(());
        }
        let db = self.store.read();
        let mut revision = db.revision(&machine.id, generation)?;
        let content = db.content(&machine.id, generation)?;
        if !revision.sent {
            revision.sent = true;
            self.store.write(Durability::Now, |db| db.update_revision(&machine.id, &revision))?;
        }
        self.send(&machine.id, Down::Revision(Draft { revision, content }.message()));
        Ok(())
    }

    pub(super) fn send(&mut self, id: &str, message: Down) {
        if self
            .sessions
            .get(id)
            .is_some_and(|session| session.outbox.try_send(Ok(message)).is_err())
        {
            self.sessions.remove(id);
            self.announce(id);
        }
    }

    pub(super) fn hang_up(&mut self, id: &str, why: Error) {
        if let Some(session) = self.sessions.remove(id) {
            let _ = session.outbox.try_send(Err(why));
        }
    }

    fn ask(
        &mut self,
        id: &str,
        capability: &str,
        question: impl FnOnce(u64) -> Down,
    ) -> Result<oneshot::Receiver<v1::Reply>> {
        let number = self.next_serial();
        let session =
            self.sessions.get_mut(id).ok_or(Error::NotNow("the host is offline".into()))?;
        if !session.capabilities.iter().any(|has| has == capability) {
            return Err(Error::NotNow(format!("the host's agent cannot {capability}; upgrade it")));
        }
        let (asker, answer) = oneshot::channel();
        session.questions.retain(|_, asker| !asker.is_closed());
        session.questions.insert(number, asker);
        self.send(id, question(number));
        Ok(answer)
    }

    fn seen(&mut self, id: &str, edit: impl FnOnce(&mut Machine)) -> Result<Machine> {
        self.store.write(Durability::Soon, |db| {
            let mut machine = db.machine(id)?.ok_or_else(access::removed)?;
            machine.last_seen = Some(Timestamp::now());
            edit(&mut machine);
            db.save_machine(&machine)?;
            Ok(machine)
        })
    }
}

/// The generation that the host should have, if it may be sent anything.
fn due(machine: &Machine) -> Option<u64> {
    let status = machine.status.as_ref().filter(|status| !status.overridden)?;
    let current = machine.current.filter(|_| machine.state == MachineState::Approved)?;
    let seen = status.controller_generation;
    // After a failure the host is back on `current` by itself, unless it has lost its state.
    let needed = match machine.latest {
        Some(failed) if failed != current => seen < current.min(failed),
        _ => seen <= current,
    };
    needed.then_some(current)
}
