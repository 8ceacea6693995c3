//! The record `lifecycle`, but for its registry entries.

use serde::{Deserialize, Serialize};

use super::{Registration, stored_as};
use crate::phase::{AppState, Phase};
use crate::{Millis, status, step};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Lifecycle {
    pub lease: Lease,
    #[serde(rename = "signal")]
    pub state: InstanceState,
    #[serde(rename = "terms")]
    pub settings: LeaderSettings,
    pub exposed: bool,
    pub was_listed: bool,
    pub app_has_exited: bool,
    pub last_removal: Option<Millis>,
    pub stays_listed_until: Option<Millis>,
    pub departure: Option<Departure>,
    pub probe: Probe,
    pub trigger: TriggerWatch,
    pub hooks: HookQueue,
    pub handover: Handover,
    pub siblings: SiblingWatch,
    pub registration: Registration,
}

/// The first two fields of [`Lifecycle`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GateView {
    pub lease: Lease,
    #[serde(rename = "signal")]
    pub state: InstanceState,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Lease {
    pub holder: Option<Candidate>,
    pub until: Millis,
    pub released: bool,
    pub unbroken_since: Millis,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Candidate {
    pub id: u64,
    pub config: u64,
    pub duties: u8,
    pub born: Millis,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InstanceState {
    pub phase: Phase,
    pub app: Option<AppState>,
    pub epoch: u64,
    pub since: Millis,
    pub round: u64,
    pub cutting_since: Option<Millis>,
    pub cold_at: Millis,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LeaderSettings {
    pub budget: Millis,
    pub proxy_budget: Millis,
    pub min_wait: Millis,
    pub max_wait: Millis,
    pub linger: Millis,
    pub removal_timeout: Millis,
    pub holds_requests_for: Option<Millis>,
    pub has_sibling: bool,
    pub probed: bool,
    pub resume_after_restart: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Departure {
    pub since: Millis,
    pub asked_at: Option<Millis>,
    pub by_trigger: bool,
    pub is_for_restart: bool,
    pub removed_at: Option<Millis>,
    pub outcome: Option<DrainOutcome>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DrainOutcome {
    Clean,
    Timeout,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Probe {
    pub pending: Option<Pending>,
    pub is_outdated: bool,
    pub last_sent: Option<Millis>,
    pub path_index: usize,
    pub first_path_due: Millis,
    pub skips_body: bool,
    pub successes: u32,
    pub failures: u32,
    pub failing_answers: u32,
    pub saw_outage: bool,
    #[serde(rename = "trouble")]
    pub error: LastError,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TriggerWatch {
    pub pending: Option<Pending>,
    pub due: Millis,
    pub is_set: bool,
    #[serde(rename = "trouble")]
    pub error: LastError,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HookQueue {
    pub entered: Vec<Phase>,
    pub called: usize,
    pub running: Option<(Pending, HookCall)>,
    pub failed: Vec<HookCall>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct HookCall {
    pub phase: Phase,
    pub cluster: String,
    pub path: String,
    pub error: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Handover {
    pub born: Option<Millis>,
    pub subject: String,
    pub pending: Option<Pending>,
    pub due: Millis,
    pub listening_since: Option<Millis>,
    pub is_replaced: bool,
    pub followed_round: Option<u64>,
    pub predecessor: Option<(Millis, ProcessReport)>,
    pub error: LastError,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SiblingWatch {
    pub is_on: bool,
    pub count: Option<usize>,
    pub error: LastError,
    pub doubted_since: Option<Millis>,
    pub check: Option<Pending>,
    pub check_due: Millis,
    pub confirmed_until: Millis,
    pub check_error: Option<String>,
}

/// Also what one Envoy process sends to the next in a hot restart.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ProcessReport {
    pub subject: String,
    pub born: Millis,
    pub has_yielded: bool,
    pub in_flight: usize,
    pub drained: Option<(u64, DrainOutcome)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pending {
    pub ticket: u64,
    pub sent_at: Millis,
    pub lost_at: Millis,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LastError {
    #[serde(rename = "last_error")]
    pub text: Option<String>,
    pub quiet_until: Millis,
}

stored_as!(step::Pending => Pending { ticket, sent_at, lost_at });
stored_as!(step::LastError => LastError { text, quiet_until });
stored_as!(status::HookCall => HookCall { phase, cluster, path, error });
stored_as!(status::DrainOutcome => DrainOutcome [Clean, Timeout]);
