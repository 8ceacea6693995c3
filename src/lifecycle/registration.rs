//! This instance's entries in the registry: the configured one, and those that a reload has left to remove.

use log::Level;

use super::entry::Entry;
use crate::config::Config;
use crate::effect::Ticket;
use crate::http::CallResult;
use crate::registry::{Listing, Server};
use crate::shared::wire::{self, Stored};
use crate::step::Step;
use crate::{Millis, SECOND};

/// An entry that is dropped from here gets no more heartbeats, so its lease ends it.
const MAX_RETIRED: usize = 4;
const MAX_REMOVAL_ATTEMPTS: u32 = 20;
/// How long an entry whose credentials the leader lacks is left to the gates of the old configuration.
const ORPHAN_PATIENCE: Millis = 60 * SECOND;

#[derive(Clone, PartialEq, Default)]
pub(crate) struct Registration {
    current: Option<Entry>,
    retired: Vec<Entry>,
}

impl Stored for Registration {
    type Wire = wire::Registration;

    fn to_wire(&self) -> Self::Wire {
        wire::Registration { current: self.current.to_wire(), retired: self.retired.to_wire() }
    }

    fn from_wire(wire: Self::Wire) -> Self {
        let mut read = Self { current: Stored::from_wire(wire.current), retired: Stored::from_wire(wire.retired) };
        read.entries_mut().for_each(Entry::flag_stored_credentials);
        read
    }

    fn keep_secrets_of(&mut self, previous: &Self) {
        for entry in self.entries_mut() {
            previous.entries().for_each(|old| entry.keep_secrets_from(old));
        }
    }
}

impl Registration {
    pub fn current(&self) -> Option<&Entry> {
        self.current.as_ref()
    }

    pub fn is_listed(&self) -> bool {
        self.current.as_ref().is_some_and(Entry::is_listed)
    }

    /// Also true without a registry. A retired entry counts, because its callers may reach this instance too.
    pub fn is_removed(&self) -> bool {
        self.entries().all(Entry::is_removed)
    }

    /// For a gate whose configuration was replaced: credentials are not shared, so only it may have them.
    pub fn remove_orphans(&mut self, server: &Server, step: &mut Step) {
        if !self.is_busy() {
            let mut orphans = self.retired.iter_mut().filter(|entry| entry.orphaned_at.is_some());
            _ = orphans.any(|entry| entry.unlock(server) && entry.advance(Listing::GONE, step));
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.entries().any(Entry::is_busy)
    }

    /// Follows the leader's configuration.
    pub(super) fn adopt(&mut self, config: &Config, step: &mut Step) {
        let wanted = config.server.as_ref().zip(config.instance.as_ref());
        let is_wanted = |entry: &Entry| wanted.is_some_and(|(server, instance)| entry.is(server, instance));
        if let Some(mut old) = self.current.take_if(|entry| !is_wanted(entry)) {
            step.log(Level::Info, format!("the configuration has changed; removing the old entry {}", old.describe()));
            // Heartbeats that failed earlier must not use up the attempts to remove it.
            old.failures = 0;
            self.retired.push(old);
        }
        if let Some((server, instance)) = wanted {
            self.entries_mut().for_each(|entry| _ = entry.unlock(server));
            let current = self.current.get_or_insert_with(|| match self.retired.iter().position(is_wanted) {
                Some(position) => self.retired.remove(position),
                None => Entry::new(server.clone(), instance.clone()),
            });
            current.reconfigure(server, instance);
        }
        for entry in self.retired.iter_mut().filter(|entry| entry.is_locked()) {
            entry.orphaned_at.get_or_insert(step.now);
        }
    }

    /// One call at a time, so that the registry sees the writes in the order in which they were made.
    pub(super) fn advance(&mut self, listing: Listing, step: &mut Step) {
        self.give_up_lost_calls(step);
        if self.is_busy() {
            return;
        }
        let retired_before = self.retired.len();
        let is_hopeless = |entry: &Entry| {
            entry.failures >= MAX_REMOVAL_ATTEMPTS
                || entry.orphaned_at.is_some_and(|at| step.now >= at + ORPHAN_PATIENCE)
        };
        self.retired.retain(|entry| !entry.is_finished() && !is_hopeless(entry));
        self.retired.drain(..self.retired.len().saturating_sub(MAX_RETIRED));
        let retired_has_called =
            self.retired.iter_mut().any(|entry| !entry.is_locked() && entry.advance(Listing::GONE, step));
        if let Some(current) = &mut self.current {
            if self.retired.len() < retired_before {
                // Nacos 2 ignores the cluster name in a removal, which may so have taken the new entry too.
                current.rewrite();
            }
            if !retired_has_called {
                current.advance(listing, step);
            }
        }
    }

    pub(super) fn give_up_lost_calls(&mut self, step: &mut Step) {
        self.entries_mut().for_each(|entry| entry.give_up_lost_call(step));
    }

    pub(super) fn on_result(&mut self, ticket: Ticket, result: &CallResult, step: &mut Step) {
        self.entries_mut().for_each(|entry| entry.on_result(ticket, result, step));
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.retired.iter().chain(&self.current)
    }

    fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.retired.iter_mut().chain(&mut self.current)
    }
}
