//! Everything outside netlink that a plan can set, journal and undo.
//!
//! [`Setting`] and [`Value`] are part of the journal's stored format.

mod claim;
mod drop_in;
mod file;
mod resolved;

use std::fmt;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::managers::Manager;
use crate::network::LinkId;
use crate::paths::Paths;
pub use file::read_through_links;
pub use resolved::is_in_use as resolved_is_in_use;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Setting {
    /// The path without the prefix. A link at this path is itself the value, and is never followed.
    File(PathBuf),
    /// The kernel's.
    Hostname,
    /// Belay's part of systemd-resolved's configuration: a file, and a reload once it is written.
    Resolved,
    /// The file that tells a manager to leave a link alone, and a reload once it is written.
    Claim { manager: Manager, link: LinkId },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Value {
    Absent,
    File { content: Bytes, mode: u32, owner: Owner },
    Symlink { target: Bytes, owner: Owner },
    Name(Bytes),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    uid: u32,
    gid: u32,
}

/// Stored as text when it is text, so that a journal can be read by eye.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Bytes {
    Text(String),
    Raw(Vec<u8>),
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("cannot read {setting}: {source}")]
    Read { setting: Setting, source: io::Error },
    #[error("cannot write {setting}: {source}{}", advice(.source))]
    Write { setting: Setting, source: io::Error },
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "; run this as root, and check that it is not marked immutable"
        }
        io::ErrorKind::ReadOnlyFilesystem => "; mount it writable and try again",
        _ => "",
    }
}

pub fn read(paths: &Paths, setting: &Setting) -> Result<Value, SettingError> {
    match setting {
        Setting::File(path) => file::read(paths, path),
        Setting::Hostname => nix::unistd::gethostname()
            .map(|name| Value::Name(name.into_encoded_bytes().into()))
            .map_err(io::Error::from),
        Setting::Resolved => resolved::drop_in().read(paths),
        Setting::Claim { manager, link } => claim::drop_in(*manager, link).read(paths),
    }
    .map_err(|source| SettingError::Read { setting: setting.clone(), source })
}

/// Afterwards [`read`] gives `value`.
pub fn write(paths: &Paths, setting: &Setting, value: &Value) -> Result<(), SettingError> {
    match (setting, value) {
        (Setting::File(path), _) => file::write(paths, path, value),
        (Setting::Hostname, Value::Name(name)) => {
            nix::unistd::sethostname(name.as_os_str()).map_err(io::Error::from)
        }
        (Setting::Hostname, _) => Err(io::Error::other(format!("{value} is not a name"))),
        (Setting::Resolved, _) => resolved::drop_in().write(paths, value),
        (Setting::Claim { manager, link }, _) => claim::write(paths, *manager, link, value),
    }
    .map_err(|source| SettingError::Write { setting: setting.clone(), source })
}

impl Value {
    /// A file that belongs to the user Belay runs as.
    pub fn file(content: String, mode: u32) -> Self {
        let owner =
            Owner { uid: nix::unistd::geteuid().as_raw(), gid: nix::unistd::getegid().as_raw() };
        Self::File { content: Bytes::Text(content), mode, owner }
    }

    /// This file with other content, or a new one that all can read if this is not a file.
    pub fn with_content(&self, content: String) -> Self {
        match *self {
            Self::File { mode, owner, .. } => {
                Self::File { content: Bytes::Text(content), mode, owner }
            }
            _ => Self::file(content, 0o644),
        }
    }

    /// A file's content, when it is text.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::File { content: Bytes::Text(text), .. } => Some(text),
            _ => None,
        }
    }
}

impl Bytes {
    fn as_slice(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Raw(bytes) => bytes,
        }
    }

    pub fn as_os_str(&self) -> &std::ffi::OsStr {
        std::os::unix::ffi::OsStrExt::from_bytes(self.as_slice())
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Raw(error.into_bytes()), Self::Text)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(out),
            Self::Hostname => out.write_str("the hostname"),
            Self::Resolved => out.write_str("systemd-resolved's settings"),
            Self::Claim { manager, link } => manager.claim_file(link).display().fmt(out),
        }
    }
}

/// One line, for a plan.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => out.write_str("nothing"),
            Self::Name(name) => name.as_os_str().display().fmt(out),
            Self::Symlink { target, .. } => {
                write!(out, "a link to {}", target.as_os_str().display())
            }
            Self::File { content, .. } => {
                const SHOWN: usize = 12;
                let text = String::from_utf8_lossy(content.as_slice());
                let mut lines = text
                    .lines()
                    .map(str::trim)
                    .filter(|line| !line.is_empty() && !line.starts_with('#'));
                let shown: Vec<&str> = lines.by_ref().take(SHOWN).collect();
                let more = if lines.next().is_some() { "; ..." } else { "" };
                write!(out, "{:?}", shown.join("; ") + more)
            }
        }
    }
}
