//! Brings one registry entry to the wanted state and keeps it there.
//!
//! A call that got no reply may still land, and undo a later one. Three windows after such a call deal with
//! that, each a multiple of `registry.timeout`.

use std::net::SocketAddr;

use crate::effect::Ticket;
use crate::http::{CallResult, Failure};
use crate::registry::{IdleRenewal, Instance, Link, Listing, Meaning, Presence, Query, Sent, Server, backoff};
use crate::shared::wire::{self, stored_as};
use crate::status::RegistryState;
use crate::step::Step;
use crate::{Millis, SECOND};

/// For this long, a removal is not reported.
const UNSETTLED_TIMEOUTS: Millis = 3;
/// For this long, a removal is repeated.
const SWEEP_TIMEOUTS: Millis = 20;
/// For this long, a live entry is renewed by writing it whole.
const REWRITE_TIMEOUTS: Millis = 10;
/// The pace of those repeats.
const REPEAT_INTERVAL: Millis = SECOND;

const MAX_BACKOFF: Millis = 5 * SECOND;
const BEATS_PER_AUDIT: u32 = 3;
/// A list that lags behind a removal for a moment is normal.
const LAGGING_READS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Task {
    Write,
    Adjust,
    Beat,
    Audit,
    Remove,
    Verify,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Entry {
    server: Server,
    instance: Instance,
    /// Whether the server asks for credentials. A copy that was read from shared data lacks them.
    needs_credentials: bool,
    /// When a leader found that it lacks them.
    pub(super) orphaned_at: Option<Millis>,
    link: Link,
    /// The state that the steps lead to. `None` until the first, and when it must be written again.
    aim: Option<Listing>,
    /// The presence that the registry has confirmed.
    confirmed: Option<Presence>,
    /// Whether a write has been accepted since the last removal.
    exists: bool,
    task: Task,
    due: Option<Millis>,
    sent: Option<Sent>,
    pub(super) failures: u32,
    /// How often in a row the registry has contradicted a write that it accepted.
    relapses: u32,
    beats_until_audit: u32,
    unsettled_until: Millis,
    sweep_until: Millis,
    rewrite_until: Millis,
}

stored_as!(Task => wire::Task [Write, Adjust, Beat, Audit, Remove, Verify]);
stored_as!(Entry => wire::Entry {
    server, instance, needs_credentials, orphaned_at, link, aim, confirmed, exists, task, due, sent, failures, relapses,
    beats_until_audit, unsettled_until, sweep_until, rewrite_until,
});

impl Entry {
    pub(super) fn new(server: Server, instance: Instance) -> Self {
        Self {
            needs_credentials: server.has_credentials(),
            orphaned_at: None,
            server,
            instance,
            link: Link::default(),
            aim: None,
            confirmed: None,
            exists: false,
            task: Task::Write,
            due: None,
            sent: None,
            failures: 0,
            relapses: 0,
            beats_until_audit: 0,
            unsettled_until: 0,
            sweep_until: 0,
            rewrite_until: 0,
        }
    }

    pub fn state(&self) -> RegistryState {
        match self.confirmed {
            None => RegistryState::Pending,
            Some(Presence::Starting | Presence::Down) => RegistryState::Announced,
            Some(Presence::Up) => RegistryState::Listed,
            Some(Presence::Gone) => RegistryState::Removed,
        }
    }

    pub fn last_error(&self) -> Option<&str> {
        self.link.error.text.as_deref()
    }

    pub(super) fn describe(&self) -> String {
        format!("{} at {}", self.instance.service, SocketAddr::new(self.instance.ip, self.instance.port))
    }

    pub(super) fn is_listed(&self) -> bool {
        self.confirmed == Some(Presence::Up)
    }

    pub(super) fn is_removed(&self) -> bool {
        self.confirmed == Some(Presence::Gone)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_removed() && self.due.is_none()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.sent.is_some()
    }

    /// The way to the registry is no part of the identity: a renamed cluster most likely leads to the same one.
    pub(super) fn is(&self, server: &Server, instance: &Instance) -> bool {
        let (own_server, own) = (&self.server, &self.instance);
        (own_server.kind, &own_server.namespace, &own_server.group) == (server.kind, &server.namespace, &server.group)
            && (&own.service, own.ip, own.port) == (&instance.service, instance.ip, instance.port)
            && own.nacos_cluster == instance.nacos_cluster
    }

    pub(super) fn is_locked(&self) -> bool {
        self.needs_credentials && !self.server.has_credentials()
    }

    /// Takes the credentials of `server` if it lacks its own and they may fit. Says whether it can make calls.
    pub(super) fn unlock(&mut self, server: &Server) -> bool {
        if self.is_locked() && self.server.shares_a_node_with(server) {
            let Server { username, password, token, .. } = server.clone();
            (self.server.username, self.server.password, self.server.token) = (username, password, token);
        }
        !self.is_locked()
    }

    /// Version 0.1 wrote the credentials in place of the flag.
    pub(super) fn flag_stored_credentials(&mut self) {
        self.needs_credentials |= self.server.has_credentials();
    }

    pub(super) fn keep_secrets_from(&mut self, old: &Self) {
        if old.is(&self.server, &self.instance) && self.unlock(&old.server) && self.server == old.server {
            self.link.keep_login_of(&old.link);
        }
    }

    pub(super) fn reconfigure(&mut self, server: &Server, instance: &Instance) {
        self.orphaned_at = None;
        if self.is_busy() {
            return;
        }
        self.needs_credentials = server.has_credentials();
        if self.server != *server {
            self.server = server.clone();
            self.link.reset();
            // If this is another registry, a heartbeat finds out; a write could undo an operator's "offline".
            self.beats_until_audit = 0;
            self.due = self.due.map(|_| 0);
        }
        if self.instance != *instance {
            self.instance = instance.clone();
            self.rewrite();
        }
    }

    pub(super) fn rewrite(&mut self) {
        self.aim = None;
    }

    pub(super) fn give_up_lost_call(&mut self, step: &mut Step) {
        if let Some(sent) = self.sent.filter(|sent| step.now >= sent.pending.lost_at) {
            self.on_result(sent.pending.ticket, &Err(Failure::NoReply), step);
        }
    }

    /// Makes the next call if it is due, and says whether it did.
    pub(super) fn advance(&mut self, wanted: Listing, step: &mut Step) -> bool {
        if self.aim != Some(wanted) {
            let stays_listed = self.is_listed() && wanted.presence == Presence::Up;
            self.confirmed.take_if(|confirmed| *confirmed != wanted.presence);
            self.aim = Some(wanted);
            self.exists &= wanted.presence != Presence::Gone;
            self.relapses = 0;
            let task = match wanted.presence {
                Presence::Gone => Task::Remove,
                _ if stays_listed => Task::Adjust,
                _ => Task::Write,
            };
            self.plan(task, step.now);
        }
        if self.due.take_if(|due| step.now >= *due).is_some() {
            self.sent = Some(self.link.send(query(self.task, &self.instance, wanted), &self.server, step));
        }
        self.is_busy()
    }

    pub(super) fn on_result(&mut self, ticket: Ticket, result: &CallResult, step: &mut Step) {
        let Some((sent, aim)) = self.sent.take_if(|sent| sent.pending.ticket == ticket).zip(self.aim) else { return };
        let meaning = self.link.receive(sent, query(self.task, &self.instance, aim), result, &self.server, step);
        if !sent.login {
            self.note_doubt(sent.pending.sent_at, result);
        }
        match meaning {
            Meaning::Retry(_) => self.plan(self.task, step.now),
            Meaning::Failed(_) => {
                self.failures = self.failures.saturating_add(1);
                // The registry may be restarting, and come back empty.
                self.beats_until_audit = 0;
                let task = if self.task == Task::Audit { Task::Beat } else { self.task };
                // Each cluster of a list gets its try before the pauses grow.
                let rounds = self.failures.div_ceil(self.server.clusters.len().max(1) as u32);
                self.plan_after_pause(task, rounds, step);
            }
            Meaning::Forgotten | Meaning::StillListed => self.on_relapse(aim, step),
            Meaning::Done | Meaning::Hosts(_) => {
                self.failures = 0;
                self.on_done(aim, sent.pending.sent_at, step.now);
            }
        }
    }

    fn note_doubt(&mut self, sent_at: Millis, result: &CallResult) {
        let (is_unanswered, is_unclear) = match result {
            // Envoy makes up a 504 for a timeout, and a 503 for a connection that failed or broke.
            Ok(reply) => (reply.status == 504, reply.status > 501),
            Err(failure) => (*failure == Failure::NoReply, *failure == Failure::NoReply),
        };
        let after = |timeouts: Millis| sent_at + timeouts * self.server.timeout;
        let creates = matches!(self.task, Task::Write | Task::Adjust | Task::Beat);
        if creates && is_unclear {
            self.sweep_until = after(SWEEP_TIMEOUTS);
        }
        if creates && is_unanswered {
            self.unsettled_until = after(UNSETTLED_TIMEOUTS);
        }
        if is_unanswered && matches!(self.task, Task::Write | Task::Adjust | Task::Remove) {
            self.rewrite_until = after(REWRITE_TIMEOUTS);
        }
    }

    fn on_relapse(&mut self, aim: Listing, step: &mut Step) {
        let is_removal = aim.presence == Presence::Gone;
        let task = if is_removal { Task::Remove } else { Task::Write };
        self.confirmed = None;
        self.relapses = self.relapses.saturating_add(1);
        if self.relapses > LAGGING_READS {
            let fault =
                if is_removal { "is still listed after its removal" } else { "is forgotten as soon as it is written" };
            self.link.error.report(self.server.kind.profile().name, format!("{} {fault}", self.describe()), step);
        }
        if self.relapses == 1 && !is_removal {
            step.log(log::Level::Info, format!("the registry has forgotten {}; registering again", self.describe()));
            self.plan(task, step.now);
        } else {
            self.plan_after_pause(task, self.relapses, step);
        }
    }

    fn on_done(&mut self, aim: Listing, sent_at: Millis, now: Millis) {
        match self.task {
            Task::Write | Task::Adjust => {
                self.confirmed = Some(aim.presence);
                let (profile, existed) = (self.server.kind.profile(), std::mem::replace(&mut self.exists, true));
                if aim.presence == Presence::Up && profile.writes_twice && !existed {
                    return self.plan(Task::Adjust, now);
                }
                if aim.presence == Presence::Up && profile.beats_after_write {
                    return self.plan(Task::Beat, now);
                }
            }
            Task::Beat if self.beats_until_audit == 0 && self.link.needs_audits(&self.server) => {
                self.beats_until_audit = BEATS_PER_AUDIT - 1;
                return self.plan(Task::Audit, now);
            }
            Task::Beat => {
                self.beats_until_audit = self.beats_until_audit.saturating_sub(1);
                self.relapses = 0;
            }
            Task::Audit => self.relapses = 0,
            Task::Remove if sent_at < self.unsettled_until => {
                return self.plan(Task::Remove, self.unsettled_until.min(now + REPEAT_INTERVAL));
            }
            Task::Remove if !self.is_removed() => return self.plan(Task::Verify, now),
            Task::Remove | Task::Verify => self.confirmed = Some(Presence::Gone),
        }
        self.plan_upkeep(aim.presence, sent_at, now);
    }

    fn plan_upkeep(&mut self, presence: Presence, sent_at: Millis, now: Millis) {
        let next_beat = now + self.instance.heartbeat;
        let next_repeat = next_beat.min(now + REPEAT_INTERVAL);
        match (presence, &self.server.kind.profile().idle_renewal) {
            (Presence::Gone, _) if sent_at < self.sweep_until => self.plan(Task::Remove, next_repeat),
            (Presence::Gone, _) => {}
            _ if sent_at < self.rewrite_until => self.plan(Task::Write, next_repeat),
            (Presence::Up, _) | (_, IdleRenewal::Beat) => self.plan(Task::Beat, next_beat),
            (_, IdleRenewal::Write) => self.plan(Task::Write, next_beat),
            (_, IdleRenewal::None) => {}
        }
    }

    fn plan(&mut self, task: Task, due: Millis) {
        self.task = task;
        self.due = Some(due);
    }

    fn plan_after_pause(&mut self, task: Task, setbacks: u32, step: &mut Step) {
        let cap = self.instance.heartbeat.clamp(SECOND, MAX_BACKOFF);
        self.plan(task, step.now + backoff(setbacks, cap, &mut step.random));
    }
}

fn query(task: Task, instance: &Instance, listing: Listing) -> Query<'_> {
    match task {
        Task::Write => Query::Write(instance, listing),
        Task::Adjust => Query::Adjust(instance, listing),
        Task::Beat => Query::Beat(instance),
        Task::Audit => Query::Audit(instance),
        Task::Remove => Query::Remove(instance),
        Task::Verify => Query::Verify(instance),
    }
}
