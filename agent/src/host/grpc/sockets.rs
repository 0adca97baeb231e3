//! The folder of a plugin's socket. It is locked while it is in use, which tells it from one that a killed agent left.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

const PREFIX: &str = "tw.";

pub struct SocketFolder {
    folder: tempfile::TempDir,
    _lock: File,
}

/// A socket's whole path must fit in about 100 bytes, and a Nomad task's TMPDIR can be longer than that.
fn parent() -> PathBuf {
    Some(std::env::temp_dir()).filter(|dir| dir.as_os_str().len() <= 60).unwrap_or("/tmp".into())
}

impl SocketFolder {
    pub fn new() -> io::Result<Self> {
        let private = PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent())?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes the folders that no agent holds.
pub fn clear_abandoned_sockets() {
    for entry in fs::read_dir(parent()).into_iter().flatten().flatten() {
        let is_named_so =
            entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)).is_some_and(|rest| rest.len() == 6);
        if is_named_so
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && holds_only_sockets(&entry.path())
            && let Ok(folder) = File::open(entry.path())
            && folder.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// A folder of someone else's may have such a name too.
fn holds_only_sockets(folder: &Path) -> bool {
    let is_socket = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => holds_only_sockets(&entry.path()),
        kind => kind.is_ok_and(|kind| std::os::unix::fs::FileTypeExt::is_socket(&kind)),
    };
    fs::read_dir(folder).is_ok_and(|entries| entries.flatten().all(is_socket))
}
