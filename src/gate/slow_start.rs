//! The pace at which stalled requests go to an app that has just started, whose listen backlog may be 5.
//!
//! Nothing shows when the app accepts a connection. But it accepts them in order, so a reply shows that all earlier
//! requests are out of the backlog, and replies that take longer as more are let in show that they queue.

use std::collections::VecDeque;

use crate::Millis;
use crate::http::StreamId;

const FIRST_WINDOW: usize = 2;
/// An app that is silent for this long is taken to be slow, and not to be behind with its connections.
const PATIENCE: Millis = 150;

#[derive(Default)]
pub(super) struct SlowStart {
    /// The window is `FIRST_WINDOW` doubled this often.
    doublings: u32,
    /// The released requests that may be in the backlog, and since when.
    unaccepted: VecDeque<(StreamId, Millis)>,
    /// When each request was released whose reply has come since the last tick.
    answered: Vec<Millis>,
    progress_at: Millis,
    /// A round lasts for one window of requests. Its replies took this long together.
    round: Round,
    /// In tenths of a millisecond.
    last_latency: Option<Millis>,
}

#[derive(Default)]
struct Round {
    accepted: usize,
    replies: u64,
    waited: Millis,
}

impl SlowStart {
    /// How many more requests may be released now.
    pub fn room(&mut self, now: Millis) -> usize {
        if self.unaccepted.is_empty() || !self.answered.is_empty() {
            self.progress_at = now;
        }
        for released_at in self.answered.drain(..) {
            self.round.replies += 1;
            self.round.waited += now.saturating_sub(released_at);
        }
        if self.round.accepted >= self.window() {
            let Round { replies, waited, .. } = std::mem::take(&mut self.round);
            let latency = waited * 10 / replies.max(1);
            match self.last_latency.replace(latency) {
                Some(last) if latency > last + last / 4 => self.doublings = self.doublings.saturating_sub(1),
                _ => self.double(),
            }
        } else if now >= self.progress_at + PATIENCE {
            self.progress_at = now;
            self.double();
        }
        self.window().saturating_sub(self.unaccepted.len())
    }

    pub fn next_due(&self) -> Millis {
        self.progress_at + PATIENCE
    }

    pub fn on_release(&mut self, id: StreamId, now: Millis) {
        self.unaccepted.push_back((id, now));
    }

    /// Says whether that has made room.
    pub fn on_reply(&mut self, id: StreamId) -> bool {
        let Some(position) = self.unaccepted.iter().position(|(known, _)| *known == id) else { return false };
        self.answered.extend(self.unaccepted.drain(..=position).next_back().map(|(_, released_at)| released_at));
        self.round.accepted += position + 1;
        true
    }

    fn window(&self) -> usize {
        FIRST_WINDOW << self.doublings
    }

    fn double(&mut self) {
        self.doublings = (self.doublings + 1).min(20);
    }
}
