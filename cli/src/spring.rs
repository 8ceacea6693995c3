//! The variables of a Spring app.

use lameduck::registry::Kind;

/// Spring reads REGISTER_ENABLED as it does REGISTERENABLED.
pub fn spring_name(name: &str) -> String {
    name.replace(['_', '.', '-'], "").to_uppercase()
}

/// The variable that keeps a Spring Cloud app from registering itself, and leaves its discovery on.
pub fn registration_switch(kind: Kind) -> &'static str {
    match kind {
        Kind::Nacos => "SPRING_CLOUD_NACOS_DISCOVERY_REGISTERENABLED",
        Kind::Eureka => "EUREKA_CLIENT_REGISTERWITHEUREKA",
        Kind::Consul => "SPRING_CLOUD_CONSUL_DISCOVERY_REGISTER",
    }
}
