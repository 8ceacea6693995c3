//! A command and all that it starts, as one process group that cannot outlive `lameduck run`.

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};

use rustix::process::{self as system, Pid, Signal, WaitOptions};

pub struct Group {
    leader: Pid,
    /// Set once the leader has ended.
    pub status: Option<ExitStatus>,
    /// `None` once the group is empty, when its id may become another's.
    guard: Option<Child>,
}

impl Group {
    /// Call it on the main thread: Linux ties a child to the thread that spawned it.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        // SAFETY: one system call, which allocates nothing.
        unsafe { command.pre_exec(|| Ok(system::set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let leader = Pid::from_child(&in_own_session(command).spawn()?);
        // The death signal reaches only the leader, so a second process stands by for the rest.
        let mut guard = Command::new("/proc/self/exe");
        guard.arg0("lameduck").args(["guard", &leader.as_raw_nonzero().to_string()]);
        let guard = in_own_session(guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null())).spawn();
        let guard = guard.map_err(|error| io::Error::other(format!("/proc must be mounted: {error}")))?;
        Ok(Self { leader, status: None, guard: Some(guard) })
    }

    pub fn signal(&self, signal: Signal) {
        if !self.is_empty() {
            _ = system::kill_process_group(self.leader, signal);
        }
    }

    pub fn signal_leader(&self, signal: Signal) {
        if self.status.is_none() {
            _ = system::kill_process(self.leader, signal);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.guard.is_none()
    }

    /// Takes what [`reap`] found.
    pub fn update(&mut self, ended: &[(Pid, ExitStatus)]) {
        let leader = ended.iter().find(|(id, _)| *id == self.leader);
        self.status = self.status.or(leader.map(|(_, status)| *status));
        if self.status.is_some() && system::test_kill_process_group(self.leader) == Err(rustix::io::Errno::SRCH) {
            self.dismiss_guard();
        }
    }

    fn dismiss_guard(&mut self) {
        if let Some(mut guard) = self.guard.take() {
            _ = guard.stdin.take().map(|mut input| input.write_all(b"\n"));
            _ = guard.wait();
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.dismiss_guard();
    }
}

/// A terminal's Ctrl-C does not reach another session. And unlike a mere background group, one can still read from it.
fn in_own_session(command: &mut Command) -> &mut Command {
    // SAFETY: one system call, which allocates nothing.
    unsafe { command.pre_exec(|| Ok(system::setsid().map(drop)?)) }
}

/// Collects every child that has ended, adopted ones included.
pub fn reap() -> Vec<(Pid, ExitStatus)> {
    let ended = std::iter::from_fn(|| system::wait(WaitOptions::NOHANG).ok().flatten());
    ended.map(|(id, status)| (id, ExitStatus::from_raw(status.as_raw()))).collect()
}

/// `lameduck guard`: kills the group if its input ends without a word, as it does when `lameduck run` is killed.
pub fn guard(group: i32) -> ExitCode {
    let was_dismissed = io::stdin().read(&mut [0]).is_ok_and(|count| count > 0);
    // To `kill`, the group 1 means every process.
    if !was_dismissed && let Some(group) = Pid::from_raw(group.max(0)).filter(|group| !group.is_init()) {
        _ = system::kill_process_group(group, Signal::KILL);
    }
    ExitCode::SUCCESS
}

/// As a shell gives it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
