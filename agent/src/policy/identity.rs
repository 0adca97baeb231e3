//! What a policy is about: its ID, its target, and the long form of its queries.

use sha2::{Digest, Sha256};
use tidewright_decision::Keys;

pub const POOL_KEYS: [&str; 3] = ["node_class", "datacenter", "node_pool"];

/// Shaped like a UUID. It leaves out the directory, which changes with each allocation.
pub fn file_policy_id(file_name: &str, label: &str) -> String {
    let hex = format!("{:x}", Sha256::digest(format!("{file_name}\0{label}")));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")
}

/// Names the thing that is scaled, leaving out keys that only say how.
pub fn target(label: &str, keys: &Keys) -> String {
    let known: [&[&str]; 6] = [
        &["aws_asg_name"],
        &["aws_asg_names"],
        &["aws_asg_tags"],
        &["Namespace", "Job", "Group"],
        &["resource_group", "vm_scale_set"],
        &["resource_group", "vm_scale_sets"],
    ];
    // Each part of a group's place on GCE may be in the plugin's config instead.
    let on_gce = || {
        let name = keys.get("mig_name").or(keys.get("mig_names"))?;
        let place = keys.get("zone").or(keys.get("region"));
        Some(keys.get("project").into_iter().chain(place).chain([name]).cloned().collect())
    };
    let values = |names: &[&str]| names.iter().map(|name| keys.get(*name).cloned()).collect::<Option<Vec<_>>>();
    let parts = known.into_iter().find_map(values).or_else(on_gce).unwrap_or_else(|| {
        let is_tuning = |key: &str| {
            key == "dry-run" || key.starts_with("retry_") || (key.starts_with("node_") && !POOL_KEYS.contains(&key))
        };
        let naming: Keys =
            keys.iter().filter(|(key, _)| !is_tuning(key)).map(|(key, value)| (key.clone(), value.clone())).collect();
        // The values of an unknown plugin may be long or secret.
        vec![format!("{:.8x}", Sha256::digest(format!("{naming:?}")))]
    });
    format!("{label}/{}", parts.join("/"))
}

/// Expands a short `nomad-apm` query with the keys of the policy's target.
pub fn long_query(query: &str, target: &Keys) -> Result<String, String> {
    if !query.contains('_') || query.contains('/') {
        return Ok(query.into());
    }
    if let (Some(job), Some(group)) = (target.get("Job"), target.get("Group")) {
        return Ok(format!(
            "taskgroup_{query}/{group}/{job}@{}",
            target.get("Namespace").map_or("default", String::as_str)
        ));
    }
    let pair = |key: &str| {
        Some(format!("{key}={}", form_urlencoded::byte_serialize(target.get(key)?.as_bytes()).collect::<String>()))
    };
    match POOL_KEYS.into_iter().filter_map(pair).collect::<Vec<_>>().join(",") {
        pool if pool.is_empty() => {
            Err("a short query needs node_class, datacenter or node_pool, or Job and Group, in the target; add them"
                .into())
        }
        pool => Ok(format!("node_{query}/{pool}")),
    }
}
