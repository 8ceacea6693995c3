//! Where a request comes from, as the relay's headers tell it.

use crate::config::Config;
use crate::http::{RELAYED_HEADER, Request, SIBLING_CHECK, WAITING_HEADER};
use crate::{Millis, SECOND};

/// A body too large to send twice is passed on this often at most, and then waits where it is. Each step is blind,
/// so with a stale list on which most siblings have closed, it takes many to find an open one.
const MAX_HOPS: usize = 32;
const SHORTEST_PAUSE: Millis = 50;
/// A stale list is read anew in this time.
const LONGEST_PAUSE: Millis = SECOND;

#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    /// How many sidecars have relayed it.
    pub hops: usize,
    /// A sibling asks whether this gate is open.
    pub is_check: bool,
    /// When this gate first saw it, if this is its second look.
    pub first_seen: Option<Millis>,
    /// Whether Envoy could not send it again after a refusal.
    pub is_oversized: bool,
}

impl Origin {
    pub fn of(request: &dyn Request, config: &Config) -> Self {
        let relayed = request.header(RELAYED_HEADER);
        let is_check = relayed.as_deref() == Some(SIBLING_CHECK);
        if !config.relays() {
            return Self { is_check, ..Self::default() };
        }
        let waiting = config.relay.second_look.0.then(|| request.header(WAITING_HEADER)).flatten();
        let size = request.header("content-length").and_then(|size| size.parse().ok());
        Self {
            // Each sidecar adds one character.
            hops: relayed.map_or(0, |marks| marks.len().max(1)),
            is_check,
            first_seen: waiting.and_then(|value| value.rsplit_once('=')?.1.parse().ok()),
            is_oversized: size.is_some_and(|size: u64| size > u64::from(config.relay.retry_buffer_mib.0) << 20),
        }
    }

    /// Whether the sidecar that relayed it does better to try another sibling.
    pub fn is_to_be_refused(&self, config: &Config) -> bool {
        self.hops > 0 && !(self.is_oversized && config.relay.second_look.0)
    }

    /// From when it may go to a sibling. One that no sibling took pauses for as long as it has tried already.
    pub fn relays_from(&self, now: Millis) -> Millis {
        let has_tried_for = self.first_seen.map_or(0, |first_seen| now.saturating_sub(first_seen));
        match self.hops {
            0 if has_tried_for < SHORTEST_PAUSE => now,
            0 => now + has_tried_for.min(LONGEST_PAUSE),
            1..MAX_HOPS => now + LONGEST_PAUSE,
            _ => Millis::MAX,
        }
    }
}
