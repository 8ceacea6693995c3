//! How Envoy is started. Its configuration and the module are files in memory, so nothing is written to disk.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, PipeReader, Write};
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use lameduck::phase::Phase;
use lameduck_cli::plan::Plan;
use lameduck_cli::{module, render};
use rustix::io::FdFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::group::Group;
use crate::console::say;

/// Each worker has two VMs, and a few can carry more requests than an app can.
const MOST_WORKERS: usize = 4;
/// What the module logs at every start or stop. `advice` speaks up when a failing probe means something.
const ROUTINE: [&str; 4] = ["version ", "new -> ", "still drained", "readiness probe"];

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The Envoy program [default: $ENVOY, or envoy on PATH]
    #[arg(long, env = "LAMEDUCK_ENVOY", value_name = "FILE")]
    envoy: Option<String>,
    /// Envoy's worker threads [default: the cores that this container may use, up to 4]
    #[arg(long, env = "LAMEDUCK_CONCURRENCY", value_name = "COUNT")]
    concurrency: Option<NonZeroUsize>,
    /// Show Envoy's log as it is, from this level on [default: its errors, and lameduck's own lines]
    #[arg(long, env = "LAMEDUCK_ENVOY_LOG", value_name = "LEVEL")]
    #[arg(value_parser = ["trace", "debug", "info", "warn", "error", "critical", "off"])]
    envoy_log: Option<String>,
}

pub struct Envoy {
    program: String,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    tidies_log: bool,
    files: [File; 2],
    log: Option<JoinHandle<Phase>>,
}

impl Envoy {
    pub fn prepare(options: &Options, settings: &Plan) -> Result<Self> {
        let module = in_memory(module::bytes()?)?;
        let config = in_memory(render::envoy_json(settings, &path_of(&module))?.to_string().as_bytes())?;
        // This follows the control group's quota, which Envoy's own default does not.
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_WORKERS));
        let workers = options.concurrency.map_or(cores, NonZeroUsize::get).to_string();
        let config_path = path_of(&config).display().to_string();
        let mut arguments = vec!["--config-path", &config_path, "--disable-hot-restart", "--concurrency", &workers];
        let level = options.envoy_log.as_deref().unwrap_or("error");
        arguments.extend(["--log-level", level, "--component-log-level", "wasm:info"]);
        if options.envoy_log.is_none() {
            arguments.extend(["--log-format", "%v"]);
        }
        let named = [options.envoy.clone(), settings.envoy.clone(), std::env::var("ENVOY").ok()];
        let variables = settings.variables.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        Ok(Self {
            program: named.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or_else(|| "envoy".into()),
            arguments: arguments.into_iter().map(String::from).collect(),
            variables: variables.collect(),
            tidies_log: options.envoy_log.is_none(),
            files: [module, config],
            log: None,
        })
    }

    pub fn start(&mut self) -> Result<Group> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs(self.variables.iter().cloned()).stdin(Stdio::null());
        let ((log, writer), tidies) = (io::pipe()?, self.tidies_log);
        command.stderr(writer);
        self.log = Some(std::thread::spawn(move || follow_log(log, tidies)));
        let numbers = self.files.each_ref().map(AsRawFd::as_raw_fd);
        let limit = getrlimit(Resource::Nofile);
        // SAFETY: only system calls, which allocate nothing, on files that `self` keeps open.
        unsafe {
            command.pre_exec(move || {
                // Each request takes two sockets, and the usual limit is 1,024.
                _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
                let inherit = |number| rustix::io::fcntl_setfd(BorrowedFd::borrow_raw(number), FdFlags::empty());
                Ok(numbers.into_iter().try_for_each(inherit)?)
            })
        };
        Group::start(&mut command).map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!(
                "Envoy was not found as `{}`; install Envoy 1.36 or newer on PATH, or name it with --envoy or $ENVOY",
                self.program
            ),
            _ => anyhow!("cannot start Envoy as `{}`: {error}; name another with --envoy", self.program),
        })
    }

    /// For an Envoy that has ended: shows its last lines, and returns the phase that it was in.
    pub fn finish_log(&mut self) -> Phase {
        self.log.take().and_then(|log| log.join().ok()).unwrap_or_default()
    }
}

fn in_memory(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("lameduck", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    Ok(file)
}

/// Envoy refuses to read from `/proc`, but not from here.
fn path_of(file: &File) -> PathBuf {
    format!("/dev/fd/{}", file.as_raw_fd()).into()
}

/// Returns the last phase that the module has logged.
fn follow_log(log: PipeReader, tidies: bool) -> Phase {
    let mut phase = Phase::Starting;
    for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let message = line.split_once("lameduck[").and_then(|(_, rest)| Some(rest.split_once("] ")?.1));
        let entered = message.and_then(|message| message.split_once(": ")?.0.split_once(" -> "));
        phase = Phase::ALL.into_iter().find(|it| entered.is_some_and(|(_, name)| name == it.name())).unwrap_or(phase);
        match message {
            _ if !tidies => _ = io::stderr().write_all(format!("{line}\n").as_bytes()),
            Some(message) if ROUTINE.iter().any(|start| message.starts_with(start)) => {}
            Some(message) => say(message),
            None if line.trim().is_empty() => {}
            None => say(format_args!("Envoy: {line:.1000}")),
        }
    }
    phase
}
