//! The `warmup` section.

use serde::Deserialize;

use super::scalar::{Span, any_case};
use crate::registry::WarmupBy;

/// Raises a cold instance's share of the traffic over time.
#[derive(Clone, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "an object with duration")]
pub struct Warmup {
    pub duration: Span,
    #[serde(default, deserialize_with = "any_case")]
    pub by: WarmupBy,
}
