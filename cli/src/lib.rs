//! What the subcommands of `lameduck` share: the settings, the Envoy configuration made from them, and the module.

pub mod generate;
pub mod module;
pub mod settings;
