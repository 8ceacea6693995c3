//! How `lameduck restart` reaches `lameduck run`: to connect is to ask, and reports come back as lines of JSON.
//!
//! The socket is abstract and named after the control port. So it needs no file, and has that port's reach.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Report {
    /// Nothing was done.
    Refused(String),
    /// Something went wrong in the drain, and the restart goes on.
    Loss(String),
    Started,
    Callable,
    Failed(String),
}

fn address(control_port: u16) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("lameduck/{control_port}"))
}

/// One `lameduck restart` that waits.
pub struct Asker(UnixStream);

impl Asker {
    pub fn tell(&self, report: &Report) {
        // It may have given up.
        _ = (&self.0).write_all(format!("{}\n", serde_json::json!(report)).as_bytes());
    }

    /// Whoever could send SIGHUP may ask.
    fn is_allowed(&self) -> bool {
        // rustix's call fails for a peer in another PID namespace, as a pod's other container is.
        let (mut peer, mut size) =
            (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
        let (socket, into) = (self.0.as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: `size` is that of `peer`.
        let result = unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut size) };
        result == 0 && [0, rustix::process::geteuid().as_raw()].contains(&peer.uid)
    }
}

pub fn listen(control_port: u16, on_asked: impl Fn(Asker) + Send + 'static) -> Result<()> {
    let listener = UnixListener::bind_addr(&address(control_port)?)
        .with_context(|| format!("another `lameduck run` has the control port {control_port}; give --control-port"))?;
    std::thread::spawn(move || {
        for asker in listener.incoming().flatten().map(Asker) {
            if asker.is_allowed() {
                on_asked(asker);
            } else {
                asker.tell(&Report::Refused("only root and the user of `lameduck run` may restart its app".into()));
            }
        }
    });
    Ok(())
}

pub struct Client(BufReader<UnixStream>);

impl Client {
    pub fn ask(control_port: u16) -> Result<Self> {
        let socket = UnixStream::connect_addr(&address(control_port)?).ok().context(
            "this sidecar was not started by `lameduck run` here; use `lameduck drain`, restart the app, then `lameduck resume`",
        )?;
        Ok(Self(BufReader::new(socket)))
    }

    /// `None` once the patience has run out.
    pub fn next_report(&mut self, patience: Option<Duration>) -> Result<Option<Report>> {
        // A socket takes no timeout of zero.
        self.0.get_ref().set_read_timeout(patience.map(|patience| patience.max(Duration::from_millis(1))))?;
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Ok(0) | Err(_) => Ok(Some(Report::Failed("`lameduck run` ended before the new app was callable".into()))),
            Ok(_) => Ok(Some(serde_json::from_str(&line).context("`lameduck run` is of another version")?)),
        }
    }
}
