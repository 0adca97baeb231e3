//! The `azure-vmss` target: the Azure half of a node pool, for uniform and flexible scale sets.

mod login;
mod scale_set;

use jiff::Timestamp;
use login::AzureLogin;
use scale_set::{Machine, ScaleSet, instance_id};
use serde::Deserialize;
use serde_json::{Value, json};
use tidewright_http::{Method, RequestBuilder, url_in};
use tidewright_pool::{CloudError, Fingerprint, PoolTarget};
use tidewright_rest::{Api, Managed, Manager, Progress, Reading};
use tidewright_sdk::{Config, Description, Error, Key, KeyType, Result};

const ENDPOINT: &str = "https://management.azure.com";
const API_VERSION: &str = "2026-04-01";

struct Azure {
    api: Api<AzureLogin>,
    subscription: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    value: Vec<Machine>,
    next_link: Option<String>,
}

/// The parts of a full name.
struct Place<'a> {
    resource_group: &'a str,
    scale_set: &'a str,
}

impl<'a> Place<'a> {
    fn of(name: &'a str) -> Self {
        let (resource_group, scale_set) = name.split_once('/').unwrap_or_default();
        Self { resource_group, scale_set }
    }
}

impl Azure {
    fn request(&self, method: Method, resource_group: &str, path: &[&str]) -> RequestBuilder {
        let provider =
            ["subscriptions", &self.subscription, "resourceGroups", resource_group, "providers", "Microsoft.Compute"];
        self.api.request(method, &[&provider, path].concat()).query(&[("api-version", API_VERSION)])
    }

    fn of_the_set(&self, method: Method, name: &str, path: &[&str]) -> RequestBuilder {
        let Place { resource_group, scale_set } = Place::of(name);
        self.request(method, resource_group, &[&["virtualMachineScaleSets", scale_set], path].concat())
    }

    async fn machines(&self, name: &str, set: &ScaleSet) -> Result<Vec<Machine>, CloudError> {
        let first = if set.is_flexible() {
            let filter = format!("'virtualMachineScaleSet/id' eq '{}'", set.id);
            self.request(Method::GET, Place::of(name).resource_group, &["virtualMachines"])
                .query(&[("$filter", filter)])
        } else {
            self.of_the_set(Method::GET, name, &["virtualMachines"])
        };
        let mut next = Some(first.query(&[("$expand", "instanceView")]));
        let mut machines = Vec::new();
        while let Some(request) = next {
            let Page { value, next_link } = self.api.send("listing the machines", request).await?.json()?;
            machines.extend(value);
            next = next_link.filter(|link| !link.is_empty()).map(|link| self.api.link(&link)).transpose()?;
        }
        Ok(machines)
    }
}

impl Manager for Azure {
    const GROUP_KEY: &str = "vm_scale_set";
    const NAMES_KEY: &str = "vm_scale_sets";
    const INSTANCE_ATTRIBUTE: &str = "unique.platform.azure.name or platform.azure.resource-group";

    fn describe() -> Description {
        let own = login::KEYS.map(|(name, _)| name).into_iter().chain(["endpoint", "identity_endpoint"]);
        Description::new("azure-vmss", env!("CARGO_PKG_VERSION"))
            .with_keys(own.map(|name| Key::plugin(name, KeyType::Text)))
            .with_keys([Key::policy("resource_group", KeyType::Text).required()])
    }

    fn connect(config: &Config) -> Result<Self> {
        let config = login::with_the_environment(config);
        let endpoint = url_in("endpoint", config.text("endpoint").unwrap_or(ENDPOINT))?;
        let login = AzureLogin::new(&config, &endpoint)?;
        Ok(Self { api: Api::new("Azure", endpoint, login)?, subscription: config.required("subscription_id")?.into() })
    }

    /// `RESOURCE_GROUP/SCALE_SET`, in lower case.
    fn full_name(name: &str, keys: &Config) -> Result<String> {
        let full =
            if name.contains('/') { name.into() } else { format!("{}/{name}", keys.required("resource_group")?) };
        let is_sound = full.split('/').count() == 2 && full.split('/').all(|part| !matches!(part, "" | "." | ".."));
        let fix = || Error::failed(format!("{full:?} names no scale set; write NAME, or RESOURCE_GROUP/NAME"));
        if is_sound { Ok(full.to_lowercase()) } else { Err(fix()) }
    }

    fn instance_of(node: Fingerprint<'_>) -> Option<String> {
        let fact = |key| node.attribute(key).or(node.meta(key));
        Some(instance_id(fact("platform.azure.resource-group")?, fact("unique.platform.azure.name")?))
    }

    async fn read(&self, name: &str) -> Result<Reading, CloudError> {
        let set: ScaleSet =
            self.api.send("reading the scale set", self.of_the_set(Method::GET, name, &[])).await?.json()?;
        let machines = self.machines(name, &set).await?;
        Ok(set.reading(Place::of(name).resource_group, machines, Timestamp::now()))
    }

    async fn resize(&self, name: &str, size: u32) -> Result<Option<String>, CloudError> {
        let request = self.of_the_set(Method::PATCH, name, &[]).json(&json!({ "sku": { "capacity": size } }));
        Ok(self.api.send("raising the capacity", request).await?.operation)
    }

    async fn delete(&self, name: &str, handles: &[String]) -> Result<Option<String>, CloudError> {
        let request = self.of_the_set(Method::POST, name, &["delete"]).json(&json!({ "instanceIds": handles }));
        Ok(self.api.send("deleting a machine", request).await?.operation)
    }

    async fn progress(&self, link: &str) -> Result<Progress, CloudError> {
        let operation: Value = self.api.send("following an operation", self.api.link(link)?).await?.json()?;
        Ok(match operation["status"].as_str() {
            Some("Succeeded") => Progress::Done,
            Some(end @ ("Failed" | "Canceled")) => {
                Progress::Failed(operation["error"]["message"].as_str().unwrap_or(end).into())
            }
            _ => Progress::UnderWay,
        })
    }
}

fn main() -> std::process::ExitCode {
    tidewright_sdk::target::serve::<PoolTarget<Managed<Azure>>>()
}
