//! Reads the wanted services from the registry, in the one node that holds the catalog's lease.

use std::collections::{BTreeMap, VecDeque};

use super::catalog::{Digest, Endpoint, EndpointList, SharedLists};
use super::watch::{Endpoints, Watch};
use crate::config::Config;
use crate::effect::Ticket;
use crate::http::CallResult;
use crate::registry::{Host, Link, Meaning, Query, Sent, parse_ip};
use crate::shared::{Candidate, Store};
use crate::step::{LastError, Step};
use crate::{Millis, SECOND};

pub(crate) const READER_TICK: Millis = 100;
const MAX_CALLS_AT_ONCE: usize = 16;
/// A service that Envoy has stopped asking for is dropped.
const UNWANTED_AFTER: Millis = 120 * SECOND;
/// Envoy's weights are whole numbers.
const WEIGHT_SCALE: f64 = 100.0;

#[derive(Default)]
pub(crate) struct ListReader {
    candidate: Candidate,
    leads: bool,
    link: Link,
    /// Each watched service is either in `queue` or in `calls`.
    watches: BTreeMap<String, Watch>,
    /// The services in the order in which they fall due.
    queue: VecDeque<(Millis, String)>,
    calls: BTreeMap<Ticket, (Sent, String)>,
    /// Lists that are written but not yet in the catalog, which takes them in one write per tick.
    unpublished: BTreeMap<String, Digest>,
    skipped: LastError,
}

impl ListReader {
    pub fn new(candidate: Candidate) -> Self {
        Self { candidate, ..Self::default() }
    }

    pub fn leads(&self) -> bool {
        self.leads
    }

    pub fn leave(&self, lists: &mut SharedLists, store: &dyn Store, step: &mut Step) {
        lists.catalog.update(store, step, &mut |catalog, step| catalog.lease.release(&self.candidate, step.now));
    }

    pub fn tick(&mut self, lists: &mut SharedLists, config: &Config, store: &dyn Store, step: &mut Step) {
        lists.catalog.refresh(store);
        let catalog = &lists.catalog.value;
        self.leads = !catalog.services.is_empty() && catalog.lease.is_open_to(&self.candidate, step.now);
        if self.leads {
            self.publish(lists, store, step);
        }
        if !self.leads {
            self.unpublished.clear();
            return;
        }
        for service in lists.catalog.value.services.keys() {
            if !self.watches.contains_key(service) {
                self.watches.insert(service.clone(), Watch::default());
                self.queue.push_front((0, service.clone()));
            }
        }
        self.call_due(lists, config, store, step);
    }

    /// Says whether the call was this reader's.
    pub fn on_result(
        &mut self,
        ticket: Ticket,
        result: &CallResult,
        lists: &SharedLists,
        config: &Config,
        store: &dyn Store,
        step: &mut Step,
    ) -> bool {
        let Some(((sent, service), server)) = self.calls.remove(&ticket).zip(config.server.as_ref()) else {
            return false;
        };
        let query = Query::List(registry_name(&service, config));
        let next_read = step.now + config.discovery.interval;
        match self.link.receive(sent, query, result, server, step) {
            Meaning::Retry(_) => self.queue.push_front((0, service)),
            meaning => {
                match meaning {
                    Meaning::Hosts(hosts) if self.leads => self.take_list(&service, hosts, lists, config, store, step),
                    _ => _ = self.watches.get_mut(&service).map(|watch| watch.has_failed = true),
                }
                self.queue.push_back((next_read, service));
            }
        }
        self.call_due(lists, config, store, step);
        true
    }

    fn publish(&mut self, lists: &mut SharedLists, store: &dyn Store, step: &mut Step) {
        let written = lists.catalog.update(store, step, &mut |catalog, step| {
            self.leads = catalog.lease.hold(&self.candidate, step.now);
            if self.leads {
                catalog.services.retain(|service, summary| {
                    if let Some(digest) = self.unpublished.get(service) {
                        summary.list = Some(*digest);
                        summary.is_in_envoy &= !digest.is_empty;
                    }
                    step.now < summary.asked_at + UNWANTED_AFTER
                });
            }
        });
        if written {
            self.unpublished.clear();
        }
    }

    fn call_due(&mut self, lists: &SharedLists, config: &Config, store: &dyn Store, step: &mut Step) {
        let Some(server) = config.server.as_ref().filter(|_| self.leads) else { return };
        // One login serves all, so it goes out alone.
        let limit = if self.link.needs_login(server, step.now) { 1 } else { MAX_CALLS_AT_ONCE };
        while self.calls.len() < limit && self.queue.front().is_some_and(|(due, _)| step.now >= *due) {
            let Some((_, service)) = self.queue.pop_front() else { break };
            if lists.catalog.value.services.contains_key(&service) {
                let sent = self.link.send(Query::List(registry_name(&service, config)), server, step);
                self.calls.insert(sent.pending.ticket, (sent, service));
            } else {
                // The key cannot be deleted, but its content can.
                lists.list(&service).update(store, step, &mut |list, _| *list = EndpointList::default());
                self.watches.remove(&service);
            }
        }
    }

    fn take_list(
        &mut self,
        service: &str,
        hosts: Vec<Host>,
        lists: &SharedLists,
        config: &Config,
        store: &dyn Store,
        step: &mut Step,
    ) {
        let listed = self.endpoints(service, hosts, config, step);
        let known = self.unpublished.get(service).copied().or_else(|| lists.digest(service));
        let Some(watch) = self.watches.get_mut(service) else { return };
        let last_list = || {
            let mut stored = lists.list(service);
            stored.refresh(store);
            stored.value.endpoints
        };
        let grace = config.discovery.empty_grace;
        let list = EndpointList::new(watch.complete(listed, last_list, grace, step.now));
        // A restart can be too quick to show as an error. A sidecar can stall, but a gateway has only its old list.
        if config.instance.is_none() && known.is_some() && watch.is_newly_empty(grace, step.now) {
            return;
        }
        if known.is_none_or(|known| known.version != list.version)
            && lists.list(service).update(store, step, &mut |stored, _| stored.clone_from(&list))
        {
            self.unpublished.insert(service.into(), list.digest());
        }
    }

    fn endpoints(&mut self, service: &str, hosts: Vec<Host>, config: &Config, step: &mut Step) -> Endpoints {
        let own_address = config.instance.as_ref().map(|instance| (instance.ip, instance.port));
        let mut endpoints = Endpoints::default();
        for Host { address, port, weight, warming, .. } in hosts {
            match parse_ip(&address) {
                Some(ip) if port == 0 || Some((ip, port)) == own_address => {}
                Some(ip) => {
                    let weight = (weight * WEIGHT_SCALE + 0.5) as u32;
                    endpoints.insert((ip, port), Endpoint { ip, port, weight, warming });
                }
                None => {
                    let address = serde_json::Value::from(address.chars().take(255).collect::<String>());
                    let warning = format!("skipped {address} of {service}: EDS takes IP addresses, not host names");
                    self.skipped.report("discovery", warning, step);
                }
            }
        }
        endpoints
    }
}

/// A gate's only resource, `siblings`, stands for its own service.
fn registry_name<'a>(resource: &'a str, config: &'a Config) -> &'a str {
    config.instance.as_ref().map_or(resource, |instance| &instance.service)
}
