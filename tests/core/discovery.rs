//! How often a gateway reads its lists.

use serde_json::json;

use crate::test;
use crate::world::outside::Fate;
use crate::world::stream::Visit;
use crate::world::{World, config};

#[test]
fn reads_pause_while_every_cluster_of_a_list_is_down() {
    const SERVICES: usize = 8;
    const SECONDS: usize = 10;
    let mut world = World::new(1);
    world.network = Box::new(|_| Fate::refused());
    let registry = json!({ "kind": "nacos", "cluster": ["a", "b", "c"] });
    let node = world.load(&config(&json!({ "role": "discovery", "registry": registry })));
    for service in 0..SERVICES {
        let poll_body = Some(json!({ "resource_names": [format!("service-{service}")] }).to_string());
        world.send(node, Visit { poll_body, ..Visit::local("POST", "/v3/discovery:endpoints") });
    }
    world.run(SECONDS as u64 * 1000);
    // Each read may try every cluster, a change of API and a login before it pauses.
    let calls = world.callouts.len();
    assert!((SERVICES * (SECONDS - 1)..=SERVICES * SECONDS * 8).contains(&calls), "{calls} calls");
}
