//! Never worse than no sidecar: each input goes straight to the app and through every generated configuration.

mod busy;
mod callers;
mod command;
mod inputs;
mod mirror;
