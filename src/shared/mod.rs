//! What the VMs of one Envoy process share: versioned records, a lease, the instance's state and each gate's report.

mod bells;
mod lease;
mod overflow;
mod record;
mod reports;
mod state;
mod tally;

pub(crate) use bells::{Topic, leader_bell, state_news};
pub(crate) use lease::{Candidate, Lease, OVERDUE_AFTER, VACANCY_INTERVAL, WAKING_GRACE};
pub(crate) use overflow::OverflowNote;
pub(crate) use record::{Record, Stored};
pub(crate) use reports::{Report, ReportReader, ReportSlot, Reports};
pub(crate) use state::{COLDEST, GateView, InstanceState, SiblingList, Siblings};
pub(crate) use tally::{RecentAbandons, Tally};

/// Envoy's shared data: a map with compare-and-swap, whose keys cannot be deleted.
pub trait Store {
    /// The value and its revision, which no other write to that key shares.
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)>;

    /// Writes if the key is still at `revision`, or is still absent for `None`.
    fn swap(&self, key: &str, value: &[u8], revision: Option<u32>) -> bool;

    /// From now on the bell wakes this node, and no other.
    fn listen(&self, bell: &str);

    /// Has the host tick the node that listens, soon after this event.
    fn ring(&self, bell: &str);
}

/// Every plugin in an Istio sidecar sees the same keys, hence the prefix.
pub(crate) fn key(id: &str, name: &str) -> String {
    format!("lameduck/{id}/{name}")
}

pub(crate) fn lifecycle_key(id: &str) -> String {
    key(id, "lifecycle")
}
