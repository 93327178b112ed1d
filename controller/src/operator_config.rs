//! `belayctl.yaml`: where the controller is, and an operator's credentials.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use belay_protocol::tls::Credentials;
use serde::{Deserialize, Serialize};

pub const FILE_NAME: &str = "belayctl.yaml";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OperatorConfig {
    format: u32,
    pub controller: String,
    pub ca: String,
    certificate: String,
    key: String,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

impl OperatorConfig {
    pub fn new(
        controller: String,
        ca: String,
        Credentials { certificate, key }: Credentials,
    ) -> Self {
        Self { format: FORMAT, controller, ca, certificate, key }
    }

    pub fn credentials(&self) -> Credentials {
        Credentials { certificate: self.certificate.clone(), key: self.key.clone() }
    }

    pub fn load(path: &Path) -> Result<Self, String> {
        let name = path.display();
        let bytes = fs::read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
        let text = belay_documents::yaml::load(&name.to_string(), &bytes)
            .map(|documents| belay_documents::yaml::emit(&documents))
            .map_err(|errors| errors.to_string())?;
        let foreign = |error| format!("{name} is not a {FILE_NAME} from belay-controller: {error}");
        match serde_yaml::from_str::<Header>(&text).map_err(foreign)?.format {
            ..=FORMAT => serde_yaml::from_str(&text).map_err(foreign),
            newer => Err(format!("{name} has format {newer}; upgrade belayctl")),
        }
    }

    /// The file appears whole or not at all, and only its owner can read it.
    pub fn save(&self, path: &Path) -> Result<(), String> {
        let draft = path.with_added_extension("new");
        let write = || {
            let text = serde_yaml::to_string(self).map_err(io::Error::other)?;
            let _ = fs::remove_file(&draft);
            let mut file =
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            // When root renews the controller's own file, the controller has to stay able to read it.
            if let Ok(old) = fs::metadata(path) {
                let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
            }
            fs::rename(&draft, path)
        };
        write().map_err(|error| format!("cannot write {}: {error}", path.display()))
    }
}
