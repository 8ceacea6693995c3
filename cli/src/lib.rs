//! What the subcommands of `lameduck` share. Data flows one way: settings, then the plan, then what is rendered.
//! Each module imports only from those before it.

pub mod address;

pub mod json;

pub mod machine;

pub mod module;

pub mod spring;

pub mod settings;

pub mod plan;

pub mod render;

pub mod outcome;

pub mod release;

pub mod supervisor;
