//! The certificate that a browser is shown.

use std::collections::HashMap;
use std::error::Error;
use std::fs;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use belay_protocol::tls::{self, Credentials};
use rustls::ServerConfig;
use rustls::pki_types::DnsName;
use tokio_rustls::TlsAcceptor;
use url::{Host, Url};

use crate::service::Service;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// All of 127.0.0.0/8 is local, so the addresses have no natural end.
const MOST_ISSUED: usize = 64;

pub enum Certificates {
    Given(TlsAcceptor),
    /// From the controller's CA, one for each of this machine's addresses that has been dialled.
    Issued {
        service: Service,
        names: Vec<String>,
        by_address: HashMap<IpAddr, TlsAcceptor>,
    },
}

impl Certificates {
    pub fn given(chain: &Path, key: &Path) -> Result<Self> {
        let read = |path: &Path| {
            fs::read_to_string(path).map_err(|why| format!("cannot read {}: {why}", path.display()))
        };
        let given = acceptor(&Credentials { certificate: read(chain)?, key: read(key)? });
        Ok(Self::Given(given.map_err(|why| format!("cannot use --web-cert and --web-key: {why}"))?))
    }

    pub fn issued(service: Service, url: &Url) -> Self {
        let hostname = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let own = [hostname.trim(), "localhost"].into_iter();
        let own = own.filter(|name| DnsName::try_from(*name).is_ok()).map(String::from);
        let public = url.host().map(|host| match host {
            Host::Ipv6(address) => address.to_string(),
            other => other.to_string(),
        });
        Self::Issued { service, names: own.chain(public).collect(), by_address: HashMap::new() }
    }

    pub fn acceptor(&mut self, dialled: IpAddr) -> Result<TlsAcceptor> {
        let (service, names, by_address) = match self {
            Self::Given(given) => return Ok(given.clone()),
            Self::Issued { service, names, by_address } => (service, names, by_address),
        };
        if let Some(issued) = by_address.get(&dialled) {
            return Ok(issued.clone());
        }
        if by_address.len() >= MOST_ISSUED {
            by_address.clear();
        }
        let names = [&names[..], &[dialled.to_canonical().to_string()]].concat();
        let issued = acceptor(&service.authority().web_credentials(names)?)?;
        Ok(by_address.entry(dialled).or_insert(issued).clone())
    }
}

fn acceptor(credentials: &Credentials) -> Result<TlsAcceptor> {
    let (chain, key) = credentials.to_der()?;
    let config = ServerConfig::builder_with_provider(tls::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    Ok(Arc::new(config).into())
}
