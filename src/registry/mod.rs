//! Service registries. Each is a [`Codec`] in a file of its own, which builds requests and reads replies.
//!
//! To add one, copy `eureka.rs`, add a variant to [`Kind`], and run `make schema`. Timing, retries, failover and the
//! masking of secrets are done for it. For the tests, teach `tests/e2e/src/registry` to start and list it, add it to
//! `on_each_registry!`, and make `tap.rs` recognise its calls.

mod consul;
mod direct;
mod eureka;
mod instance;
mod link;
mod nacos;
mod trust;

use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

pub use direct::{list_instances, try_write};
pub(crate) use instance::{Credentials, Listing, Presence, Sighting, same_entry};
pub use instance::{Host, Instance, SERVICE_KEY, Server, WarmupBy};
pub(crate) use link::{Link, Sent, backoff};
pub(crate) use trust::Trust;

use crate::Millis;
use crate::http::{Call, Reply};
use crate::problems::Problems;

#[derive(Debug, Clone, Copy, PartialEq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Nacos,
    Eureka,
    Consul,
}

impl Kind {
    pub(crate) fn codec(self) -> &'static dyn Codec {
        match self {
            Self::Nacos => &nacos::Nacos,
            Self::Eureka => &eureka::Eureka,
            Self::Consul => &consul::Consul,
        }
    }

    pub(crate) fn profile(self) -> &'static Profile {
        self.codec().profile()
    }
}

/// A registry's defaults and habits.
pub(crate) struct Profile {
    pub name: &'static str,
    pub base_path: &'static str,
    pub heartbeat: Millis,
    /// How long default Spring Cloud callers keep calling a removed instance.
    pub callers_stale_for: Millis,
    pub min_wait: Millis,
    /// Whether one server can continue a registration made at another.
    pub fails_over: bool,
    /// Whether registering leaves the lease as it was, so that a heartbeat must follow at once.
    pub beats_after_write: bool,
    /// Whether the write that creates an entry may not take whole, so that another must follow.
    pub writes_twice: bool,
    pub when_not_ready: WhenNotReady,
    /// How long the list that callers read may take to show a write.
    pub list_lag: Millis,
    /// How long after a heartbeat a node may still copy the entry to one where it has been removed since.
    pub copies_late_by: Millis,
    /// Whether callers read a weight below 1.
    pub takes_fractions: bool,
    /// Which of the keys that not every registry has apply to this one.
    pub own_keys: &'static [&'static str],
}

/// What becomes of the entry of an instance that is not callable.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenNotReady {
    Kept,
    /// Kept only while an operator has it offline, which would lapse without an entry.
    KeptIfOffline,
    Removed,
}

/// One thing to ask of a registry.
#[derive(Clone, Copy)]
pub(crate) enum Query<'a> {
    /// What must come before any other query: a login, or a check that [`Trust`] asks for.
    Login,
    Write(&'a Instance, Listing),
    /// Changes the weight or the metadata of a callable entry, keeping an operator's "offline" where the registry can.
    Adjust(&'a Instance, Listing),
    Beat(&'a Instance),
    /// Looks for an entry in the list that callers read.
    Audit(&'a Instance, Listing),
    Remove(&'a Instance),
    /// Reads back after a removal.
    Verify(&'a Instance),
    List(&'a str),
}

/// What a reply says.
#[derive(Debug, PartialEq)]
pub(crate) enum Meaning {
    Done,
    /// The registry does not hold the entry as it was written.
    Forgotten,
    StillListed,
    Seen(Sighting),
    /// The callable instances.
    Hosts(Vec<Host>),
    /// The session has changed, so the same query may succeed now. The text says what to check if it never does.
    Retry(&'static str),
    /// The text says what to check, if the reply does not speak for itself.
    Failed(&'static str),
}

const UNEXPECTED_REPLY: &str = "not a reply of this registry; check registry.cluster and registry.base_path";

/// What has been learnt about the server.
#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Session {
    /// Whether the server has dropped the API that is tried first.
    pub newer_api: bool,
    /// When that API gets another try. 0 while it is in use.
    pub older_api_due: Millis,
    pub last_was_404: bool,
    pub newer_login: bool,
    #[serde(skip)]
    pub login: Login,
    #[serde(flatten)]
    pub trust: Trust,
}

/// Not `Serialize`, because it holds a token. So each leader logs in by itself.
#[derive(Clone, PartialEq, Default)]
pub(crate) struct Login {
    pub token: Option<String>,
    pub due: Millis,
    /// Whether the server has refused a query, and no login has reached it since.
    pub is_demanded: bool,
}

pub(crate) trait Codec {
    fn profile(&self) -> &'static Profile;

    /// The call, with a path below the base path. The link adds the cluster, the authority and the limits.
    fn request(&self, query: Query, server: &Server, session: &Session) -> Call;

    fn interpret(&self, query: Query, reply: &Reply, server: &Server, session: &mut Session, now: Millis) -> Meaning;

    fn needs_login(&self, _: &Server, session: &Session, _now: Millis) -> bool {
        session.trust.doubted.is_some()
    }

    /// Refuses at load what the server would refuse for ever.
    fn check(&self, _: &Instance, _: &mut Problems) {}
}

/// The group that a Nacos service's name begins with, if any, and the rest.
pub(crate) fn split_group(service: &str) -> (Option<&str>, &str) {
    service.split_once("@@").map_or((None, service), |(group, name)| (Some(group), name))
}

/// Makes any text one path segment or one query value.
fn encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Takes IPv6 with or without brackets.
pub(crate) fn parse_ip(text: &str) -> Option<IpAddr> {
    text.trim().trim_start_matches('[').trim_end_matches(']').parse().ok()
}
