//! Everything wrong with a configuration, so that one message names it all.

use crate::Millis;

/// Each as `key: what it accepts`.
#[derive(Default)]
pub(crate) struct Problems(Vec<String>);

impl Problems {
    /// Takes the problems of one item of the list `key`, which name it as if it stood alone.
    pub fn take_item(&mut self, item: Self, key: &str, index: usize) {
        self.0.extend(item.0.iter().map(|problem| problem.replacen(key, &format!("{key}[{index}]"), 1)));
    }

    pub fn require(&mut self, holds: bool, key: &str, complaint: &str) {
        if !holds {
            self.0.push(format!("{key}: {complaint}"));
        }
    }

    pub fn require_positive(&mut self, span: Millis, key: &str) {
        self.require(span > 0, key, "must be longer than 0s");
    }

    pub fn or<T>(self, checked: T) -> Result<T, String> {
        if self.0.is_empty() { Ok(checked) } else { Err(self.0.join("; ")) }
    }
}
