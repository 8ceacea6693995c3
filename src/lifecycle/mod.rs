//! The state machine of one service instance.
//!
//! It lives whole in one shared record. Any node may apply a command or the result of its own callout;
//! only the leader calls [`Lifecycle::advance`], which starts the callouts. So a new leader continues exactly
//! where the last one stopped.

mod departure;
mod drain;
mod entry;
mod handover;
mod hooks;
mod probe;
mod probe_call;
mod readiness;
mod registration;
mod settings;
mod siblings;
mod sight;
mod trigger;
mod upkeep;

use log::Level;
use serde::{Deserialize, Serialize};

pub(crate) use departure::Departure;
pub(crate) use handover::HANDOVER_HEADER;

use crate::Millis;
use crate::config::Config;
use crate::effect::Ticket;
use crate::http::CallResult;
use crate::phase::{AppState, DepartureStage, Phase};
use crate::registry::{Listing, Presence, WarmupBy};
use crate::shared::{COLDEST, InstanceState, Lease, Reports, SiblingList, Stored};
use crate::step::Step;

const WATCHFUL_INTERVAL: Millis = 50;

#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Lifecycle {
    pub lease: Lease,
    #[serde(rename = "signal")]
    pub state: InstanceState,
    #[serde(rename = "terms")]
    pub settings: settings::LeaderSettings,
    /// Whether callers may have this instance in their caches, and no drain has waited for them.
    exposed: bool,
    /// Whether callers have found the instance in each registry since it last started or was taken out.
    was_listed: bool,
    /// Told by `POST /exited`, and true until the app is ready or the instance is resumed.
    app_has_exited: bool,
    /// When the instance was last removed while callers knew it.
    last_removal: Option<Millis>,
    /// Set through a restart in place, in which the gate holds or relays every request.
    stays_listed_until: Option<Millis>,
    /// The departure under way, or the last one that finished.
    pub departure: Option<Departure>,
    pub probe: probe::Probe,
    pub trigger: trigger::TriggerWatch,
    pub hooks: hooks::HookQueue,
    pub handover: handover::Handover,
    pub siblings: siblings::SiblingWatch,
    pub registration: registration::Registration,
}

impl Stored for Lifecycle {
    fn keep_secrets_of(&mut self, previous: &Self) {
        self.registration.keep_secrets_of(&previous.registration);
    }
}

impl Lifecycle {
    pub fn phase(&self) -> Phase {
        self.state.phase()
    }

    pub fn is_healthy(&self) -> bool {
        self.phase() == Phase::Serving
            && (self.was_listed || !self.registration.is_configured())
            && !self.registration.is_withdrawing()
            && !self.registration.is_offline()
    }

    /// Whether [`Lifecycle::advance`] looks at the gates' reports now.
    pub fn needs_reports(&self) -> bool {
        matches!(self.phase(), Phase::Leaving | Phase::Draining) || self.handover.is_replaced()
    }

    /// When [`Lifecycle::advance`] has work next, unless a command, a result or a report comes first.
    pub fn next_due(&self, config: &Config, now: Millis) -> Millis {
        let calls = [
            config.readiness.as_ref().map(|readiness| self.probe.next_due(readiness)),
            config.drain.trigger.as_ref().map(|_| self.trigger.next_due()),
            config.hot_restart.as_ref().map(|_| self.handover.next_due()),
            self.hooks.next_due(),
            self.stays_listed_until,
        ];
        // A drain has many deadlines, and is short.
        let drain = (self.is_draining() || self.handover.is_replaced()).then_some(now + WATCHFUL_INTERVAL);
        // What is due and was not done waits for something else, such as a call in flight.
        let dues = calls.into_iter().flatten().chain(self.registration.dues());
        let dues = dues.map(|due| if due > now { due } else { now + WATCHFUL_INTERVAL });
        dues.chain(drain).fold(self.lease.renewal_due(), Millis::min)
    }

    /// Makes the changes of state and the callouts that are due. `reports` must be later than this record.
    pub fn advance(&mut self, config: &Config, reports: &Reports, list: &SiblingList, step: &mut Step) {
        let waits = self.phase() == Phase::Leaving && self.is_draining();
        self.siblings.advance(config, list, self.registration.is_listed(), waits, step);
        self.settings = settings::LeaderSettings::of(config, list.siblings.any, self.siblings.is_confirmed(step.now));
        if self.state.epoch == 0 {
            self.change_state(self.state.app, self.state.departure, "the filter was loaded", step);
        }
        self.stays_listed_until.take_if(|until| step.now >= *until);
        self.registration.adopt(config, step);
        self.advance_drain(&config.drain, reports, step);
        self.advance_handover(config, reports, step);
        // After a hot restart, the registry, the hooks and the trigger belong to the new process.
        if self.handover.is_replaced() {
            self.registration.give_up_lost_calls(step);
            self.hooks = hooks::HookQueue::default();
        } else {
            if !self.state.is_departing() || self.handover.is_sole_writer(step.now) {
                self.registration.advance(self.listing(config, step.now), step);
            }
            self.was_listed |= self.registration.is_listed();
            self.hooks.advance(&config.hooks, step);
            self.trigger.advance(config.drain.trigger.as_ref(), step);
        }
        self.probe.advance(config.readiness.as_ref(), step);
    }

    /// Takes the result of a callout. One that is no longer awaited changes nothing.
    pub fn on_result(
        &mut self,
        ticket: Ticket,
        result: &CallResult,
        config: &Config,
        app_answered_at: &mut dyn FnMut() -> Millis,
        step: &mut Step,
    ) {
        self.was_listed &= !self.registration.on_result(ticket, result, step);
        self.was_listed |= self.registration.is_listed();
        self.hooks.on_result(ticket, result, step);
        self.siblings.on_result(ticket, result, config, step.now);
        self.on_handover_result(ticket, result, config.hot_restart.as_ref(), step);
        if let Some(readiness) = &config.readiness
            && let Some(finding) = self.probe.on_result(ticket, result, readiness, app_answered_at, step)
        {
            self.on_probe(finding, step);
        }
        if let Some(trigger) = &config.drain.trigger
            && let Some(is_set) = self.trigger.on_result(ticket, result, trigger, step)
        {
            self.on_trigger(is_set, step);
        }
    }

    /// A closed gate reads the state before it turns a request away, so it is open by the time this says "up".
    fn listing(&self, config: &Config, now: Millis) -> Listing {
        let presence = match self.phase() {
            _ if self.stays_listed_until.is_some() => Presence::Up,
            Phase::Starting => Presence::Starting,
            Phase::Serving => Presence::Up,
            Phase::Unready => Presence::Down,
            Phase::Leaving | Phase::Draining | Phase::Drained => return Listing::GONE,
        };
        let warmth = config.warmup.as_ref().map_or(100, |warmup| match (self.state.warmth(warmup, now), warmup.by) {
            _ if self.state.app == AppState::Starting => COLDEST,
            (100, _) => 100,
            // Steps of a tenth bound the writes of a ramp.
            (warmth, WarmupBy::Weight) => warmth / 10 * 10,
            (_, WarmupBy::Relay) => COLDEST,
        });
        Listing { presence, warmth }
    }

    /// The one place where either state changes.
    fn change_state(&mut self, app: AppState, departure: DepartureStage, cause: &str, step: &mut Step) {
        let (before, phase) = (self.state, Phase::of(app, departure));
        self.state = InstanceState { app, departure, epoch: before.epoch + 1, ..before };
        if before.epoch > 0 && phase == before.phase() {
            return step.log(Level::Info, format!("still {}: {cause}", phase.name()));
        }
        let from = if before.epoch == 0 { "new" } else { before.phase().name() };
        step.log(Level::Info, format!("{from} -> {}: {cause}", phase.name()));
        (self.state.since, self.state.cutting_since) = (step.now, None);
        // The drain that ends here may have overloaded the app; only a failure from now on shows a restart.
        self.probe.forget_outage();
        self.hooks.on_enter(phase);
    }
}
