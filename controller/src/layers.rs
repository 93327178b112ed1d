//! A machine's three layers of documents, and how they become one stream.

use belay_documents::merge;
use belay_documents::secrets::Secrets;
use belay_documents::yaml::{self, Node};
use serde::{Deserialize, Serialize};

use crate::cluster::Patches;
use crate::error::{Error, Result};

/// What errors call each layer, in place of a file's name.
pub const SYSTEM: &str = "system layer";
const ROLLOUT: &str = "rollout layer";
pub const AD_HOC: &str = "ad hoc layer";

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// A YAML stream.
    pub documents: String,
    /// Values in it that must never be shown.
    pub secrets: Vec<String>,
}

/// Each is replaced only by its own command.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layers {
    /// Rendered from the spec.
    pub system: Layer,
    /// From a cluster folder.
    pub rollout: Layer,
    /// From `machine apply`.
    pub ad_hoc: Layer,
}

impl Layers {
    pub fn secrets(&self) -> Secrets {
        [&self.system, &self.rollout, &self.ad_hoc]
            .into_iter()
            .flat_map(|layer| &layer.secrets)
            .collect()
    }

    /// The documents that the host is sent, checked as far as they can be without its hardware.
    pub fn compose(&self) -> Result<String> {
        self.merged().map(|documents| yaml::emit(&documents))
    }

    /// The same with secrets masked, for people.
    pub fn compose_masked(&self) -> Result<String> {
        let (mut documents, secrets) = (self.merged()?, self.secrets());
        documents.iter_mut().for_each(|document| secrets.mask_node(document));
        Ok(yaml::emit(&documents))
    }

    fn merged(&self) -> Result<Vec<Node>> {
        let load = |name, layer: &Layer| merge::load(name, layer.documents.as_bytes());
        let merged = || {
            let documents = [load(ROLLOUT, &self.rollout)?, load(AD_HOC, &self.ad_hoc)?].concat();
            Patches { documents, secrets: self.secrets() }.onto(Some(load(SYSTEM, &self.system)?))
        };
        merged()
            .map(|merged| merged.documents)
            .map_err(|errors| Error::invalid("documents", errors))
    }
}
