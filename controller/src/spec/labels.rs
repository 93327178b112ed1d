//! How operators refer to a machine. None of it reaches the host.

use std::collections::BTreeMap;

use belay_protocol::v1::Edit;
use serde::{Deserialize, Serialize};

use super::{Cleared, choose_from, repeated};
use crate::error::{Error, Result};

const LONGEST: usize = 253;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    #[default]
    Worker,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ControlPlane => "control-plane",
            Self::Worker => "worker",
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let all = [Self::ControlPlane, Self::Worker];
        let found = all.into_iter().find(|role| role.as_str() == text);
        found.ok_or_else(|| choose_from(text, &all.map(Self::as_str)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels {
    pub name: Option<String>,
    pub role: Role,
    pub pairs: BTreeMap<String, String>,
}

impl Labels {
    pub fn edited(&self, edit: &Edit) -> Result<Self> {
        let cleared = Cleared::parse(edit)?;
        let old: Vec<(String, String)> = self.pairs.clone().into_iter().collect();
        let name = cleared.one("name", &self.name, &edit.name, parse_name);
        let role = cleared.one("role", &Some(self.role), &edit.role, Role::parse);
        let pairs = cleared.list("label", &old, &edit.labels, parse_label);
        Error::gather([name.as_ref().err(), role.as_ref().err(), pairs.as_ref().err()])?;
        let pairs = pairs?;
        if let Some((key, _)) = repeated(&pairs, |(key, _)| key.clone()) {
            return Err(Error::invalid("label", format!("{key:?} is given twice")));
        }
        Ok(Self {
            name: name?,
            role: role?.unwrap_or_default(),
            pairs: pairs.into_iter().collect(),
        })
    }
}

/// A name is also a folder's, in a cluster folder.
fn parse_name(text: &str) -> Result<String, String> {
    match is_word(text, ".-_") {
        true => Ok(text.to_owned()),
        false => Err(format!(
            "{text:?} is not a name; use up to {LONGEST} letters, digits, dots, hyphens and \
             underscores, starting with a letter or digit"
        )),
    }
}

fn parse_label(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value))
            if is_word(key, ".-_/") && (value.is_empty() || is_word(value, ".-_/:")) =>
        {
            Ok((key.to_owned(), value.to_owned()))
        }
        _ => Err(format!(
            "{text:?} is not a label; write KEY=VALUE in letters, digits and . - _ /, like rack=r12"
        )),
    }
}

fn is_word(text: &str, punctuation: &str) -> bool {
    text.len() <= LONGEST
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|next| next.is_ascii_alphanumeric() || punctuation.contains(next))
}
