//! `lameduck deploy`.

mod bad_releases;
mod real_servers;
mod releases;
mod switch;
