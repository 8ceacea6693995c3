//! The registry entries in the record `lifecycle`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{LastError, Pending, Stored, stored_as};
use crate::Millis;
use crate::registry::{self, Kind, WarmupBy};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Registration {
    pub current: Option<Entry>,
    /// The entries of the second and later registries.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Entry>,
    pub retired: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub server: Server,
    pub instance: Instance,
    #[serde(default)]
    pub needs_credentials: bool,
    pub orphaned_at: Option<Millis>,
    pub link: Link,
    pub aim: Option<Listing>,
    pub confirmed: Option<Presence>,
    #[serde(default)]
    pub exists: bool,
    #[serde(rename = "step")]
    pub task: Task,
    pub due: Option<Millis>,
    pub sent: Option<Sent>,
    pub failures: u32,
    pub relapses: u32,
    pub beats_until_audit: u32,
    pub unsettled_until: Millis,
    pub sweep_until: Millis,
    pub rewrite_until: Millis,
    #[serde(default)]
    pub watch_until: Millis,
    #[serde(default)]
    pub renewal_due: Millis,
    pub audit_due: Option<Millis>,
    #[serde(default)]
    pub sight: Sight,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sight {
    pub is_unseen: bool,
    pub cause: Option<String>,
    pub is_offline: bool,
    pub masked: Vec<String>,
    pub warning: Option<String>,
    pub misses: u32,
    pub lag_until: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Task {
    Write,
    Adjust,
    Beat,
    Audit,
    Remove,
    Verify,
}

/// Version 0.1 wrote the credentials. They are read, so that its entries can be removed, and never written.
#[derive(Serialize, Deserialize)]
pub(crate) struct Server {
    kind: Kind,
    clusters: Vec<String>,
    base_path: String,
    authority: Option<String>,
    timeout: Millis,
    #[serde(skip_serializing)]
    username: Option<String>,
    #[serde(skip_serializing)]
    password: Option<String>,
    #[serde(skip_serializing)]
    token: Option<String>,
    namespace: String,
    group: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Instance {
    service: String,
    ip: IpAddr,
    port: u16,
    nacos_cluster: String,
    metadata: BTreeMap<String, String>,
    weight: f64,
    secure: bool,
    heartbeat: Millis,
    warmup: Option<WarmupBy>,
    #[serde(default)]
    tags: Vec<String>,
    management_path: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Link {
    session: Session,
    cluster: usize,
    generation: u32,
    retries: u32,
    #[serde(rename = "trouble")]
    error: LastError,
}

/// Without the login, so each leader makes its own.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Session {
    newer_api: bool,
    newer_login: bool,
    /// Only version 0.1 uses it.
    no_audits: bool,
    older_api_due: Millis,
    last_was_404: bool,
    doubted: Option<String>,
    verdicts: BTreeMap<String, (bool, Millis)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Sent {
    pending: Pending,
    login: bool,
    generation: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    presence: Presence,
    warmth: u8,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Presence {
    Starting,
    Up,
    Down,
    Gone,
}

stored_as!(registry::Server => Server {
    kind, clusters, base_path, authority, timeout, username, password, token, namespace, group,
});
stored_as!(registry::Instance => Instance {
    service, ip, port, nacos_cluster, metadata, weight, secure, heartbeat, warmup, tags, management_path,
});
stored_as!(registry::Link => Link { session, cluster, generation, retries, error });
stored_as!(registry::Sent => Sent { pending, login, generation });
stored_as!(registry::Listing => Listing { presence, warmth });
stored_as!(registry::Presence => Presence [Starting, Up, Down, Gone]);

impl Stored for registry::Session {
    type Wire = Session;

    fn to_wire(&self) -> Session {
        let Self { newer_api, newer_login, older_api_due, last_was_404, .. } = *self;
        let registry::Trust { doubted, verdicts } = self.trust.clone();
        Session { newer_api, newer_login, no_audits: false, older_api_due, last_was_404, doubted, verdicts }
    }

    fn from_wire(wire: Session) -> Self {
        let Session { newer_api, newer_login, older_api_due, last_was_404, doubted, verdicts, .. } = wire;
        let trust = registry::Trust { doubted, verdicts };
        Self { newer_api, newer_login, older_api_due, last_was_404, trust, ..Self::default() }
    }
}
