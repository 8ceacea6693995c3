//! What more than one benchmark measures.

pub mod gateway;
pub mod usage;
