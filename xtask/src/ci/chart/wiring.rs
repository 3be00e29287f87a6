//! Follows the rendered objects to a running gateway, as their controllers would.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::objects::{Objects, is_selected, items, text};
use super::pod::Pod;
use crate::ci::servers::{self, Running};

pub(super) fn check(sh: &Shell, objects: &Objects, pod: &Pod, gateway: &Running) -> Result<()> {
    let budget = objects.get("PodDisruptionBudget", "neap-gateway")?;
    let is_covered = is_selected(pod.template, &budget["spec"]["selector"]["matchLabels"]);
    ensure!(is_covered, "the disruption budget does not select the pod");
    let api = objects.get("Service", "neap-gateway-api")?;
    let (status, _) = servers::get(behind(api, "name", &"api".into(), pod)?, "/healthz")?;
    ensure!(status == 200, "the API's service leads to a {status}");
    objects.of_kind("HTTPRoute").try_for_each(|it| route(objects, it, pod))?;
    objects.of_kind("ServiceMonitor").try_for_each(|it| monitor(objects, it, pod))?;
    probes_in_a_drain(sh, pod, gateway)
}

fn route(objects: &Objects, route: &Value, pod: &Pod) -> Result<()> {
    let rule = &route["spec"]["rules"][0];
    let backend = &rule["backendRefs"][0];
    let service = objects.get("Service", text(&backend["name"]))?;
    let address = behind(service, "port", &backend["port"], pod)?;
    for (index, rest) in ["/websocket", ""].into_iter().enumerate() {
        let path = format!("{}{rest}", text(&rule["matches"][index]["path"]["value"]));
        // The gateway refuses a bare GET on each of its paths, but not as an unknown one.
        let (status, _) = servers::get(address, &path)?;
        ensure!(status != 404, "the route passes on {path}, which the gateway does not serve");
    }
    Ok(())
}

fn monitor(objects: &Objects, monitor: &Value, pod: &Pod) -> Result<()> {
    let spec = &monitor["spec"];
    let is_watched = |service: &&Value| is_selected(service, &spec["selector"]["matchLabels"]);
    let services: Vec<_> = objects.of_kind("Service").filter(is_watched).collect();
    ensure!(services.len() == 1, "the monitor selects {} services", services.len());
    let job = &services[0]["metadata"]["labels"][text(&spec["jobLabel"])];
    ensure!(job == "neap-gateway", "the job is {job}, which the alerts do not expect");

    let endpoint = &spec["endpoints"][0];
    let address = behind(services[0], "name", &endpoint["port"], pod)?;
    let (_, page) = servers::get(address, text(&endpoint["path"]))?;
    ensure!(page.contains("\nneap_connections "), "the monitor finds no metrics");
    Ok(())
}

/// A pod that drains must leave the load balancer, and must not be restarted.
fn probes_in_a_drain(sh: &Shell, pod: &Pod, gateway: &Running) -> Result<()> {
    let id = gateway.0.id().to_string();
    cmd!(sh, "sh -c 'kill $0' {id}").quiet().run()?;
    let is_unready = servers::eventually(|| matches!(pod.probe("readinessProbe"), Ok(503)));
    ensure!(is_unready, "the readiness probe does not get 503 in a drain");
    ensure!(pod.probe("livenessProbe")? == 200, "the liveness probe fails in a drain");
    Ok(())
}

/// Where the service sends what comes to its port whose `field` is `value`.
fn behind(service: &Value, field: &str, value: &Value, pod: &Pod) -> Result<SocketAddr> {
    let (name, spec) = (&service["metadata"]["name"], &service["spec"]);
    ensure!(is_selected(pod.template, &spec["selector"]), "{name} does not select the pod");
    let port = items(&spec["ports"]).find(|port| port[field] == *value);
    pod.address(&port.with_context(|| format!("{name} has no port {value}"))?["targetPort"])
}
