//! What can be asked of any registry, and what its reply can say.

use super::instance::{Host, Instance, Listing, Observation};

/// One thing to ask of a registry.
#[derive(Clone, Copy)]
pub(crate) enum Query<'a> {
    /// What must come before any other query: a login, or a check that [`Trust`](super::Trust) asks for.
    Login,
    Write(&'a Instance, Listing),
    /// Changes the weight or the metadata of a callable entry, keeping an operator's "offline" where the registry can.
    Adjust(&'a Instance, Listing),
    Beat(&'a Instance),
    /// Looks for an entry in the list that callers read.
    Audit(&'a Instance, Listing),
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
    Seen(Observation),
    /// The callable instances.
    Hosts(Vec<Host>),
    /// The session has changed, so the same query may succeed now. The text says what to check if it never does.
    Retry(&'static str),
    /// The text says what to check, if the reply does not speak for itself.
    Failed(&'static str),
}
