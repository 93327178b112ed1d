//! Carries gRPC calls to the service, and its errors back.

mod access;
mod agent;
mod allowance;
mod listener;
mod operator;
mod rollouts;
#[cfg(test)]
mod tests;

use belay_protocol::v1::access_server::AccessServer;
use belay_protocol::v1::agent_server::AgentServer;
use belay_protocol::v1::enrolment_server::EnrolmentServer;
use belay_protocol::v1::operator_server::OperatorServer;
use belay_protocol::v1::rollouts_server::RolloutsServer;
use belay_protocol::{DESCRIPTORS, MAX_MESSAGE_BYTES};
use tokio::net::TcpListener;
use tonic::metadata::MetadataValue;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

use crate::error::{Error, Result};
use crate::pki::Claim;
use crate::service::Service;

/// The metadata key that names the field an `InvalidArgument` concerns.
pub const FIELD: &str = "belay-field";

#[derive(Clone)]
struct Api(Service);

pub async fn serve(service: Service, listener: TcpListener) -> Result<()> {
    let routes = routes(Api(service.clone())).await?;
    listener::serve(listener, service, routes, listener::Patience::default()).await
}

async fn routes(api: Api) -> Result<Routes> {
    let enrolment = EnrolmentServer::new(api.clone());
    let agent = AgentServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let access = AccessServer::new(api.clone());
    let rollouts = RolloutsServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let operator = OperatorServer::new(api).max_decoding_message_size(MAX_MESSAGE_BYTES);

    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<EnrolmentServer<Api>>().await;
    reporter.set_serving::<AgentServer<Api>>().await;
    reporter.set_serving::<OperatorServer<Api>>().await;
    reporter.set_serving::<RolloutsServer<Api>>().await;
    reporter.set_serving::<AccessServer<Api>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };

    Ok(Routes::new(health)
        .add_service(reflection().build_v1().map_err(Error::internal)?)
        .add_service(reflection().build_v1alpha().map_err(Error::internal)?)
        .add_service(enrolment)
        .add_service(InterceptedService::new(agent, require_certificate))
        .add_service(InterceptedService::new(operator, require_certificate))
        .add_service(InterceptedService::new(rollouts, require_certificate))
        .add_service(InterceptedService::new(access, require_certificate))
        .prepare())
}

/// Turns a stranger away before the request's body is read.
fn require_certificate(request: Request<()>) -> Result<Request<()>, Status> {
    claim(&request)?;
    Ok(request)
}

fn claim<T>(request: &Request<T>) -> Result<Claim, Status> {
    let claim = request.extensions().get::<Option<Claim>>().cloned().flatten();
    claim.ok_or_else(|| Status::unauthenticated("this call needs a client certificate"))
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid { .. } | Error::Several(_) => {
                let mut status = Self::invalid_argument(bounded(error.to_string()));
                if let Some((field, _)) = error.bad_fields().first() {
                    status.metadata_mut().insert(FIELD, MetadataValue::from_static(field));
                }
                status
            }
            Error::NotFound(message) => Self::not_found(bounded(message)),
            Error::NotNow(message) => Self::failed_precondition(bounded(message)),
            Error::Unknown(message) => Self::unauthenticated(message),
            Error::Forbidden(message) => Self::permission_denied(message),
            Error::Internal(message) => {
                tracing::error!("{message}");
                Self::internal(bounded(message))
            }
        }
    }
}

/// A status travels in a header, percent-encoded, and clients drop headers over 16 KiB unread.
fn bounded(mut message: String) -> String {
    const LONGEST: usize = 4096;
    if message.len() > LONGEST {
        message.truncate(message.floor_char_boundary(LONGEST));
        message.push('…');
    }
    message
}
