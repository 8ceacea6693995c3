//! Service registries. Each is a [`Codec`] in a file of its own, which builds requests and reads replies.

mod consul;
mod direct;
mod eureka;
mod instance;
mod link;
mod nacos;

use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

pub use direct::{list_instances, try_write};
pub use instance::{Host, Instance, Server, WarmupBy};
pub(crate) use instance::{Listing, Presence};
pub(crate) use link::{Link, Sent, backoff};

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
    /// How an entry that is not callable is kept alive.
    pub idle_renewal: IdleRenewal,
    /// Which of the keys that not every registry has apply to this one.
    pub own_keys: &'static [&'static str],
}

pub(crate) enum IdleRenewal {
    Beat,
    Write,
    /// The registry holds no entry for an instance that is not callable.
    None,
}

/// One thing to ask of a registry.
#[derive(Clone, Copy)]
pub(crate) enum Query<'a> {
    Login,
    Write(&'a Instance, Listing),
    /// Changes the weight or the metadata of a callable entry, keeping an operator's "offline" where the registry can.
    Adjust(&'a Instance, Listing),
    Beat(&'a Instance),
    /// Checks an entry on a server whose heartbeat reply would not show that it was lost.
    Audit(&'a Instance),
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
    /// The callable instances.
    Hosts(Vec<Host>),
    /// The session has changed, so the same query may succeed now. The text says what to check if it never does.
    Retry(&'static str),
    /// The text says what to check, if the reply does not speak for itself.
    Failed(&'static str),
}

const UNEXPECTED_REPLY: &str = "not a reply of this registry; check registry.cluster and registry.base_path";

/// What has been learnt about the server.
#[derive(Clone, PartialEq, Default)]
pub(crate) struct Session {
    /// Whether the server has dropped the API that is tried first.
    pub newer_api: bool,
    pub newer_login: bool,
    pub token: Option<String>,
    pub login_due: Millis,
    pub no_audits: bool,
}

pub(crate) trait Codec {
    fn profile(&self) -> &'static Profile;

    /// The call, with a path below the base path. The link adds the cluster, the authority and the limits.
    fn request(&self, query: Query, server: &Server, session: &Session) -> Call;

    fn interpret(&self, query: Query, reply: &Reply, server: &Server, session: &mut Session, now: Millis) -> Meaning;

    fn needs_login(&self, _: &Server, _: &Session, _now: Millis) -> bool {
        false
    }

    fn needs_audits(&self, _: &Session) -> bool {
        false
    }

    /// Refuses at load what the server would refuse for ever.
    fn check(&self, _: &Instance, _: &mut Problems) {}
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
