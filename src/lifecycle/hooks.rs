//! The users' hooks: called on entering a phase, one at a time, at most once each.

use log::Level;
use serde::{Deserialize, Serialize};

use crate::Millis;
use crate::config::Hooks;
use crate::effect::Ticket;
use crate::http::{Call, CallResult, Failure, succeeded, without_query};
use crate::metrics::Counter;
use crate::phase::Phase;
use crate::status::HookCall;
use crate::step::{Pending, Step};

/// Reached only if the phase flaps faster than its hooks answer.
const MAX_QUEUED_PHASES: usize = 32;
const MAX_FAILURES_SHOWN: usize = 10;

#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HookQueue {
    /// The phases whose hooks have not all run, oldest first.
    entered: Vec<Phase>,
    /// How many hooks of the first of them have been called.
    called: usize,
    running: Option<(Pending, HookCall)>,
    /// Oldest first.
    pub failed: Vec<HookCall>,
}

impl HookQueue {
    pub fn is_idle(&self) -> bool {
        self.entered.is_empty() && self.running.is_none()
    }

    pub(super) fn next_due(&self) -> Option<Millis> {
        self.running.as_ref().map(|(pending, _)| pending.lost_at)
    }

    pub(super) fn on_enter(&mut self, phase: Phase) {
        // The hooks of `drained` may stop the app, which is about to take requests again.
        if self.entered.pop_if(|last| *last == Phase::Drained).is_some() && self.entered.is_empty() {
            self.called = 0;
        }
        if self.entered.len() >= MAX_QUEUED_PHASES {
            self.entered.remove(1);
        }
        self.entered.push(phase);
    }

    pub(super) fn advance(&mut self, hooks: &Hooks, step: &mut Step) {
        if let Some((pending, _)) = self.running
            && step.now >= pending.lost_at
        {
            self.on_result(pending.ticket, &Err(Failure::NoReply), step);
        }
        while self.running.is_none()
            && let Some(&phase) = self.entered.first()
        {
            let Some(hook) = hooks.of(phase).get(self.called) else {
                self.entered.remove(0);
                self.called = 0;
                continue;
            };
            self.called += 1;
            let authority = hook.authority.as_ref().map_or("localhost", |authority| &authority.0);
            let call = Call::new(&hook.method.0, hook.path.0.clone()).to(&hook.cluster.0, authority, hook.timeout.0);
            let path = without_query(&hook.path.0).into();
            self.running =
                Some((step.call(call), HookCall { phase, cluster: hook.cluster.0.clone(), path, error: None }));
        }
    }

    pub(super) fn on_result(&mut self, ticket: Ticket, result: &CallResult, step: &mut Step) {
        let Some((_, hook)) = self.running.take_if(|(pending, _)| pending.ticket == ticket) else { return };
        if let Err(error) = succeeded(&hook.cluster, result) {
            step.count(Counter::HookFailures);
            step.log(Level::Warn, format!("hook {} of {}: {error}", hook.path, hook.phase.name()));
            if self.failed.len() >= MAX_FAILURES_SHOWN {
                self.failed.remove(0);
            }
            self.failed.push(HookCall { error: Some(error), ..hook });
        }
    }
}
