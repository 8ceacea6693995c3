//! The core's traits, as Envoy provides them.

use proxy_wasm::hostcalls;
use proxy_wasm::types::MapType;

use super::wasi;
use crate::Millis;
use crate::config::Surroundings;
use crate::http::{ReplyHead, Request, StreamId};
use crate::shared::Store;

/// Routes whose names begin so carry long streams.
const STREAM_ROUTE: &[u8] = b"lameduck_stream";

/// As a [`Request`] or a [`ReplyHead`], it is the one whose callback is running.
pub struct Envoy;

impl Store for Envoy {
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        let (bytes, revision) = hostcalls::get_shared_data(key).ok()?;
        Some((bytes.unwrap_or_default(), revision?))
    }

    fn swap(&self, key: &str, value: &[u8], revision: Option<u32>) -> bool {
        // No revision would overwrite. One that matches nothing creates the key, or fails if it exists.
        hostcalls::set_shared_data(key, Some(value), Some(revision.unwrap_or(u32::MAX))).is_ok()
    }

    /// A shared queue wakes the root context that registered it last.
    fn listen(&self, queue: &str) {
        _ = hostcalls::register_shared_queue(queue);
    }

    fn notify(&self, queue: &str) {
        // No id means this VM's own.
        if let Ok(Some(queue)) = hostcalls::resolve_shared_queue("", queue) {
            // Emptied first, so that many notifications make one tick, and the queue of a dead VM does not grow.
            take_notification(queue);
            _ = hostcalls::enqueue_shared_queue(queue, Some(b"!"));
        }
    }
}

impl Surroundings for Envoy {
    fn variable(&self, name: &str) -> Option<String> {
        wasi::variable(name)
    }

    fn node_metadata(&self, keys: &[&str]) -> Option<String> {
        // A number or a map comes in a binary form, which must not end up in a name.
        property(&[&["xds", "node", "metadata"], keys].concat()).map(text).filter(|text| !text.contains('\0'))
    }
}

impl Request for Envoy {
    fn header(&self, name: &str) -> Option<String> {
        header(MapType::HttpRequestHeaders, name)
    }

    fn peer(&self) -> Option<String> {
        property(&["source", "address"]).map(text)
    }

    /// Reading a body takes an export that Envoy would call for every chunk of every request through the gate.
    /// So the EDS listener copies the body of a poll into metadata, in a Lua step before this filter.
    fn poll_body(&self) -> Option<Vec<u8>> {
        property(&["metadata", "filter_metadata", "lameduck", "poll"])
    }

    fn arrived_at(&self) -> Millis {
        wasi::now()
    }
}

impl ReplyHead for Envoy {
    fn is_event_stream(&self) -> bool {
        let content_type = header(MapType::HttpResponseHeaders, "content-type").unwrap_or_default();
        content_type.to_ascii_lowercase().starts_with("text/event-stream")
    }

    /// The way to a sibling leads through an internal listener.
    fn is_from_app(&self) -> bool {
        property(&["response", "code_details"]).is_some_and(|details| details == b"via_upstream")
            && !property(&["upstream", "address"]).is_some_and(|address| address.starts_with(b"envoy://"))
    }
}

/// Says whether there was one.
pub fn take_notification(queue: u32) -> bool {
    matches!(hostcalls::dequeue_shared_queue(queue), Ok(Some(_)))
}

/// Only in the callback that the map belongs to: anywhere else the SDK panics.
pub fn header(map: MapType, name: &str) -> Option<String> {
    hostcalls::get_map_value_bytes(map, name).ok().flatten().map(text)
}

/// Headers are gone once they have passed, so a stream in flight shows only its reply's status and its route.
pub fn is_long_stream(id: StreamId) -> bool {
    hostcalls::set_effective_context(id).is_ok()
        && (property(&["response", "code"]).is_some_and(|code| code == 101_u64.to_le_bytes())
            || property(&["xds", "route_name"]).is_some_and(|name| name.starts_with(STREAM_ROUTE)))
}

fn property(path: &[&str]) -> Option<Vec<u8>> {
    hostcalls::get_property(path.to_vec()).ok().flatten()
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into_owned()
}
