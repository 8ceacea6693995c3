//! Bells, by which one node wakes another.

use serde::{Deserialize, Serialize};

use super::{Record, Store, Stored, key};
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
#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
struct Subscribers {
    bells: Vec<(u64, Millis)>,
}

impl Stored for Subscribers {}

/// News that any number of nodes may wait for.
pub(crate) struct Topic {
    name: String,
    subscribers: Record<Subscribers>,
    renewal_due: Millis,
}

impl Topic {
    pub fn new(name: String) -> Self {
        Self { subscribers: Record::new(name.clone()), name, renewal_due: 0 }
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
        if took {
            store.listen(&self.bell(number));
        }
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
