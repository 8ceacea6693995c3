//! One departure: when it began, why, and how far it has come.

use serde::{Deserialize, Serialize};

use crate::Millis;
use crate::status::DrainOutcome;

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Departure {
    pub since: Millis,
    /// When the drain was asked; `None` after a bare `/deregister`.
    pub asked_at: Option<Millis>,
    pub by_trigger: bool,
    /// The app restarts in place, so nothing waits for a removal or for callers.
    pub is_for_restart: bool,
    /// It began in an Envoy that has ended, and whose callers are unaccounted for.
    pub has_lost_proxy: bool,
    pub removed_at: Option<Millis>,
    pub outcome: Option<DrainOutcome>,
}

impl Departure {
    /// Whether a drain was asked at least `span` ago.
    pub(super) fn has_taken(&self, span: Millis, now: Millis) -> bool {
        self.asked_at.is_some_and(|asked_at| now >= asked_at + span)
    }

    /// Whether there is no removal left to wait for. An instance that was never callable skips the wait for callers,
    /// but not this one, so that its entry does not outlive its process.
    pub(super) fn removal_is_over(&self, max_wait: Millis, now: Millis) -> bool {
        self.is_for_restart || self.removed_at.is_some() || self.has_taken(max_wait, now)
    }

    /// The least that is left of the wait for callers, if a drain was asked.
    pub(super) fn wait_left(&self, min_wait: Millis, max_wait: Millis, now: Millis) -> Option<Millis> {
        let latest = self.asked_at? + max_wait;
        Some(latest.min(self.removed_at.unwrap_or(now) + min_wait).saturating_sub(now))
    }
}
