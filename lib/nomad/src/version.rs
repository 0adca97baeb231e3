//! The versions of a region's servers, which decide how work is placed and drained.

use serde::Deserialize;

use crate::{Client, Error, or_default};

/// Major, minor and patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [u32; 3]);

impl Version {
    /// Reads `1.11.3`, with or without an ending such as `+ent`.
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(['.', '-', '+']).map(|part| part.parse().ok());
        Some(Self([numbers.next()??, numbers.next()??, numbers.next()??]))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Members {
    server_region: String,
    #[serde(deserialize_with = "or_default")]
    members: Vec<Member>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Member {
    status: String,
    tags: Tags,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tags {
    region: String,
    build: String,
}

impl Client {
    /// Of the live servers. Empty if Nomad will not say.
    pub(crate) async fn server_versions(&self) -> Result<Vec<Version>, Error> {
        let Members { server_region, members } = match self.get(&["agent", "members"], &[]).await {
            Err(unreachable @ Error::Unreachable(_)) => return Err(unreachable),
            Err(_) => return Ok(Vec::new()),
            Ok(members) => members,
        };
        let region = self.region().unwrap_or(&server_region);
        let live = members.iter().filter(|member| member.status == "alive" && member.tags.region == region);
        Ok(live.map(|member| Version::parse(&member.tags.build)).collect::<Option<_>>().unwrap_or_default())
    }
}

#[test]
fn versions_compare_by_number_whatever_their_ending() {
    assert!(Version::parse("1.9.7+ent") < Version::parse("1.11.0-beta.1"));
    assert_eq!(Version::parse("2.0.5"), Some(Version([2, 0, 5])));
    assert_eq!(Version::parse("main"), None);
}
