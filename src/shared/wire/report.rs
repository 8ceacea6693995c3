//! The records `seat/<n>` and `overflow`.

use serde::{Deserialize, Serialize};

use crate::Millis;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub owner: Option<u64>,
    pub at: Millis,
    pub dozes_until: Millis,
    pub epoch: u64,
    pub in_flight: usize,
    pub stalled: usize,
    pub relaying: usize,
    pub app_answered_at: Millis,
    pub tally: Tally,
    pub abandons: RecentAbandons,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tally {
    pub round: u64,
    pub served_late: u64,
    pub refused: u64,
    pub relayed: u64,
    pub cut: u64,
    pub abandoned: u64,
    pub last_arrival: Millis,
    pub callers: Vec<Caller>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Caller {
    pub address: String,
    pub requests: u64,
    pub last_seen: Millis,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Overflow {
    pub until: Millis,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct RecentAbandons {
    pub groups: Vec<(Millis, u64)>,
}
