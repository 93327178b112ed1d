//! A machine's three layers of documents, and how they become one stream.

use belay_documents::secrets::Secrets;
use belay_documents::yaml;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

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
    /// Weakest first.
    fn named(&self) -> [(&'static str, &Layer); 3] {
        [
            ("system layer", &self.system),
            ("rollout layer", &self.rollout),
            ("ad hoc layer", &self.ad_hoc),
        ]
    }

    pub fn secrets(&self) -> Secrets {
        self.named().into_iter().flat_map(|(_, layer)| &layer.secrets).collect()
    }

    /// The documents that the host is sent, checked as far as they can be without its hardware.
    pub fn compose(&self) -> Result<String> {
        let invalid = |errors: belay_documents::Errors| {
            Error::invalid("documents", self.secrets().mask(&errors.to_string()))
        };
        let mut nodes = Vec::new();
        for (name, layer) in self.named() {
            nodes.extend(yaml::load(name, layer.documents.as_bytes()).map_err(invalid)?);
        }
        if !nodes.is_empty() {
            belay_documents::parse_nodes("documents", &nodes).map_err(invalid)?;
        }
        Ok(yaml::emit(&nodes))
    }
}
