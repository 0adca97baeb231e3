//! Where a driver's executable is.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};
use tidewright_sdk::{Error, Result};

pub const PREFIX: &str = "tidewright-";
/// Built into nomad-autoscaler, and not shipped with Tidewright.
const NOT_SHIPPED: [&str; 2] = ["instana", "ibmcloud-ig"];

/// An executable as it was when it was found. It differs once the file has been replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binary {
    pub path: PathBuf,
    pub stamp: [i64; 4],
}

pub fn own_dir() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.parent()?.into())
}

/// In the order that they are tried.
fn places(plugin_dir: &Path, driver: &str) -> Vec<PathBuf> {
    let name = driver.strip_suffix(".exe").unwrap_or(driver);
    let dir = std::path::absolute(plugin_dir).unwrap_or(plugin_dir.into());
    let ours = format!("{PREFIX}{name}");
    [dir.join(name), dir.join(&ours)].into_iter().chain(own_dir().map(|dir| dir.join(&ours))).collect()
}

/// Whether there is a file for the driver, be it usable or not.
pub fn is_present(plugin_dir: &Path, driver: &str) -> bool {
    places(plugin_dir, driver).iter().any(|path| path.is_file())
}

pub fn find(plugin_dir: &Path, driver: &str) -> Result<Binary> {
    let places = places(plugin_dir, driver);
    match places.iter().find(|path| path.is_file()) {
        Some(path) => Binary::at(path),
        None if NOT_SHIPPED.contains(&driver) => Err(Error::failed(format!(
            "Tidewright does not ship {driver}, but nomad-autoscaler's Go plugin binary works from plugin_dir; put it at {}",
            places[0].display()
        ))),
        None => {
            let places: Vec<_> = places.iter().map(|path| path.display().to_string()).collect();
            Err(Error::failed(format!(
                "it is not installed; put its executable at {}, or set plugin_dir",
                places.join(" or ")
            )))
        }
    }
}

impl Binary {
    pub fn at(path: &Path) -> Result<Self> {
        let meta =
            path.metadata().map_err(|error| Error::failed(format!("cannot read {}: {error}", path.display())))?;
        if meta.mode() & 0o111 == 0 {
            return Err(Error::failed(format!("{} is not executable; run chmod +x on it", path.display())));
        }
        Ok(Self {
            path: std::path::absolute(path)?,
            stamp: [meta.ino() as i64, meta.len() as i64, meta.ctime(), meta.ctime_nsec()],
        })
    }

    pub async fn verify(&self, sha256: &str) -> Result<()> {
        let path = self.path.clone();
        let mut hasher = Sha256::new();
        let hash = move || {
            std::io::copy(&mut std::fs::File::open(path)?, &mut hasher).map(|_| format!("{:x}", hasher.finalize()))
        };
        match tokio::task::spawn_blocking(hash).await?? {
            found if found == sha256 => Ok(()),
            found => Err(Error::failed(format!(
                "{} has sha256 {found}, not the pinned {sha256}; restore the file or update `sha256`",
                self.path.display()
            ))),
        }
    }
}
