//! What a local command can ask, and what it is told.

use std::sync::Arc;
use std::time::Duration;

use belay_documents::{Errors, Input};
use belay_protocol::v1;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    Plan(Documents, Options),
    Apply(Documents, Options),
    Rollback(Options),
    Release(Options),
    Join {
        url: String,
        token: String,
    },
    Confirm {
        force: bool,
    },
    AbandonJoin,
    Resume,

    Status,
    History,
    /// The physical links, with what LLDP has told the daemon.
    Links,
}

impl Request {
    pub fn writes(&self) -> bool {
        matches!(
            self,
            Self::Apply(..)
                | Self::Rollback(_)
                | Self::Release(_)
                | Self::Confirm { .. }
                | Self::Resume
        )
    }

    pub fn options_mut(&mut self) -> Option<&mut Options> {
        match self {
            Self::Apply(_, options) | Self::Rollback(options) | Self::Release(options) => {
                Some(options)
            }
            _ => None,
        }
    }
}

/// Valid documents. They travel as text, and are checked again on arrival.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Text", into = "Text")]
pub struct Documents {
    file: String,
    pub text: Arc<str>,
    pub input: Input,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Text {
    file: String,
    text: Arc<str>,
}

impl Documents {
    pub fn parse(file: &str, text: Arc<str>) -> Result<Self, Errors> {
        let parsed = belay_documents::parse(file, text.as_bytes())?;
        let warnings = parsed.warnings.iter().map(ToString::to_string).collect();
        Ok(Self { file: file.into(), text, input: parsed.input, warnings })
    }

    /// As [`Self::parse`], but no text at all is a revision that configures nothing.
    pub fn revision(name: &str, text: Arc<str>) -> Result<Self, Errors> {
        if text.trim().is_empty() {
            let input = Input::Talos(belay_documents::Config::default());
            return Ok(Self { file: name.into(), text, input, warnings: Vec::new() });
        }
        Self::parse(name, text)
    }
}

impl TryFrom<Text> for Documents {
    type Error = Errors;

    fn try_from(Text { file, text }: Text) -> Result<Self, Errors> {
        Self::parse(&file, text)
    }
}

impl From<Documents> for Text {
    fn from(Documents { file, text, .. }: Documents) -> Self {
        Self { file, text }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    /// Unset is `auto`, or for a rollback the mode that its revision was applied in.
    pub mode: Option<v1::Mode>,
    pub guard: Guard,
    pub check_conflicts: bool,
    pub requested_by: String,
}

/// What to do about the risk of being cut off.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Guard {
    /// Go ahead only if there is none.
    Unspecified,
    ConfirmWithin(Duration),
    NoTrial,
}

/// Called once, or twice for a trial: when it is live, and when it has ended.
pub type Respond = Box<dyn Fn(Reply) + Send>;

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Plan(v1::Plan),
    Report(Box<Report>),
    /// A trial was ended as asked.
    Ended(v1::Outcome),
    Status(Box<v1::Status>),
    History(Vec<v1::Outcome>),
    Links(Vec<v1::Link>),
    Failure(Failure),
}

/// What `apply` and `rollback` print.
#[derive(Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub plan: v1::Plan,
    pub changed: bool,
    /// Set while the change waits for its confirmation.
    pub trial: Option<v1::Trial>,
    pub outcome: Option<v1::Outcome>,
}

/// Shaped by what the caller can do next.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Input(String),
    #[error(
        "nothing was changed, because these steps may cut off the controller or an SSH connection:\n  {}\n\
         Pass --confirm-within 60s and then run `belay confirm`, or pass --no-trial",
        .0.join("\n  ")
    )]
    MayCutManagement(Vec<String>),
    #[error("{0}")]
    Failed(String),
}

impl Failure {
    pub fn of(error: impl std::fmt::Display) -> Self {
        Self::Failed(error.to_string())
    }
}
