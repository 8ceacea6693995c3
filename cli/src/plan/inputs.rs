//! What a plan is made from.

use super::platform::Platform;
use crate::settings::{Environment, Settings};

#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub settings: &'a Settings,
    pub platform: &'a Platform,
    pub environment: &'a Environment,
}
