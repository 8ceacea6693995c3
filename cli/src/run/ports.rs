//! Whether ports are free. Two Envoys can share one without an error, and would then split its requests.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use lameduck_cli::plan::Plan;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub fn accepts(port: u16) -> bool {
    TcpStream::connect_timeout(&(LOOPBACK, port).into(), Duration::from_secs(1)).is_ok()
}

pub fn ensure_free_for_envoy(settings: &Plan) -> Result<()> {
    let Plan { ports, bind, .. } = settings;
    let mut all = vec![("--port", *bind, ports.main().port)];
    all.extend([("--control-port", LOOPBACK, ports.control), ("--admin-port", LOOPBACK, ports.admin)]);
    all.extend(ports.metrics.map(|port| ("--metrics-port", *bind, port)));
    all.extend(ports.further().iter().map(|pair| ("--also-port", *bind, pair.port)));
    all.into_iter().try_for_each(|(flag, address, port)| {
        TcpListener::bind((address, port)).map(drop).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!("port {port} is in use; stop what listens there, or give another {flag}"),
            ErrorKind::AddrNotAvailable => anyhow!("{address} is no address of this machine; give another --bind"),
            _ => anyhow!("cannot listen on port {port}: {error}; give another {flag}"),
        })
    })
}

/// Whatever listens there would pass the probe in the app's place.
pub fn ensure_free_for_app(settings: &Plan) -> Result<()> {
    let further = settings.ports.further().iter().map(|pair| ("--also-port", pair.app.port));
    for (flag, port) in [("--app-port", settings.ports.main().app.port)].into_iter().chain(further) {
        ensure!(!accepts(port), "the app's port {port} is in use; stop what listens there, or give another {flag}");
    }
    Ok(())
}
