//! One entry in one registry: what it is, how it stands, and whose credentials it takes. [`super::upkeep`] moves it on.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::sight::Sight;
use crate::Millis;
use crate::registry::{Instance, Link, Listing, Presence, Sent, Server, same_entry};
use crate::status::{RegistryState, RegistryStatus};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Task {
    Write,
    Adjust,
    Beat,
    Audit,
    Remove,
    Verify,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(super) server: Server,
    pub(super) instance: Instance,
    /// Whether the server asks for credentials. A copy that was read from shared data lacks them.
    needs_credentials: bool,
    /// When a leader found that it lacks them.
    pub(super) orphaned_at: Option<Millis>,
    pub(super) link: Link,
    /// The state that the steps lead to. `None` until the first, and when it must be written again.
    pub(super) aim: Option<Listing>,
    /// The presence that the registry has confirmed.
    pub(super) confirmed: Option<Presence>,
    /// Whether a write has been accepted since the last removal.
    pub(super) exists: bool,
    #[serde(rename = "step")]
    pub(super) task: Task,
    pub(super) due: Option<Millis>,
    pub(super) sent: Option<Sent>,
    pub(super) failures: u32,
    /// How often in a row the registry has contradicted a write that it accepted.
    pub(super) relapses: u32,
    pub(super) beats_until_audit: u32,
    pub(super) unsettled_until: Millis,
    pub(super) sweep_until: Millis,
    /// 0 once a write from after that time has been accepted.
    pub(super) rewrite_until: Millis,
    pub(super) watch_until: Millis,
    pub(super) renewal_due: Millis,
    pub(super) audit_due: Option<Millis>,
    pub(super) sight: Sight,
}

impl Entry {
    pub(super) fn new(server: Server, instance: Instance) -> Self {
        Self {
            needs_credentials: server.has_credentials(),
            orphaned_at: None,
            server,
            instance,
            link: Link::default(),
            aim: None,
            confirmed: None,
            exists: false,
            task: Task::Write,
            due: None,
            sent: None,
            failures: 0,
            relapses: 0,
            beats_until_audit: 0,
            unsettled_until: 0,
            sweep_until: 0,
            rewrite_until: 0,
            watch_until: 0,
            renewal_due: 0,
            audit_due: None,
            sight: Sight::default(),
        }
    }

    pub(super) fn status(&self) -> RegistryStatus {
        let state = match self.confirmed {
            Some(Presence::Starting | Presence::Down) => RegistryState::Announced,
            Some(Presence::Up) if self.sight.cause.is_some() => RegistryState::Hidden,
            Some(Presence::Up) if self.is_listed() => RegistryState::Listed,
            Some(Presence::Up) | None => RegistryState::Pending,
            Some(Presence::Gone) => RegistryState::Removed,
        };
        let is_up = self.confirmed == Some(Presence::Up);
        let Sight { cause, masked, warning, .. } = if is_up { self.sight.clone() } else { Sight::default() };
        let last_error = self.link.error.text.clone();
        RegistryStatus { kind: None, cluster: None, state, last_error, cause, masked, warning }
    }

    pub(super) fn describe(&self) -> String {
        format!("{} at {}", self.instance.service, SocketAddr::new(self.instance.ip, self.instance.port))
    }

    /// Whether it was in the list that callers read when that was last read.
    pub(super) fn is_listed(&self) -> bool {
        self.confirmed == Some(Presence::Up) && self.sight.is_visible()
    }

    pub(super) fn is_removed(&self) -> bool {
        self.confirmed == Some(Presence::Gone)
    }

    /// Whether it is removed, and nothing but reads is left to do.
    pub(super) fn is_finished(&self) -> bool {
        self.is_removed() && !self.is_busy() && (self.due.is_none() || self.task == Task::Verify)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.sent.is_some()
    }

    pub(super) fn is(&self, server: &Server, instance: &Instance) -> bool {
        same_entry((&self.server, &self.instance), (server, instance))
    }

    pub(super) fn is_locked(&self) -> bool {
        self.needs_credentials && !self.server.has_credentials()
    }

    /// Takes the credentials of `server` if it lacks its own and they may fit. Says whether it can make calls.
    pub(super) fn unlock(&mut self, server: &Server) -> bool {
        if self.is_locked() && self.server.shares_a_node_with(server) {
            self.server.credentials = server.credentials.clone();
        }
        !self.is_locked()
    }

    pub(super) fn keep_secrets_from(&mut self, old: &Self) {
        if old.is(&self.server, &self.instance) && self.unlock(&old.server) && self.server == old.server {
            self.link.keep_login_of(&old.link);
        }
    }

    pub(super) fn reconfigure(&mut self, server: &Server, instance: &Instance) {
        self.orphaned_at = None;
        if self.is_busy() {
            return;
        }
        self.needs_credentials = server.has_credentials();
        if self.server != *server {
            self.server = server.clone();
            self.link.reset();
            // If this is another registry, a heartbeat finds out; a write could undo an operator's "offline".
            self.beats_until_audit = 0;
            self.due = self.due.map(|_| 0);
        }
        if self.instance != *instance {
            self.instance = instance.clone();
            self.rewrite();
        }
    }

    pub(super) fn rewrite(&mut self) {
        self.aim = None;
    }
}
