//! The recipes under `envoy/` and the output of `make dist`. Hooks, settings and times come from the shipped files.

mod api_server;
mod fleet;
mod grace;
mod hosts;
mod manifests;
mod packaging;
mod recipe;
mod scripts;
