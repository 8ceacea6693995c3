//! A network namespace for one test, in which packets can be made to vanish.

use std::process::Command;

const IS_INSIDE: &str = "LAMEDUCK_TEST_NAMESPACE";
const SINK_TABLE: &str = "100";

/// Proof that this process has a network of its own.
pub struct PrivateNetwork(());

/// Runs the calling test again as a process of its own in a new namespace, and `test` only there.
pub fn in_private_network(test: impl FnOnce(&PrivateNetwork)) {
    if std::env::var_os(IS_INSIDE).is_some() {
        return test(&PrivateNetwork::set_up());
    }
    // Nothing can be downloaded in there.
    ["envoy", "rnacos", "ip"].into_iter().for_each(|name| _ = crate::tool(name));
    let mut command = Command::new(crate::tool("unshare"));
    command.args(["--net", "--map-root-user"]).arg(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(IS_INSIDE, "1");
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    println!("{said}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && said.contains("1 passed"), "the test failed in its network namespace");
}

impl PrivateNetwork {
    fn set_up() -> Self {
        std::fs::write("/proc/sys/net/ipv4/conf/all/route_localnet", "1").unwrap();
        for command in [
            "link set lo up",
            "link add sink type veth peer name nowhere",
            "link set sink arp off up",
            "link set nowhere up",
            &format!("route add default dev sink table {SINK_TABLE}"),
            // The rule for local addresses comes first, and must come after those of the blackholes.
            "rule add preference 100 lookup local",
            "rule del preference 0",
        ] {
            ip(command);
        }
        Self(())
    }

    /// Drops every packet to and from this TCP port, until the result is dropped.
    pub fn blackhole(&self, port: u16) -> Blackhole {
        let blackhole = Blackhole(port);
        blackhole.change("add");
        blackhole
    }
}

#[must_use]
pub struct Blackhole(u16);

impl Blackhole {
    fn change(&self, verb: &str) {
        for end in ["dport", "sport"] {
            ip(&format!("rule {verb} preference 10 ipproto tcp {end} {} lookup {SINK_TABLE}", self.0));
        }
    }
}

impl Drop for Blackhole {
    fn drop(&mut self) {
        self.change("del");
    }
}

fn ip(command: &str) {
    let output = Command::new(crate::tool("ip")).args(command.split(' ')).output().unwrap();
    assert!(output.status.success(), "ip {command}: {}", String::from_utf8_lossy(&output.stderr));
}
