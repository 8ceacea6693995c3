//! One line for each reason that keeps a new app from becoming callable.

use lameduck::status::{Phase, Status};
use lameduck::{Millis, SECOND};

use super::instance::Instance;
use super::protocol::Step;
use crate::outcome::obstacle;

/// An app may take this long to listen, and as long again to pass its probe, before that is worth a line.
const USUAL_START: Millis = 10 * SECOND;
/// A server may answer 404 until it has loaded its routes.
const FIRST_ANSWERS: Millis = 3 * SECOND;

#[derive(PartialEq)]
enum Cause {
    PortClosed,
    WrongPath,
    SlowStart,
}

#[derive(Default)]
pub(super) struct Advice {
    given: Vec<Cause>,
}

impl Advice {
    /// For an instance whose app was started `age` ago.
    pub fn give(&mut self, instance: &Instance, status: &Status, age: Millis, step: &mut Step) {
        let error = status.readiness.as_ref().and_then(|probe| probe.last_error.as_deref()).unwrap_or_default();
        let (cause, after, line) = if is_app_port_closed(error) {
            let line = format!(
                "nothing listens on 127.0.0.1:{} after {} s; unless the app is still starting, make it listen on \
                 $PORT, or give its port with --app-port",
                instance.rules.app_ports[instance.serving as usize],
                age / SECOND
            );
            (Cause::PortClosed, USUAL_START, line)
        } else if error.contains("HTTP 404") {
            (Cause::WrongPath, FIRST_ANSWERS, instance.rules.wrong_path_advice.clone())
        } else {
            (Cause::SlowStart, 2 * USUAL_START, format!("not callable yet: {}", obstacle(status)))
        };
        if status.phase == Phase::Starting && age >= after && !self.given.contains(&cause) {
            step.log(line);
            self.given.push(cause);
        }
    }
}

pub(super) fn is_app_port_closed(probe_error: &str) -> bool {
    probe_error.starts_with("cluster \"app") && probe_error.ends_with("connection refused")
}
