//! Plugins as they really are: child processes that speak gRPC.

mod calls;
mod child;
mod handshake;
mod link;
mod output;
mod running;
mod sockets;

use std::sync::Arc;

pub use running::Running;
pub use sockets::clear_abandoned_sockets;
use tidewright_sdk::{Error, Result};

use super::{
    find::{self, Binary},
    process::{About, Launcher, Process},
};
use crate::plugin::Launch;

pub struct Executables;

#[tonic::async_trait]
impl Launcher for Executables {
    fn find(&self, launch: &Launch) -> Result<Binary> {
        find::find(&launch.plugin_dir, &launch.driver)
    }

    async fn start(&self, launch: &Launch) -> Result<Arc<dyn Process>> {
        Ok(Arc::new(start(launch).await.map_err(|error| launch.blame(error))?))
    }
}

async fn start(launch: &Launch) -> Result<Running> {
    let binary = Executables.find(launch)?;
    if let Some(sha256) = &launch.sha256 {
        binary.verify(sha256).await?;
    }
    let process = Running::start(binary, &launch.args, &launch.id.label, launch.start_timeout).await?;
    let About { binary, name, kind, .. } = process.about();
    let path = binary.path.display();
    if *kind != launch.id.kind {
        Err(Error::failed(format!("{path} is of type {kind}; declare it in a `{kind}` block")))
    } else if *name != launch.driver {
        Err(Error::failed(format!(
            "{path} calls itself {name:?}; give the file that name, and write driver = {name:?}"
        )))
    } else {
        Ok(process)
    }
}
