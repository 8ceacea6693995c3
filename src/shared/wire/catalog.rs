//! The records `catalog`, `<catalog>/<service>` and `<catalog>.news`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Lease;
use crate::Millis;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Catalog {
    pub lease: Lease,
    pub services: BTreeMap<String, Summary>,
    pub read_error: Option<String>,
    pub has_own_entry: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Summary {
    pub asked_at: Millis,
    pub list: Option<Digest>,
    pub is_in_envoy: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Digest {
    pub version: u64,
    pub is_empty: bool,
    pub has_warm: bool,
    pub count: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct EndpointList {
    pub version: u64,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Subscribers {
    pub bells: Vec<(u64, Millis)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Endpoint {
    pub ip: IpAddr,
    pub port: u16,
    pub weight: u32,
    pub warming: bool,
    #[serde(default)]
    pub lane: u8,
}
