//! The built module in a real Envoy with several workers, against r-nacos. Stubs only play faults and hook targets.

mod configuration;
mod control;
mod departures;
mod faults;
mod gate;
mod hooks;
mod hot_restart;
mod invariants;
mod lone_restart;
mod losses;
mod observability;
mod probes;
mod protocols;
mod reloads;
mod restart;
mod stalls;
mod support;
mod traps;
