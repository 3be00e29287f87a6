//! Lints and renders the Helm chart, has Kubernetes validate it, and runs the gateway from it.

mod api_server;
mod objects;
mod pod;
mod wiring;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use self::api_server::ApiServer;
use self::objects::Objects;
use self::pod::Pod;
use super::servers;
use crate::build::{self, Profile};
use crate::tools;

const CHART: &str = "docs/cluster/chart";
const VALUES: &str = "xtask/src/ci/chart/values";

/// No module that CI downloads has the definitions of this group's resources.
const UNVALIDATED: &str = "networking.gke.io";

/// A file in [`VALUES`], and what must come of it.
struct Case {
    name: &'static str,
    grace_seconds: u64,
    readiness_port: &'static str,
    /// The kinds that are rendered only on request.
    kinds: &'static [&'static str],
}

const CASES: [Case; 5] = [
    Case { name: "default", grace_seconds: 90, readiness_port: "clients", kinds: &[] },
    Case {
        name: "envoy",
        grace_seconds: 161,
        readiness_port: "clients",
        kinds: &["HTTPRoute", "BackendTrafficPolicy", "ServiceMonitor"],
    },
    Case {
        name: "aws",
        grace_seconds: 35,
        readiness_port: "clients",
        kinds: &["HTTPRoute", "TargetGroupConfiguration"],
    },
    Case {
        name: "gke",
        grace_seconds: 90,
        readiness_port: "clients",
        kinds: &["HTTPRoute", "HealthCheckPolicy", "GCPBackendPolicy"],
    },
    Case { name: "load-balancer", grace_seconds: 90, readiness_port: "api", kinds: &[] },
];

/// Values that the chart must refuse, each with a part of its reason.
const MISTAKES: [(&str, &str); 7] = [
    ("replica=2", "replica"),
    ("settings.api.key=secret", "name NEAP_API__KEY in secret.env"),
    ("settings.drain.deadline=80", "cannot read the duration"),
    ("settings.engine.kind=memory", "several replicas need"),
    ("settings.engine.url=redis://mine", "set redis.enabled: false"),
    ("redis.enabled=false", "name NEAP_ENGINE__URL"),
    (
        "route.parentRefs[0].name=a,settings.listeners[0].address=:1,settings.listeners[0].transport=tcp",
        "must speak plain HTTP",
    ),
];

pub(super) fn check(sh: &Shell) -> Result<()> {
    let helm = tools::conda_program_from(sh, "helm", "kubernetes-helm=4.2")?;
    let gateway = build::binaries(sh, Profile::Debug)?.join("neap-gateway");
    let version = format!("\nappVersion: {}\n", env!("CARGO_PKG_VERSION"));
    let is_current = sh.read_file(format!("{CHART}/Chart.yaml"))?.contains(&version);
    ensure!(is_current, "the chart's appVersion is not the gateway's version");
    mistakes(sh, &helm)?;

    let directory = sh.create_temp_dir()?;
    let scratch = directory.path();
    let server = ApiServer::start(sh, &scratch.join("kubernetes"))?;

    let defaults = render(sh, &helm, &server, &CASES[0])?;
    let try_case = |case: &Case| {
        let (home, redis) = (scratch.join(case.name), servers::free_address()?);
        // The chart's Redis also stands in for the user's own.
        let pod = Pod::new(sh, &defaults, "neap-redis", &home.join("redis"), redis)?;
        let _redis = pod.start_redis(sh, redis, &home.join("redis.log"))?;
        let objects = render(sh, &helm, &server, case)?;
        let pod = Pod::new(sh, &objects, "neap-gateway", &home, redis)?;
        run(sh, case, &objects, &pod, &gateway, &home)
    };
    CASES.iter().try_for_each(|case| {
        try_case(case).with_context(|| format!("with {VALUES}/{}.yaml", case.name))
    })
}

fn mistakes(sh: &Shell, helm: &Path) -> Result<()> {
    for (values, reason) in MISTAKES {
        let render = cmd!(sh, "{helm} template neap {CHART} --set {values}");
        let output = render.ignore_status().output()?;
        let error = String::from_utf8_lossy(&output.stderr);
        let is_refused = !output.status.success() && error.contains(reason);
        ensure!(is_refused, "the chart does not refuse {values} with `{reason}`: {error}");
    }
    Ok(())
}

fn render(sh: &Shell, helm: &Path, server: &ApiServer, case: &Case) -> Result<Objects> {
    let values = format!("--values={VALUES}/{}.yaml", case.name);
    cmd!(sh, "{helm} lint --strict --quiet {CHART} {values}").run()?;
    let manifests = cmd!(sh, "{helm} template neap {CHART} {values}").read()?;
    for kind in case.kinds {
        ensure!(manifests.contains(&format!("\nkind: {kind}\n")), "there is no {kind}");
    }
    let is_known = |object: &&str| !object.contains(&format!("\napiVersion: {UNVALIDATED}/"));
    let (known, unknown): (Vec<_>, Vec<_>) = manifests.split("\n---").partition(is_known);
    if !unknown.is_empty() {
        eprintln!("{} objects of {UNVALIDATED} are not validated", unknown.len());
    }
    Ok(Objects(server.validate(sh, &known.join("\n---"))?))
}

fn run(
    sh: &Shell,
    case: &Case,
    objects: &Objects,
    pod: &Pod,
    gateway: &Path,
    home: &Path,
) -> Result<()> {
    let grace = &pod.template["spec"]["terminationGracePeriodSeconds"];
    ensure!(*grace == case.grace_seconds, "the grace period is {grace} s");
    let port = &pod.container()["readinessProbe"]["httpGet"]["port"];
    ensure!(port == case.readiness_port, "the readiness probe asks the port {port}");

    let log = home.join("gateway.log");
    let process = pod.start_gateway(gateway, &log)?;
    wiring::check(sh, objects, pod, &process)?;
    let log = sh.read_file(log)?;
    ensure!(!log.contains("WARN"), "the gateway warns:\n{log}");
    eprintln!("{}: {} objects are valid, and the gateway ran on them", case.name, objects.0.len());
    Ok(())
}
