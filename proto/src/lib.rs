//! The plugin protocol's generated messages, clients and servers, under short names.

mod generated {
    include!(concat!(env!("OUT_DIR"), "/all.rs"));
}

pub use generated::hashicorp::nomad_autoscaler::plugins::{
    apm::proto::v1 as apm, base::proto::v1 as base, shared::proto::v1 as shared, strategy::proto::v1 as strategy,
    target::proto::v1 as target,
};
pub use generated::{plugin as go_plugin, tidewright::plugin::v1 as ext};
