//! The streams that are inside the app, and when a drain closes each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::Millis;
use crate::config::DrainRules;
use crate::effect::BATCH;
use crate::http::StreamId;
use crate::phase::{DepartureStage, Side};
use crate::shared::InstanceState;
use crate::step::Step;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    Unanswered,
    Answered,
    SendingEvents,
    /// Reset, but in flight until Envoy has ended it.
    Cut,
}

#[derive(Clone, Copy, PartialEq, Default)]
enum Closing {
    #[default]
    Nothing,
    LongStreams,
    All,
}

#[derive(Default)]
pub(super) struct ActiveStreams {
    streams: BTreeMap<StreamId, Progress>,
    /// Those of them that are in the second app.
    in_second: BTreeSet<StreamId>,
    closing: Closing,
    round: u64,
    /// Streams that may have turned out to be long since they were last looked at.
    to_inspect: Vec<StreamId>,
    closings: BinaryHeap<Reverse<(Millis, StreamId)>>,
}

impl ActiveStreams {
    pub fn insert(&mut self, id: StreamId, side: Side) {
        self.streams.insert(id, Progress::Unanswered);
        if side == Side::Second {
            self.in_second.insert(id);
        }
    }

    pub fn remove(&mut self, id: StreamId) -> Option<Progress> {
        self.in_second.remove(&id);
        self.streams.remove(&id)
    }

    pub fn side_of(&self, id: StreamId) -> Option<Side> {
        self.streams.contains_key(&id).then(|| if self.in_second.contains(&id) { Side::Second } else { Side::First })
    }

    pub fn len_at(&self, side: Side) -> usize {
        if side == Side::Second { self.in_second.len() } else { self.len() - self.in_second.len() }
    }

    pub fn len(&self) -> usize {
        self.streams.len()
    }

    pub fn has_to_inspect(&self) -> bool {
        !self.to_inspect.is_empty()
    }

    pub fn next_closing(&self) -> Option<Millis> {
        self.closings.peek().map(|Reverse((moment, _))| *moment)
    }

    /// Says whether the stream is one of these.
    pub fn on_reply(&mut self, id: StreamId, is_event_stream: impl FnOnce() -> bool) -> bool {
        let Some(progress) = self.streams.get_mut(&id) else { return false };
        if *progress == Progress::Unanswered {
            *progress = if is_event_stream() { Progress::SendingEvents } else { Progress::Answered };
        }
        if self.closing == Closing::LongStreams {
            self.to_inspect.push(id);
        }
        true
    }

    /// The streams to reset now, a batch at most.
    pub fn close_due(
        &mut self,
        state: &InstanceState,
        rules: &DrainRules,
        is_long_stream: &dyn Fn(StreamId) -> bool,
        step: &mut Step,
    ) -> Vec<StreamId> {
        self.follow(state);
        // Random moments spread the reconnects evenly, over all workers too.
        let last_moment = step.now.max(state.since + rules.stream_timeout);
        for id in self.to_inspect.drain(..) {
            let is_long = match self.streams.get(&id) {
                Some(Progress::SendingEvents) => true,
                Some(Progress::Unanswered | Progress::Answered) => is_long_stream(id),
                Some(Progress::Cut) | None => false,
            };
            if is_long {
                self.closings.push(Reverse((step.random.u64(step.now..=last_moment), id)));
            }
        }
        let mut due = Vec::new();
        while due.len() < BATCH
            && let Some(Reverse((moment, id))) = self.closings.peek().copied()
            && moment <= step.now
        {
            self.closings.pop();
            if let Some(progress) = self.streams.get_mut(&id).filter(|progress| **progress != Progress::Cut) {
                *progress = Progress::Cut;
                due.push(id);
            }
        }
        due
    }

    fn follow(&mut self, state: &InstanceState) {
        let closing = match state.departure {
            DepartureStage::Staying | DepartureStage::Leaving => Closing::Nothing,
            DepartureStage::Draining if state.cutting_since.is_none() => Closing::LongStreams,
            // In `drained`, only a worker that was stuck through the whole drain has any.
            DepartureStage::Draining | DepartureStage::Drained => Closing::All,
        };
        if (closing, state.round) != (self.closing, self.round) {
            (self.closing, self.round) = (closing, state.round);
            self.to_inspect.clear();
            self.closings.clear();
            match closing {
                Closing::Nothing => {}
                Closing::LongStreams => self.to_inspect.extend(self.streams.keys()),
                Closing::All => self.closings.extend(self.streams.keys().map(|id| Reverse((0, *id)))),
            }
        }
    }
}
