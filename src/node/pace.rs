//! When a gate that does not lead wakes by itself. Bells bring it every change, so it wakes only to report, and to see
//! that the leader lives.

use crate::config::Config;
use crate::phase::Phase;
use crate::shared::{OVERDUE_AFTER, Reports};
use crate::{Millis, SECOND};

/// How often a gate with requests reports them.
pub(super) fn report_interval(phase: Phase, config: &Config) -> Millis {
    // A probe that times out is held against the answers that were reported meanwhile.
    let while_probed = config.readiness.as_ref().map_or(SECOND, |probe| probe.timeout.0 / 2);
    match phase {
        // Each milestone waits until every gate has reported that no caller has come.
        Phase::Leaving => 100,
        Phase::Drained => 250,
        _ => while_probed.clamp(100, SECOND),
    }
}

/// Dozing gates wake in turn, so that together they cost the same however many they are.
pub(super) fn next_turn(own: u64, leader: Option<u64>, reports: &Reports, config: &Config, now: Millis) -> Millis {
    let followers: Vec<_> = reports.live().filter_map(|report| report.owner).filter(|id| Some(*id) != leader).collect();
    let (count, rank) = (followers.len().max(1) as Millis, followers.iter().take_while(|id| **id != own).count());
    // Version 0.1 gives away the slot of a gate that is silent for longer than a drain's timeout.
    let round = (count * OVERDUE_AFTER).min(config.drain.timeout.max(OVERDUE_AFTER));
    now + round - (now + round - rank as Millis * round / count) % round
}

/// For a host without bells, in which a gate learns of a change only by looking.
pub(super) fn polling_interval(phase: Phase, has_stalled: bool, config: &Config) -> Millis {
    match phase {
        Phase::Draining => 5,
        Phase::Leaving => 25,
        _ if has_stalled => 25,
        Phase::Serving => config.readiness.as_ref().map_or(450, |probe| probe.interval.0.clamp(100, 450)),
        _ => 100,
    }
}
