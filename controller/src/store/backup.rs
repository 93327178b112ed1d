//! A consistent copy of the database, taken while the controller may be writing to it.

use std::error::Error;
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

/// The copy appears whole or not at all, and never in place of another file.
pub fn backup(database: &Path, copy: &Path) -> Result<(), String> {
    if copy.exists() {
        return Err(format!("{} exists already; name a new file", copy.display()));
    }
    let draft = copy.with_added_extension("partial");
    let write = || -> Result<(), Box<dyn Error>> {
        let source = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        source.busy_timeout(Duration::from_secs(30))?;
        let _ = fs::remove_file(&draft);
        // It holds the CA's key, so it is private before it has any content.
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        source.execute(
            "VACUUM INTO ?",
            [std::path::absolute(&draft)?.to_str().ok_or("the name is not UTF-8")?],
        )?;
        super::inspect(&draft)?;
        File::open(&draft)?.sync_all()?;
        Ok(fs::rename(&draft, copy)?)
    };
    write().map_err(|error| {
        let _ = fs::remove_file(&draft);
        format!("cannot copy {} to {}: {error}", database.display(), copy.display())
    })
}
