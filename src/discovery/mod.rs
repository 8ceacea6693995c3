//! Feeds Envoy the registry's instances over REST EDS. Envoy does all the balancing and retrying.
//!
//! Workers hold Envoy's polls and note the wanted names in a shared catalog. One leased node reads those
//! services from the registry and publishes each list.

mod catalog;
mod lanes;
mod polls;
mod reader;
mod watch;

pub(crate) use catalog::SharedLists;
pub(crate) use polls::{HeldPolls, is_poll};
pub(crate) use reader::ListReader;

/// In a sidecar, the resource that stands for the service's other instances.
const SIBLINGS: &str = "siblings";
