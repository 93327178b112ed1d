//! Why a request failed, by what the caller can do about it.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was changed. `field` is the name of a `belayctl` flag or argument.
    #[error("{message}")]
    Invalid { field: &'static str, message: String },
    /// More than one `Invalid`.
    #[error("{}", one_a_line(.0))]
    Several(Vec<(&'static str, String)>),
    #[error("{0}")]
    NotFound(String),
    /// The request is sound, but the machine is in no state for it.
    #[error("{0}")]
    NotNow(String),
    /// The caller's key is unknown or revoked.
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Internal(String),
}

impl Error {
    pub fn invalid(field: &'static str, message: impl Display) -> Self {
        Self::Invalid { field, message: message.to_string() }
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::Internal(cause.to_string())
    }

    /// Fails with all of the bad fields, or with an error of another kind if there is one.
    pub fn gather<'a>(errors: impl IntoIterator<Item = Option<&'a Self>>) -> Result<()> {
        let mut all = Vec::new();
        for error in errors.into_iter().flatten() {
            match error.bad_fields() {
                none if none.is_empty() => return Err(error.clone()),
                some => all.extend(some),
            }
        }
        all.dedup();
        match &all[..] {
            [] => Ok(()),
            [(field, message)] => Err(Self::invalid(field, message)),
            _ => Err(Self::Several(all)),
        }
    }

    pub fn bad_fields(&self) -> Vec<(&'static str, String)> {
        match self {
            Self::Invalid { field, message } => vec![(field, message.clone())],
            Self::Several(all) => all.clone(),
            _ => Vec::new(),
        }
    }
}

/// The first field is named apart, as that of an `Invalid` is.
fn one_a_line(all: &[(&str, String)]) -> String {
    let first = all.iter().take(1).map(|(_, message)| message.clone());
    let rest = all.iter().skip(1).map(|(field, message)| format!("--{field}: {message}"));
    first.chain(rest).collect::<Vec<_>>().join("\n")
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Internal(format!("the controller's database failed: {error}"))
    }
}

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Self {
        Self::Internal(format!("cannot make a certificate: {error}"))
    }
}
