//! The shared records of discovery: a small catalog that workers watch, and one list for each service.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::SIBLINGS;
use crate::Millis;
use crate::config::Config;
use crate::shared::wire::{self, stored_as};
use crate::shared::{Lease, Record, Siblings, Store, key};

pub(super) const MAX_SERVICES: usize = 10_000;

#[derive(Clone, PartialEq, Default)]
pub(super) struct Catalog {
    pub lease: Lease,
    pub services: BTreeMap<String, Summary>,
}

#[derive(Clone, PartialEq, Default)]
pub(super) struct Summary {
    pub asked_at: Millis,
    /// `None` until the registry has answered.
    pub list: Option<Digest>,
    /// Whether Envoy has confirmed a list with endpoints, and none without has followed.
    pub is_in_envoy: bool,
}

#[derive(Clone, Copy, PartialEq, Default)]
pub(super) struct Digest {
    pub version: u64,
    pub is_empty: bool,
    pub has_warm: bool,
}

#[derive(Clone, PartialEq, Default)]
pub(super) struct EndpointList {
    pub version: u64,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, PartialEq, Hash)]
pub(super) struct Endpoint {
    pub ip: IpAddr,
    pub port: u16,
    pub weight: u32,
    pub warming: bool,
}

stored_as!(Catalog => wire::Catalog { lease, services });
stored_as!(Summary => wire::Summary { asked_at, list, is_in_envoy });
stored_as!(Digest => wire::Digest { version, is_empty, has_warm });
stored_as!(EndpointList => wire::EndpointList { version, endpoints });
stored_as!(Endpoint => wire::Endpoint { ip, port, weight, warming });

impl EndpointList {
    /// The version comes from the content, so it holds across reloads and changes of leader.
    pub fn new(mut endpoints: Vec<Endpoint>) -> Self {
        // Envoy refuses a weight of 0, and weights that add up to more than 32 bits.
        let max_weight = u32::MAX / endpoints.len().max(1) as u32;
        endpoints.iter_mut().for_each(|endpoint| endpoint.weight = endpoint.weight.min(max_weight).max(1));
        Self { version: crate::fingerprint(&endpoints), endpoints }
    }

    pub fn digest(&self) -> Digest {
        let has_warm = self.endpoints.iter().any(|endpoint| !endpoint.warming);
        Digest { version: self.version, is_empty: self.endpoints.is_empty(), has_warm }
    }
}

pub(crate) struct SharedLists {
    key: String,
    pub(super) catalog: Record<Catalog>,
}

impl SharedLists {
    pub fn of_sidecar(id: &str) -> Self {
        Self::under(key(id, "catalog"))
    }

    /// Discovery filters for different registries must not share lists, even if they share an id.
    pub fn of_gateway(config: &Config) -> Self {
        let scopes = config.server.iter().map(|at| (at.kind, &at.clusters, &at.base_path, &at.namespace, &at.group));
        let name: String = scopes.map(|scope| format!("-{:x}", crate::fingerprint(scope))).collect();
        Self::under(key(&config.id, &format!("catalog{name}")))
    }

    pub fn siblings(&mut self, store: &dyn Store) -> Siblings {
        self.catalog.refresh(store);
        self.catalog.value.services.get(SIBLINGS).map_or_else(Siblings::default, |summary| Siblings {
            any: summary.is_in_envoy,
            warm: summary.is_in_envoy && summary.list.is_some_and(|list| list.has_warm),
        })
    }

    fn under(key: String) -> Self {
        Self { catalog: Record::new(key.clone()), key }
    }

    pub(super) fn list(&self, service: &str) -> Record<EndpointList> {
        Record::new(format!("{}/{service}", self.key))
    }

    pub(super) fn digest(&self, service: &str) -> Option<Digest> {
        self.catalog.value.services.get(service)?.list
    }
}
