//! Which call an entry makes next, to reach the wanted state and to keep it.
//!
//! A call that got no reply may still land, and undo a later one. Three windows after such a call deal with
//! that, each a multiple of `registry.timeout`.

use log::Level;

use super::entry::{Entry, Task};
use super::sight::Sight;
use crate::effect::Ticket;
use crate::http::{CallResult, Failure};
use crate::registry::{Listing, Meaning, Presence, Query, Sighting, WhenNotReady, backoff};
use crate::step::Step;
use crate::{Millis, SECOND};

/// For this long, a removal is not reported.
const UNSETTLED_TIMEOUTS: Millis = 3;
/// For this long, a removal is repeated.
const SWEEP_TIMEOUTS: Millis = 20;
/// For this long and once more, a live entry is renewed by writing it whole.
const REWRITE_TIMEOUTS: Millis = 10;
/// The pace of those repeats.
const REPEAT_INTERVAL: Millis = SECOND;

/// For this long after a removal, one node of several may still bring the entry back.
const WATCH: Millis = 30 * SECOND;
const WATCH_INTERVAL: Millis = 2 * SECOND;

const MAX_BACKOFF: Millis = 5 * SECOND;
const BEATS_PER_AUDIT: u32 = 3;
/// A list that lags behind a removal for a moment is normal.
const LAGGING_READS: u32 = 4;

impl Entry {
    /// Makes the next call if it is due.
    pub(super) fn advance(&mut self, wanted: Listing, step: &mut Step) {
        if self.aim != Some(wanted) {
            self.aim_at(wanted, step.now);
        }
        if self.due.take_if(|due| step.now >= *due).is_some() {
            self.sent = Some(self.link.send(self.task.query(&self.instance, wanted), &self.server, step));
        }
    }

    pub(super) fn give_up_lost_call(&mut self, step: &mut Step) {
        if let Some(sent) = self.sent.filter(|sent| step.now >= sent.pending.lost_at) {
            self.on_result(sent.pending.ticket, &Err(Failure::NoReply), step);
        }
    }

    /// Whether the call in flight takes the instance out of the callers' list.
    pub(super) fn is_withdrawing(&self) -> bool {
        let is_unwanted = self.aim.is_some_and(|aim| aim.presence != Presence::Up);
        self.is_busy() && is_unwanted && matches!(self.task, Task::Write | Task::Remove)
    }

    /// Says whether the registry has just accepted such a call.
    pub(super) fn on_result(&mut self, ticket: Ticket, result: &CallResult, step: &mut Step) -> bool {
        let was_withdrawing = self.is_withdrawing();
        let Some((sent, aim)) = self.sent.take_if(|sent| sent.pending.ticket == ticket).zip(self.aim) else {
            return false;
        };
        let meaning = self.link.receive(sent, self.task.query(&self.instance, aim), result, &self.server, step);
        let (presence, sent_at) = (aim.presence, sent.pending.sent_at);
        if !sent.login {
            self.note_doubt(sent_at, result);
        }
        let is_withdrawn = was_withdrawing && meaning == Meaning::Done;
        match meaning {
            Meaning::Retry(_) => self.plan(self.task, step.now),
            Meaning::Failed(_) => self.on_failure(presence, step),
            Meaning::Forgotten | Meaning::StillListed => self.on_relapse(presence, step),
            Meaning::Seen(sighting) => self.on_sighting(sighting, presence, sent_at, step),
            Meaning::Done | Meaning::Hosts(_) => {
                self.failures = 0;
                self.on_done(presence, sent_at, step.now);
            }
        }
        is_withdrawn
    }

    fn aim_at(&mut self, wanted: Listing, now: Millis) {
        let was_up = self.confirmed == Some(Presence::Up);
        self.confirmed.take_if(|confirmed| *confirmed != wanted.presence);
        (self.aim, self.relapses, self.audit_due) = (Some(wanted), 0, None);
        match wanted.presence {
            Presence::Up if was_up => self.plan(Task::Adjust, now),
            // An operator may have set it offline since the last read.
            Presence::Starting | Presence::Down if was_up && self.keeps_only_offline() => self.plan(Task::Audit, now),
            presence => self.plan_change(presence, now),
        }
    }

    fn keeps_only_offline(&self) -> bool {
        self.server.kind.profile().when_not_ready == WhenNotReady::KeptIfOffline
    }

    /// Whether the registry is to hold an entry.
    fn is_kept(&self, presence: Presence) -> bool {
        match (presence, self.server.kind.profile().when_not_ready) {
            (Presence::Gone, _) => false,
            (Presence::Up, _) | (_, WhenNotReady::Kept) => true,
            (_, WhenNotReady::KeptIfOffline) => self.sight.is_offline,
            (_, WhenNotReady::Removed) => false,
        }
    }

    fn plan_change(&mut self, presence: Presence, due: Millis) {
        if self.is_kept(presence) {
            return self.plan(Task::Write, due);
        }
        (self.exists, self.sight) = (false, Sight::default());
        self.plan(Task::Remove, due);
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
            self.unsettled_until = self.unsettled_until.max(after(UNSETTLED_TIMEOUTS));
        }
        if is_unanswered && matches!(self.task, Task::Write | Task::Adjust | Task::Remove) {
            self.rewrite_until = after(REWRITE_TIMEOUTS);
        }
    }

    fn on_failure(&mut self, presence: Presence, step: &mut Step) {
        // The registry may be restarting, and come back empty.
        self.beats_until_audit = 0;
        match self.task {
            Task::Audit if self.confirmed.is_none() => self.plan_change(presence, step.now),
            // A list that cannot be read must not hold up the heartbeats.
            Task::Audit => {
                let (error, entry) = (self.link.error.text.clone().unwrap_or_default(), self.describe());
                let reads_again = presence == Presence::Up && self.sight.take_error(&error, &entry, step);
                self.plan_after_audit(reads_again, presence, step);
            }
            Task::Verify if self.is_removed() && step.now >= self.watch_until => {}
            task => {
                self.failures = self.failures.saturating_add(1);
                // Each cluster of a list gets its try before the pauses grow.
                let rounds = self.failures.div_ceil(self.server.clusters.len().max(1) as u32);
                self.plan(task, step.now + self.pause(rounds, step));
            }
        }
    }

    fn on_relapse(&mut self, presence: Presence, step: &mut Step) {
        let (is_kept, was_confirmed) = (self.is_kept(presence), self.confirmed.take().is_some());
        self.relapses = self.relapses.saturating_add(1);
        let is_stubborn = self.relapses > LAGGING_READS;
        if is_stubborn {
            let fault = match presence {
                _ if !is_kept => "is still listed after its removal",
                Presence::Up => "is forgotten as soon as it is written",
                _ => "does not stay as it is written",
            };
            self.link.error.report(self.server.kind.profile().name, format!("{} {fault}", self.describe()), step);
        }
        if !is_kept && (was_confirmed || is_stubborn) {
            // If Envoy takes several nodes in turn, a removal before each read might never reach the one that has it.
            self.unsettled_until = self.unsettled_until.max(step.now + 2 * REPEAT_INTERVAL);
        }
        if self.relapses > 1 || !was_confirmed {
            return self.plan_change(presence, step.now + self.pause(self.relapses, step));
        }
        let entry = self.describe();
        let news = match self.task {
            _ if !is_kept => format!("{entry} is listed again; removing it again"),
            Task::Audit if presence != Presence::Up => format!("{entry} is callable though its app is not ready"),
            _ => format!("the registry has forgotten {entry}; registering again"),
        };
        step.log(Level::Info, news);
        self.plan_change(presence, step.now);
    }

    fn on_sighting(&mut self, sighting: Sighting, presence: Presence, sent_at: Millis, step: &mut Step) {
        let is_offline = matches!(sighting, Sighting::Hidden { is_offline: true, .. });
        let is_callable = matches!(sighting, Sighting::Callable { .. });
        if presence == Presence::Up {
            self.relapses = 0;
            let reads_again = self.sight.take(sighting, sent_at, &self.describe(), step);
            self.plan_after_audit(reads_again, presence, step);
        } else if self.keeps_only_offline() && (self.confirmed.is_none() || !is_offline) {
            self.sight.is_offline = is_offline && (self.sight.is_offline || self.sight.can_tell(sent_at));
            self.confirmed = None;
            self.plan_change(presence, step.now);
        } else if is_callable {
            self.on_relapse(presence, step);
        } else {
            self.plan_after_audit(false, presence, step);
        }
    }

    fn on_done(&mut self, presence: Presence, sent_at: Millis, now: Millis) {
        match self.task {
            Task::Write | Task::Adjust => {
                // The window may pass without one write, as when the registry is down.
                if sent_at >= self.rewrite_until {
                    self.rewrite_until = 0;
                }
                self.on_written(presence, now);
            }
            Task::Beat | Task::Audit => {
                self.relapses = 0;
                self.on_renewed(presence, now);
            }
            Task::Remove if sent_at < self.unsettled_until => {
                self.plan(Task::Remove, self.unsettled_until.min(now + REPEAT_INTERVAL));
            }
            Task::Remove if self.confirmed.is_none() => self.plan(Task::Verify, now),
            Task::Remove | Task::Verify => self.on_absent(presence, sent_at, now),
        }
    }

    fn on_written(&mut self, presence: Presence, now: Millis) {
        let profile = self.server.kind.profile();
        let is_new = self.confirmed.replace(presence) != Some(presence);
        let existed = std::mem::replace(&mut self.exists, true);
        if is_new {
            self.sight = Sight { is_unseen: true, is_offline: self.sight.is_offline, ..Sight::default() };
            self.beats_until_audit = BEATS_PER_AUDIT;
            self.audit_due = (presence == Presence::Up).then_some(now);
        }
        if is_new || self.task == Task::Adjust {
            self.sight.lag_until = now + profile.list_lag;
        } else {
            self.count_renewal(now);
        }
        self.note_renewal(now);
        match presence {
            Presence::Up if profile.writes_twice && !existed => self.plan(Task::Adjust, now),
            Presence::Up if profile.beats_after_write => self.plan(Task::Beat, now),
            _ => self.plan_upkeep(presence),
        }
    }

    fn on_renewed(&mut self, presence: Presence, now: Millis) {
        self.count_renewal(now);
        self.note_renewal(now);
        self.plan_upkeep(presence);
    }

    fn count_renewal(&mut self, now: Millis) {
        self.beats_until_audit = self.beats_until_audit.saturating_sub(1);
        if self.beats_until_audit == 0 || !self.is_listed() {
            self.beats_until_audit = BEATS_PER_AUDIT;
            self.audit_due = Some(now);
        }
    }

    fn note_renewal(&mut self, now: Millis) {
        self.unsettled_until = self.unsettled_until.max(now + self.server.kind.profile().copies_late_by);
        let heartbeat = self.instance.heartbeat;
        self.renewal_due = now + if now < self.rewrite_until { heartbeat.min(REPEAT_INTERVAL) } else { heartbeat };
    }

    fn on_absent(&mut self, presence: Presence, sent_at: Millis, now: Millis) {
        if self.confirmed.replace(presence).is_none() {
            self.relapses = 0;
            self.watch_until = if self.server.kind.profile().fails_over { now + WATCH } else { 0 };
        }
        let heartbeat = self.instance.heartbeat;
        match presence {
            _ if sent_at < self.sweep_until => self.plan(Task::Remove, now + heartbeat.min(REPEAT_INTERVAL)),
            Presence::Gone if now < self.watch_until => self.plan(Task::Verify, now + WATCH_INTERVAL),
            Presence::Gone => {}
            _ => self.plan(Task::Verify, now + heartbeat),
        }
    }

    fn plan_after_audit(&mut self, reads_again: bool, presence: Presence, step: &mut Step) {
        self.audit_due = reads_again.then(|| step.now + self.pause(self.sight.misses, step));
        self.plan_upkeep(presence);
    }

    fn plan_upkeep(&mut self, presence: Presence) {
        // On r-nacos a heartbeat re-creates a lost entry as enabled, and on Nacos it makes an entry healthy.
        let must_write = self.rewrite_until > 0 || (presence != Presence::Up && self.keeps_only_offline());
        match self.audit_due.filter(|due| *due < self.renewal_due) {
            Some(due) => self.plan(Task::Audit, due),
            None => self.plan(if must_write { Task::Write } else { Task::Beat }, self.renewal_due),
        }
    }

    fn plan(&mut self, task: Task, due: Millis) {
        self.task = task;
        self.due = Some(due);
    }

    fn pause(&self, setbacks: u32, step: &mut Step) -> Millis {
        backoff(setbacks, self.instance.heartbeat.clamp(SECOND, MAX_BACKOFF), &mut step.random)
    }
}

impl Task {
    fn query(self, instance: &crate::registry::Instance, listing: Listing) -> Query<'_> {
        match self {
            Self::Write => Query::Write(instance, listing),
            Self::Adjust => Query::Adjust(instance, listing),
            Self::Beat => Query::Beat(instance),
            Self::Audit => Query::Audit(instance, listing),
            Self::Remove => Query::Remove(instance),
            Self::Verify => Query::Verify(instance),
        }
    }
}
