//! The calls that hosts make.

use std::sync::Arc;
use std::time::Duration;

use belay_protocol::v1::agent_message::Body as Up;
use belay_protocol::v1::controller_message::Body as Down;
use belay_protocol::v1::{self, agent_server::Agent, enrolment_server::Enrolment};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::BoxStream;
use tonic::{Code, Request, Response, Status, Streaming};

use super::allowance::Allowance;
use super::{Api, claim};
use crate::error::Error;
use crate::service::{Service, SessionId};

const HELLO_PATIENCE: Duration = Duration::from_secs(30);
/// A message costs one turn of the connection's allowance, and another for each of these.
const BYTES_PER_TURN: usize = 256 << 10;
const OUTCOMES_PER_TURN: usize = 4;

#[tonic::async_trait]
impl Enrolment for Api {
    async fn enrol(
        &self,
        request: Request<v1::EnrolRequest>,
    ) -> Result<Response<v1::EnrolResponse>, Status> {
        Ok(Response::new(self.0.run(|service| service.enrol(request.into_inner())).await?))
    }

    async fn renew(
        &self,
        request: Request<v1::RenewRequest>,
    ) -> Result<Response<v1::EnrolResponse>, Status> {
        Ok(Response::new(self.0.run(|service| service.renew(&request.into_inner().csr)).await?))
    }
}

#[tonic::async_trait]
impl Agent for Api {
    type SessionStream = BoxStream<v1::ControllerMessage>;

    async fn session(
        &self,
        request: Request<Streaming<v1::AgentMessage>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let claim = claim(&request)?;
        let host = self.0.run(move |service| service.host(&claim)).await?;
        let allowance: Arc<Allowance> = (request.extensions().get().cloned())
            .ok_or_else(|| Status::internal("a host's connection has no allowance"))?;
        let mut incoming = request.into_inner();
        let first = tokio::time::timeout(HELLO_PATIENCE, incoming.message()).await;
        let Ok(Ok(Some(v1::AgentMessage { body: Some(Up::Hello(hello)) }))) = first else {
            return Err(Status::invalid_argument("a session opens with Hello"));
        };
        // In a task, so that a session whose call is cancelled half way is still closed.
        let (service, own) = (self.0.clone(), allowance.clone());
        let opened = tokio::spawn(async move {
            let (id, outgoing) = service.run(|service| service.connect(host, hello)).await?;
            tokio::spawn(listen(service, id, incoming, own));
            Ok::<_, Status>(outgoing)
        });
        let outgoing = opened.await.map_err(|error| Status::internal(error.to_string()))??;
        let messages = ReceiverStream::new(outgoing).map(move |down| {
            if let Ok(Down::Welcome(welcome)) = &down {
                allowance.set_approved(welcome.state == v1::MachineState::Approved.name());
            }
            Ok(v1::ControllerMessage { body: Some(down?) })
        });
        Ok(Response::new(Box::pin(messages)))
    }

    async fn check(
        &self,
        request: Request<v1::CheckRequest>,
    ) -> Result<Response<v1::CheckResponse>, Status> {
        let claim = claim(&request)?;
        self.0.run(move |service| service.host(&claim)).await?;
        Ok(Response::new(v1::CheckResponse {}))
    }
}

/// Takes one message at a time, so that no host can queue up work.
async fn listen(
    service: Service,
    id: SessionId,
    mut incoming: Streaming<v1::AgentMessage>,
    allowance: Arc<Allowance>,
) {
    let why = loop {
        let body = match incoming.message().await {
            Ok(Some(message)) => message.body,
            Err(status) if status.code() == Code::ResourceExhausted => {
                break Some(Error::NotNow(status.message().into()));
            }
            Ok(None) | Err(_) => break None,
        };
        let (id, turns) = (id.clone(), body.as_ref().map_or(1, cost));
        let handled = service.run(move |service| match body {
            Some(Up::Report(report)) => service.report(&id, report),
            Some(Up::Reply(reply)) => service.reply(&id, reply),
            Some(Up::Hello(_)) | None => service.check_open(&id),
        });
        match handled.await {
            Ok(()) => allowance.spend(turns).await,
            Err(why) => break Some(why),
        }
    };
    if let Err(error) = service.run(move |service| service.disconnect(&id, why)).await {
        tracing::error!("{error}");
    }
}

fn cost(message: &Up) -> usize {
    let outcomes = if let Up::Report(report) = message { report.outcomes.len() } else { 0 };
    1 + message.encoded_len() / BYTES_PER_TURN + outcomes / OUTCOMES_PER_TURN
}
