//! Says when Envoy has grown to where it keeps new callers waiting, since Envoy itself does not.

use std::time::{Duration, Instant};

use procfs::process::Process;

use crate::console::say;

const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct MemoryWatch {
    looked_at: Option<Instant>,
    was_above: bool,
}

impl MemoryWatch {
    /// `threshold` is in bytes of anonymous memory.
    pub fn look(&mut self, envoy: i32, threshold: u64) {
        if self.looked_at.is_some_and(|at| at.elapsed() < INTERVAL) {
            return;
        }
        self.looked_at = Some(Instant::now());
        let used = Process::new(envoy).and_then(|it| it.status()).ok().and_then(|it| it.rssanon).unwrap_or(0) << 10;
        if !std::mem::replace(&mut self.was_above, used >= threshold) && self.was_above {
            say(format_args!(
                "warning: Envoy has reached {} MiB, and from about there new callers wait until requests end; give it \
                 more with --max-memory, or with its container's limit",
                used >> 20
            ));
        }
    }
}
