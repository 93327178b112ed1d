//! Finds the operator's credentials and connects.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use belay_protocol::dial::ControllerUrl;
use belay_protocol::tls::ClientTls;
use belay_protocol::v1::access_client::AccessClient;
use belay_protocol::v1::operator_client::OperatorClient;
use belay_protocol::v1::rollouts_client::RolloutsClient;
use belay_protocol::{MAX_MESSAGE_BYTES, dial};
use tonic::transport::Channel;

use super::{Context, Failure, Result};
use crate::operator_config::{FILE_NAME, OperatorConfig};

const DIAL_PATIENCE: Duration = Duration::from_secs(10);

pub type Client = OperatorClient<Channel>;
pub type RolloutClient = RolloutsClient<Channel>;

impl Context {
    pub(super) async fn connect(&self) -> Result<Client> {
        Ok(self.connect_with_url().await?.0)
    }

    /// Also gives the URL that answered.
    pub(super) async fn connect_with_url(&self) -> Result<(Client, ControllerUrl)> {
        let (channel, url) = self.dial().await?;
        Ok((OperatorClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES), url))
    }

    pub(super) async fn connect_rollouts(&self) -> Result<RolloutClient> {
        Ok(RolloutsClient::new(self.dial().await?.0).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    pub(super) async fn connect_access(&self) -> Result<AccessClient<Channel>> {
        Ok(AccessClient::new(self.dial().await?.0))
    }

    pub(super) fn load_config(&self) -> Result<(PathBuf, OperatorConfig)> {
        let path = self.config.clone().map_or_else(default_config, Ok)?;
        let config = OperatorConfig::load(&path).map_err(Failure::BadInput)?;
        Ok((path, config))
    }

    pub(super) fn url(&self, config: &OperatorConfig) -> String {
        self.controller.as_ref().map_or_else(|| config.controller.clone(), ToString::to_string)
    }

    async fn dial(&self) -> Result<(Channel, ControllerUrl)> {
        let (path, config) = self.load_config()?;
        let in_file =
            |why: &dyn std::error::Error| Failure::BadInput(format!("{}: {why}", path.display()));
        let url = self.url(&config).parse().map_err(|why| in_file(&why))?;
        let tls =
            ClientTls::mutual(&config.ca, &config.credentials()).map_err(|why| in_file(&why))?;
        let connection = dial::connect(std::slice::from_ref(&url), &tls, DIAL_PATIENCE)
            .await
            .map_err(|error| {
                Failure::Disconnected(format!(
                    "{error}; is the controller running there? --controller names another"
                ))
            })?;
        Ok((connection.channel, url))
    }
}

fn default_config() -> Result<PathBuf> {
    let own = env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let own = own.or_else(|| Some(env::home_dir()?.join(".config")));
    let folders =
        own.map(|own| own.join("belay")).into_iter().chain(["/var/lib/belay-controller".into()]);
    folders.map(|folder| folder.join(FILE_NAME)).find(|path| path.exists()).ok_or_else(|| {
        Failure::BadInput(format!(
            "no credentials found; pass --config with the {FILE_NAME} from the controller's data \
             folder, or copy that file to ~/.config/belay/"
        ))
    })
}
