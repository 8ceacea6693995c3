//! `dist/lameduck run`, and the subcommands that go with it, with real Envoys, apps and registries.

mod apps;
mod check;
mod messages;
mod monitoring;
mod processes;
mod prometheus;
mod recipes;
mod remote;
mod signals;
mod support;
mod terminal;
