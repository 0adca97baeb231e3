//! The fields of jobs and nodes that the placement model has been checked against: those of Nomad 1.6 to 2.0.5.
//!
//! Any other field that is set may be a rule of a newer scheduler, so what has one is not judged.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

pub struct Known {
    /// Separated by spaces. What they hold is not looked into.
    fields: &'static str,
    parts: &'static [(&'static str, Holds)],
}

enum Holds {
    One(&'static Known),
    List(&'static Known),
    Map(&'static Known),
}

use Holds::{List, Map, One};

const fn leaf(fields: &'static str) -> Known {
    Known { fields, parts: &[] }
}

const CONSTRAINT: Known = leaf("LTarget RTarget Operand");
const PORT: Known = leaf("Label Value To HostNetwork IgnoreCollision");
const NETWORK: Known = Known {
    fields: "Mode Device CIDR IP Hostname MBits DNS CNI",
    parts: &[("ReservedPorts", List(&PORT)), ("DynamicPorts", List(&PORT))],
};
const TASK_RESOURCES: Known = Known {
    fields: "CPU Cores MemoryMB MemoryMaxMB SecretsMB DiskMB IOPS",
    parts: &[
        ("Networks", List(&NETWORK)),
        ("Devices", List(&leaf("Name Count Constraints Affinities"))),
        ("NUMA", One(&leaf("Affinity Devices"))),
    ],
};
const TASK: Known = Known {
    fields: "Name Driver User Config Env Services Vault Secrets Consul Templates Affinities RestartPolicy \
             DispatchPayload Meta KillTimeout LogConfig Artifacts Leader ShutdownDelay VolumeMounts ScalingPolicies \
             KillSignal Kind CSIPluginConfig Identity Identities Actions Schedule",
    parts: &[
        ("Constraints", List(&CONSTRAINT)),
        ("Resources", One(&TASK_RESOURCES)),
        ("Lifecycle", One(&leaf("Hook Sidecar"))),
    ],
};
pub const GROUP: Known = Known {
    fields: "Name Count Update Migrate Scaling RestartPolicy Disconnect Meta ReschedulePolicy Affinities Spreads \
             Consul Services ShutdownDelay MaxRunDuration StopAfterClientDisconnect MaxClientDisconnect \
             PreventRescheduleOnLost",
    parts: &[
        ("Constraints", List(&CONSTRAINT)),
        ("Tasks", List(&TASK)),
        ("EphemeralDisk", One(&leaf("Sticky SizeMB Migrate"))),
        ("Networks", List(&NETWORK)),
        ("Volumes", Map(&leaf("Name Type Source ReadOnly Sticky AccessMode AttachmentMode MountOptions PerAlloc"))),
    ],
};
/// Its groups are looked at one by one.
pub const JOB: Known = Known {
    fields: "Stop Region Namespace Name Type Priority AllAtOnce Datacenters NodePool Affinities Spreads TaskGroups \
             Update Multiregion Periodic ParameterizedJob Dispatched DispatchIdempotencyToken Payload Meta \
             ConsulToken ConsulNamespace VaultToken VaultNamespace Status StatusDescription Stable Version UI VersionTag",
    parts: &[("Constraints", List(&CONSTRAINT))],
};
pub const NODE: Known = Known {
    fields: "Datacenter Name CgroupParent HTTPAddr TLSEnabled Attributes Resources Reserved Links Meta NodeClass \
             NodePool ComputedClass Drain DrainStrategy SchedulingEligibility Status StatusDescription Events Drivers \
             CSIControllerPlugins CSINodePlugins GCVolumesOnNodeGC HostNetworks LastDrain NodeMaxAllocs",
    parts: &[
        (
            "NodeResources",
            One(&leaf("Cpu Processors Memory Disk Devices NodeNetworks Networks MinDynamicPort MaxDynamicPort")),
        ),
        ("ReservedResources", One(&leaf("Cpu Memory Disk Networks"))),
        ("HostVolumes", Map(&leaf("Name Path ReadOnly"))),
    ],
};
pub const DYNAMIC_VOLUME: Known = Known {
    fields: "Namespace Name NodePool Constraints RequestedCapacityMinBytes RequestedCapacityMaxBytes CapacityBytes \
             Parameters HostPath State Allocations",
    parts: &[("RequestedCapabilities", List(&leaf("AccessMode AttachmentMode")))],
};

type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;

fn is_set(value: &RawValue) -> bool {
    !matches!(value.get(), "null" | "false" | "0" | r#""""# | "[]" | "{}")
}

fn is_bookkeeping(name: &str) -> bool {
    ["ID", "Index", "Time", "At"].iter().any(|ending| name.ends_with(ending))
}

impl Known {
    /// The path of the first field that is set and not known, such as `Tasks.Resources.Qubits`.
    pub fn stranger_in(&self, object: &RawValue) -> Option<String> {
        let fields: Fields = serde_json::from_str(object.get()).ok()?;
        fields.into_iter().filter(|(_, value)| is_set(value)).find_map(|(name, value)| {
            match self.parts.iter().find(|(part, _)| *part == name) {
                Some((_, holds)) => holds.stranger_in(value).map(|path| format!("{name}.{path}")),
                None if is_bookkeeping(name) || self.fields.split(' ').any(|field| field == name) => None,
                None => Some(name.to_owned()),
            }
        })
    }
}

impl Holds {
    fn stranger_in(&self, value: &RawValue) -> Option<String> {
        match self {
            One(known) => known.stranger_in(value),
            List(known) => {
                let items: Vec<&RawValue> = serde_json::from_str(value.get()).ok()?;
                items.into_iter().find_map(|item| known.stranger_in(item))
            }
            Map(known) => {
                let items: BTreeMap<String, &RawValue> = serde_json::from_str(value.get()).ok()?;
                items.into_values().find_map(|item| known.stranger_in(item))
            }
        }
    }
}

/// Reads an object that bears on placement. With it comes what keeps it from being judged, if anything does.
pub fn read<T: Default + serde::de::DeserializeOwned>(object: &RawValue, known: &Known) -> (T, Option<String>) {
    match serde_json::from_str(object.get()) {
        Ok(value) => (value, known.stranger_in(object).map(|path| format!("unknown field {path}"))),
        Err(error) => (T::default(), Some(format!("unreadable part ({error})"))),
    }
}
