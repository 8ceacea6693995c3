//! The ways to stop an app that are compared.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Contender {
    Immediate,
    Tomcat,
    Undertow,
    Recipe,
    Envoy,
    Lameduck,
    Relay,
    Kill,
    Cover,
}

impl Contender {
    pub const ALL: [Self; 9] = [
        Self::Immediate,
        Self::Tomcat,
        Self::Undertow,
        Self::Recipe,
        Self::Envoy,
        Self::Lameduck,
        Self::Relay,
        Self::Kill,
        Self::Cover,
    ];

    /// On the command line and in file names.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Immediate => "SIGTERM, immediate shutdown",
            Self::Tomcat => "Graceful shutdown, Tomcat",
            Self::Undertow => "Graceful shutdown, Undertow",
            Self::Recipe => "Deregister, sleep, shut down",
            Self::Envoy => "Envoy's listener drain",
            Self::Lameduck => "lameduck",
            Self::Relay => "lameduck with relay",
            Self::Kill => "kill -9",
            Self::Cover => "kill -9 with crash cover",
        }
    }

    pub fn must_be_lossless(self) -> bool {
        matches!(self, Self::Lameduck | Self::Relay)
    }
}
