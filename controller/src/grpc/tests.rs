//! Who may call what, over real TLS on loopback.

use std::time::Duration;

use belay_protocol::dial::{self, ControllerUrl, DialError};
use belay_protocol::tls::{self, ClientTls, Credentials, Fingerprint};
use belay_protocol::v1::agent_client::AgentClient;
use belay_protocol::v1::enrolment_client::EnrolmentClient;
use belay_protocol::v1::{self, operator_client::OperatorClient};
use tonic::Code;
use tonic::transport::Channel;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1 as reflection;

use super::*;
use crate::pki::Role;
use crate::service::tests::Fixture;

async fn start() -> (Fixture, ControllerUrl) {
    let fixture = Fixture::new();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = listener.local_addr().unwrap().to_string().parse().unwrap();
    tokio::spawn(serve(fixture.service.clone(), listener));
    (fixture, url)
}

async fn connect(url: &ControllerUrl, tls: &ClientTls) -> Result<Channel, DialError> {
    Ok(dial::connect(std::slice::from_ref(url), tls, Duration::from_secs(60)).await?.channel)
}

/// The answers to one of a host's calls and one of an operator's.
async fn answers(url: &ControllerUrl, tls: ClientTls) -> [Code; 2] {
    let Ok(channel) = connect(url, &tls).await else { return [Code::Unavailable; 2] };
    let check = AgentClient::new(channel.clone()).check(v1::CheckRequest {}).await.err();
    let list = OperatorClient::new(channel).list_machines(v1::ListMachinesRequest {}).await.err();
    [check, list].map(|error| error.map_or(Code::Ok, |status| status.code()))
}

#[tokio::test]
async fn each_certificate_has_its_own_role_for_as_long_as_the_database_says() {
    use Code::{Ok, PermissionDenied, Unauthenticated};

    let (fixture, url) = start().await;
    let (token, key) = (fixture.token(), tls::generate_key().unwrap());
    let anonymous = ClientTls::anonymous(token.ca).unwrap();
    let request = v1::EnrolRequest {
        secret: token.secret,
        csr: tls::signing_request(&key).unwrap(),
        inventory: None,
    };
    let mut enrolment = EnrolmentClient::new(connect(&url, &anonymous).await.unwrap());
    let enrolled = enrolment.enrol(request).await.unwrap().into_inner();
    let showing =
        |credentials: &Credentials| ClientTls::mutual(&enrolled.ca_bundle, credentials).unwrap();
    let host = showing(&Credentials { certificate: enrolled.certificate.clone(), key });
    let operator = showing(&fixture.credentials);

    assert_eq!(answers(&url, anonymous).await, [Unauthenticated; 2]);
    assert_eq!(answers(&url, host.clone()).await, [Ok, PermissionDenied]);
    assert_eq!(answers(&url, operator.clone()).await, [PermissionDenied, Ok]);
    assert!(!answers(&url, showing(&Fixture::new().credentials)).await.contains(&Ok));

    let unlisted = rcgen::KeyPair::generate().unwrap();
    let certificate =
        fixture.service.authority().certify(Role::Operator, "admin", &unlisted).unwrap();
    let unlisted = showing(&Credentials { certificate, key: unlisted.serialize_pem() });
    assert_eq!(answers(&url, unlisted).await, [PermissionDenied, Unauthenticated]);

    let mut open = AgentClient::new(connect(&url, &host).await.unwrap());
    let mut client = OperatorClient::new(connect(&url, &operator).await.unwrap());
    client
        .remove_machine(v1::MachineRequest { machine: enrolled.machine_id.clone() })
        .await
        .unwrap();
    assert_eq!(open.check(v1::CheckRequest {}).await.unwrap_err().code(), Unauthenticated);
}

#[tokio::test]
async fn dialling_passes_over_a_silent_url_and_another_controller() {
    let ((fixture, url), (_other, other_url)) = (start().await, start().await);
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let urls = [silent.local_addr().unwrap().to_string().parse().unwrap(), other_url, url.clone()];
    let tls = ClientTls::anonymous(fixture.token().ca).unwrap();
    let connection = dial::connect(&urls, &tls, Duration::from_secs(60)).await.unwrap();
    assert_eq!(connection.peer.to_string().parse(), Ok(url.clone()));

    let stranger = ClientTls::anonymous(Fingerprint::of(b"another CA")).unwrap();
    assert!(connect(&url, &stranger).await.unwrap_err().is_untrusted());
}

#[tokio::test]
async fn health_and_reflection_answer_without_a_certificate() {
    use reflection::server_reflection_client::ServerReflectionClient;
    use reflection::server_reflection_request::MessageRequest;

    let (fixture, url) = start().await;
    let channel = connect(&url, &ClientTls::anonymous(fixture.token().ca).unwrap()).await.unwrap();
    let request = tonic_health::pb::HealthCheckRequest { service: "belay.v1.Agent".into() };
    let health = HealthClient::new(channel.clone()).check(request).await.unwrap().into_inner();
    assert_eq!(health.status().as_str_name(), "SERVING");

    let message_request = Some(MessageRequest::ListServices(String::new()));
    let request = reflection::ServerReflectionRequest { message_request, ..Default::default() };
    let mut client = ServerReflectionClient::new(channel);
    let answers = client.server_reflection_info(tokio_stream::once(request)).await;
    let listed = format!("{:?}", answers.unwrap().into_inner().message().await);
    assert!(listed.contains("belay.v1.Operator"), "{listed}");
}
