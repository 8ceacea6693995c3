//! Bells, by which one node wakes another. Whoever waits for one looks now and then too, since version 0.1 rings none.

use super::wire::{self, stored_as};
use super::{Record, Store, key};
use crate::step::Step;
use crate::{Millis, SECOND};

const SUBSCRIPTION: Millis = 60 * SECOND;

pub(crate) fn leader_bell(id: &str) -> String {
    key(id, "leader")
}

/// Changes of the instance's state, for those who have no seat.
pub(crate) fn state_news(id: &str) -> Topic {
    Topic::new(key(id, "lifecycle.news"))
}

/// The owner of each of a topic's bells, and until when. Bells are reused, because they cannot be deleted.
#[derive(Clone, PartialEq, Default)]
struct Subscribers {
    bells: Vec<(u64, Millis)>,
}

stored_as!(Subscribers => wire::Subscribers { bells });

/// News that any number of nodes may wait for.
pub(crate) struct Topic {
    name: String,
    subscribers: Record<Subscribers>,
    renewal_due: Millis,
    is_heard: bool,
}

impl Topic {
    pub fn new(name: String) -> Self {
        Self { subscribers: Record::new(name.clone()), name, renewal_due: 0, is_heard: false }
    }

    /// Whether this node will be woken for news.
    pub fn is_heard(&self) -> bool {
        self.is_heard
    }

    /// Call it at each tick, for as long as the news matters, and before looking for any.
    pub fn subscribe(&mut self, owner: u64, store: &dyn Store, step: &mut Step) {
        if step.now < self.renewal_due {
            return;
        }
        let mut number = 0;
        let took = self.subscribers.update(store, step, &mut |Subscribers { bells }, step| {
            let own = bells.iter().position(|(known, _)| *known == owner);
            number = own.or_else(|| bells.iter().position(|(_, until)| step.now >= *until)).unwrap_or(bells.len());
            match bells.get_mut(number) {
                Some(bell) => *bell = (owner, step.now + SUBSCRIPTION),
                None => bells.push((owner, step.now + SUBSCRIPTION)),
            }
        });
        self.is_heard = took && store.listen(&self.bell(number));
        self.renewal_due = if took { step.now + SUBSCRIPTION / 2 } else { 0 };
    }

    pub fn announce(&mut self, store: &dyn Store, now: Millis) {
        self.subscribers.refresh(store);
        let bells = self.subscribers.value.bells.iter().enumerate();
        bells.filter(|(_, (_, until))| now < *until).for_each(|(number, _)| store.ring(&self.bell(number)));
    }

    fn bell(&self, number: usize) -> String {
        format!("{}/{number}", self.name)
    }
}
