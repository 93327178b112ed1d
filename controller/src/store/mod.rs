//! The controller's state, CA included, in one SQLite file. It holds no rules.

mod access;
mod backup;
mod machines;
mod revisions;
mod rollouts;
#[cfg(test)]
mod sample;

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Params, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::access::{Account, JoinToken};
pub use self::backup::backup;
pub use self::machines::{Approval, Description, Machine};
pub use self::revisions::{Content, Options, Received, Revision, Standing};
use crate::error::Result;

pub const FILE_NAME: &str = "belay.db";
/// "BLAY"
const APPLICATION_ID: i32 = 0x424c_4159;
/// Step N takes a database from version N to N + 1. A step that has been released never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema-1.sql"), include_str!("schema-2.sql")];

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{path} has schema {found}, and this controller reads up to {known}; upgrade it")]
    Newer { path: PathBuf, found: usize, known: usize },
    #[error("{path} is damaged ({why}) and was left as it is; restore it from a backup")]
    Damaged { path: PathBuf, why: String },
    #[error("cannot open {path}: {source}")]
    Sqlite { path: PathBuf, source: rusqlite::Error },
    #[error("cannot create {path}: {source}")]
    Create { path: PathBuf, source: io::Error },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// On disk before the call returns.
    Now,
    /// A power cut may lose it, because hosts will say it again.
    Soon,
}

pub struct Store(Connection);

/// The queries, inside a transaction or not.
#[derive(Clone, Copy)]
pub struct Db<'a>(&'a Connection);

impl Store {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        Self::open_with(path, MIGRATIONS)
    }

    fn open_with(path: &Path, migrations: &[&str]) -> Result<Self, OpenError> {
        if !path.exists() {
            create(path).map_err(|source| OpenError::Create { path: path.into(), source })?;
        }
        let version = inspect(path)?;
        let Some(due) = migrations.get(version..) else {
            return Err(OpenError::Newer {
                path: path.into(),
                found: version,
                known: migrations.len(),
            });
        };
        let open = || {
            let mut connection = Connection::open(path)?;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON")?;
            // In KiB. A list reads every machine's record.
            connection.pragma_update(None, "cache_size", -64 * 1024)?;
            connection.set_prepared_statement_cache_capacity(64);
            if !due.is_empty() {
                let transaction = connection.transaction()?;
                due.iter().try_for_each(|step| transaction.execute_batch(step))?;
                transaction.pragma_update(None, "user_version", migrations.len() as i64)?;
                transaction.commit()?;
            }
            Ok(Self(connection))
        };
        open().map_err(|source| OpenError::Sqlite { path: path.into(), source })
    }

    /// Moves all that is in the write-ahead log into the file itself.
    pub fn checkpoint(&self) -> Result<()> {
        Ok(self.0.query_row("PRAGMA wal_checkpoint", [], |_| Ok(()))?)
    }

    pub fn read(&self) -> Db<'_> {
        Db(&self.0)
    }

    /// Takes the file's lock once, instead of for each query.
    pub fn read_many<T>(&self, work: impl FnOnce(Db) -> Result<T>) -> Result<T> {
        let transaction = self.0.unchecked_transaction()?;
        work(Db(&transaction))
    }

    /// All of `work` is stored, or none of it.
    pub fn write<T>(
        &mut self,
        durability: Durability,
        work: impl FnOnce(Db) -> Result<T>,
    ) -> Result<T> {
        let level = if durability == Durability::Now { "FULL" } else { "NORMAL" };
        self.0.pragma_update(None, "synchronous", level)?;
        let transaction = self.0.transaction()?;
        let value = work(Db(&transaction))?;
        transaction.commit()?;
        Ok(value)
    }
}

/// The file is marked before it gets its name, so one that has been emptied is never taken for new.
fn create(path: &Path) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    Connection::open(&draft)
        .and_then(|connection| connection.pragma_update(None, "application_id", APPLICATION_ID))
        .map_err(io::Error::other)?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// The schema version, read without writing a byte to the file.
fn inspect(path: &Path) -> Result<usize, OpenError> {
    let read = || -> rusqlite::Result<(i32, u32, String)> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        Ok((
            connection.query_row("PRAGMA application_id", [], |row| row.get(0))?,
            connection.query_row("PRAGMA user_version", [], |row| row.get(0))?,
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?,
        ))
    };
    let why = match read() {
        Ok((APPLICATION_ID, version, check)) if check == "ok" => return Ok(version as usize),
        Ok((APPLICATION_ID, _, check)) => check.replace('\n', " "),
        Ok(_) => "it is not a Belay database".into(),
        Err(source) => match source.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => source.to_string(),
            _ => return Err(OpenError::Sqlite { path: path.into(), source }),
        },
    };
    Err(OpenError::Damaged { path: path.into(), why })
}

impl Db<'_> {
    fn execute(self, sql: &str, params: impl Params) -> Result<()> {
        self.0.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    /// The first column of the first row.
    fn one<T: FromSql>(self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.0.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    /// The first column of every row.
    fn all<T: FromSql>(self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        let mut statement = self.0.prepare_cached(sql)?;
        Ok(statement.query_map(params, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn one_json<T: DeserializeOwned>(self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.one(sql, params)?.map(|Json(value)| value))
    }

    fn all_json<T: DeserializeOwned>(self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        Ok(self.all(sql, params)?.into_iter().map(|Json(value)| value).collect())
    }
}

struct Json<T>(T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?
            .into_sql(parameter)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Json).map_err(FromSqlError::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(path: &Path, migrations: &[&str]) {
        let mut store = Store::open_with(path, migrations).unwrap();
        store.write(Durability::Now, |db| db.set_setting("kept", &"yes")).unwrap();
    }

    #[test]
    fn an_older_database_is_migrated_and_a_failed_migration_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE_NAME);
        filled(&path, MIGRATIONS);
        let next = |step| Store::open_with(&path, &[MIGRATIONS, &[step]].concat());
        assert!(next("DELETE FROM settings; not SQL").is_err());
        let store = next("UPDATE settings SET name = 'moved'").unwrap();
        assert_eq!(store.read().setting("moved"), Ok(Some("yes".to_owned())));
    }

    #[test]
    fn a_newer_or_damaged_database_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE_NAME);
        filled(&path, &[MIGRATIONS, &["CREATE TABLE later (a)"]].concat());
        let newer = fs::read(&path).unwrap();
        let mut scribbled = newer.clone();
        scribbled[4096..8192].fill(0xa5);
        for (bytes, complaint) in [
            (&newer[..], "upgrade it"),
            (&scribbled[..], "is damaged"),
            (&newer[..newer.len() / 2], "is damaged"),
            (b"not a database at all", "is damaged"),
            (b"", "is damaged"),
        ] {
            fs::write(&path, bytes).unwrap();
            let error = Store::open(&path).err().unwrap().to_string();
            assert!(error.contains(complaint), "{error}");
            assert!(fs::read(&path).unwrap() == bytes, "{error}");
        }
    }
}
