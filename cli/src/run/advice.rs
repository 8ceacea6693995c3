//! One line for each reason that keeps a new app from becoming callable.

use std::time::Duration;

use lameduck::phase::Phase;
use lameduck_cli::plan::Plan;

use crate::control::{Control, obstacle};

/// An app may take this long to listen, and as long again to pass its probe, before that is worth a line.
const USUAL_START: Duration = Duration::from_secs(10);

#[derive(PartialEq)]
pub enum Cause {
    PortClosed,
    WrongPath,
    SlowStart,
}

/// For an instance that is starting, and has been for this long.
pub fn explain(settings: &Plan, control: &Control, listens: bool, age: Duration) -> Option<(Cause, String)> {
    let port = settings.ports.main().app.port;
    if !listens {
        let line = format!(
            "nothing listens on 127.0.0.1:{port} after {} s; unless the app is still starting, make it listen on \
             $PORT, or give its port with --app-port",
            age.as_secs()
        );
        return (age >= USUAL_START).then_some((Cause::PortClosed, line));
    }
    let status = control.status().ok().filter(|status| status.phase == Phase::Starting)?;
    let error = status.readiness.as_ref().and_then(|probe| probe.last_error.as_deref());
    match &settings.config.readiness {
        Some(probe) if error.is_some_and(|error| error.contains("HTTP 404")) => {
            Some((Cause::WrongPath, not_found(probe.paths())))
        }
        _ => (age >= 2 * USUAL_START).then(|| (Cause::SlowStart, format!("not callable yet: {}", obstacle(&status)))),
    }
}

pub fn not_found<'a>(paths: impl Iterator<Item = &'a str>) -> String {
    // A query may hold a secret.
    let paths: Vec<_> = paths.filter_map(|path| path.split('?').next()).collect();
    format!(
        "the probe gets 404 for {}; give the app's health path with --ready PATH, or use --ready tcp",
        paths.join(" and ")
    )
}
