//! The `gce-mig` target: the GCE half of a node pool, for zonal and regional groups.

mod group;
mod login;

use group::{GroupManager, ManagedInstance, instance_id, messages};
use login::GoogleLogin;
use serde::Deserialize;
use serde_json::{Value, json};
use tidewright_http::{Method, RequestBuilder, url_in};
use tidewright_pool::{CloudError, Fingerprint, PoolTarget};
use tidewright_rest::{Api, Managed, Manager, Progress, Reading};
use tidewright_sdk::{Config, Description, Error, Key, KeyType, Result};

const ENDPOINT: &str = "https://compute.googleapis.com";

struct Gce {
    api: Api<GoogleLogin>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    #[serde(default)]
    managed_instances: Vec<ManagedInstance>,
    next_page_token: Option<String>,
}

impl Gce {
    /// `path` begins with the project.
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.api.request(method, &["compute", "v1", "projects"].into_iter().chain(path.split('/')).collect::<Vec<_>>())
    }

    /// Google refuses a POST that does not state its length.
    fn empty_post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path).header("content-length", "0")
    }

    async fn instances(&self, name: &str) -> Result<Vec<ManagedInstance>, CloudError> {
        let mut instances = Vec::new();
        let mut token = None;
        loop {
            let request = self.empty_post(&path_of(name, "/listManagedInstances")).query(&[("pageToken", token)]);
            let Page { managed_instances, next_page_token } =
                self.api.send("listing the instances", request).await?.json()?;
            instances.extend(managed_instances);
            token = next_page_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(instances);
            }
        }
    }

    /// Returns the path of its operation, which lies in the group's own zone or region.
    async fn write(&self, what: &str, name: &str, request: RequestBuilder) -> Result<Option<String>, CloudError> {
        let operation: Value = self.api.send(what, request).await?.json()?;
        let (place, _) = name.rsplit_once('/').unwrap_or_default();
        Ok(operation["name"].as_str().map(|operation| format!("{place}/operations/{operation}")))
    }
}

fn path_of(name: &str, action: &str) -> String {
    let (place, group) = name.rsplit_once('/').unwrap_or_default();
    format!("{place}/instanceGroupManagers/{group}{action}")
}

impl Manager for Gce {
    const GROUP_KEY: &str = "mig_name";
    const NAMES_KEY: &str = "mig_names";
    const INSTANCE_ATTRIBUTE: &str = "unique.platform.gce.hostname or platform.gce.zone";

    fn describe() -> Description {
        Description::new("gce-mig", env!("CARGO_PKG_VERSION"))
            .with_keys(["credentials", "endpoint", "identity_endpoint"].map(|name| Key::plugin(name, KeyType::Text)))
            .with_keys(["project", "zone", "region"].map(|name| Key::either(name, KeyType::Text)))
    }

    fn connect(config: &Config) -> Result<Self> {
        let endpoint = url_in("endpoint", config.text("endpoint").unwrap_or(ENDPOINT))?;
        Ok(Self { api: Api::new("GCE", endpoint, GoogleLogin::new(config)?)? })
    }

    /// `PROJECT/zones/ZONE/NAME`, or the same with `regions`.
    fn full_name(name: &str, keys: &Config) -> Result<String> {
        let placed = match (keys.text("zone"), keys.text("region")) {
            _ if name.contains('/') => name.into(),
            (Some(zone), _) => format!("zones/{zone}/{name}"),
            (None, Some(region)) => format!("regions/{region}/{name}"),
            (None, None) => return Err(Error::failed("the target needs `zone` or `region`; add one")),
        };
        let full = format!("{}/{placed}", keys.required("project")?);
        let parts: Vec<&str> = full.split('/').collect();
        match parts[..] {
            [_, "zones" | "regions", _, _] if parts.iter().all(|part| !matches!(*part, "" | "." | "..")) => Ok(full),
            _ => Err(Error::failed(format!(
                "{full:?} names no group; write NAME, zones/ZONE/NAME or regions/REGION/NAME"
            ))),
        }
    }

    fn instance_of(node: Fingerprint<'_>) -> Option<String> {
        let name = node.attribute("unique.platform.gce.hostname")?.split('.').next()?;
        Some(instance_id(node.attribute("platform.gce.zone")?, name))
    }

    async fn read(&self, name: &str) -> Result<Reading, CloudError> {
        let group: GroupManager =
            self.api.send("reading the group", self.request(Method::GET, &path_of(name, ""))).await?.json()?;
        Ok(group.reading(name, self.instances(name).await?))
    }

    async fn resize(&self, name: &str, size: u32) -> Result<Option<String>, CloudError> {
        let request = self.empty_post(&path_of(name, "/resize")).query(&[("size", size)]);
        self.write("resizing the group", name, request).await
    }

    async fn delete(&self, name: &str, handles: &[String]) -> Result<Option<String>, CloudError> {
        let body = json!({ "instances": handles, "skipInstancesOnValidationError": true });
        let request = self.request(Method::POST, &path_of(name, "/deleteInstances")).json(&body);
        self.write("deleting an instance", name, request).await
    }

    async fn progress(&self, link: &str) -> Result<Progress, CloudError> {
        let operation: Value =
            self.api.send("following an operation", self.request(Method::GET, link)).await?.json()?;
        Ok(match messages(&operation["error"]) {
            _ if operation["status"] != "DONE" => Progress::UnderWay,
            Some(why) => Progress::Failed(why),
            None => Progress::Done,
        })
    }
}

fn main() -> std::process::ExitCode {
    tidewright_sdk::target::serve::<PoolTarget<Managed<Gce>>>()
}
