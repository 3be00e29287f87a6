//! Runs a rendered pod as a plain process on loopback, in place of a kubelet.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::Shell;

use super::objects::{Objects, items, text};
use crate::ci::servers::{self, Running};

const PASSWORD: &str = "0123456789abcdef0123456789abcdef";

/// The Secret `neap`, which the user makes.
const SECRET: [(&str, &str); 4] = [
    ("API_KEY", PASSWORD),
    ("HMAC_SECRET", PASSWORD),
    ("REDIS_PASSWORD", PASSWORD),
    ("REDIS_URL", "redis://:0123456789abcdef0123456789abcdef@neap-redis:6379"),
];

/// A pod whose paths and addresses have been moved to this machine.
pub(super) struct Pod<'a> {
    /// The StatefulSet's template.
    pub(super) template: &'a Value,
    /// What the cluster calls a path, an address or a variable, and what takes its place.
    replacements: Vec<(String, String)>,
    variables: Vec<(String, String)>,
    ports: Vec<(&'a Value, SocketAddr)>,
}

impl<'a> Pod<'a> {
    /// Writes the volumes of the StatefulSet `name` under `home`. Redis is at `redis`.
    pub(super) fn new(
        sh: &Shell,
        objects: &'a Objects,
        name: &str,
        home: &Path,
        redis: SocketAddr,
    ) -> Result<Self> {
        let template = &objects.get("StatefulSet", name)?["spec"]["template"];
        let replacements = vec![("neap-redis:6379".into(), redis.to_string())];
        let mut pod = Self { template, replacements, variables: Vec::new(), ports: Vec::new() };
        for port in items(&pod.container()["ports"]) {
            let address = servers::free_address()?;
            pod.ports.push((&port["name"], address));
            let (old, new) = (format!("0.0.0.0:{}", port["containerPort"]), address.to_string());
            pod.replacements.push((old, new));
        }
        for mount in items(&pod.container()["volumeMounts"]) {
            pod.mount(sh, objects, mount, home)?;
        }
        for variable in items(&pod.container()["env"]) {
            let (name, value) = (text(&variable["name"]), pod.value_of(variable)?);
            pod.replacements.push((format!("$({name})"), value.clone()));
            pod.variables.push((name.into(), value));
        }
        Ok(pod)
    }

    pub(super) fn container(&self) -> &'a Value {
        &self.template["spec"]["containers"][0]
    }

    /// Where the port with this name listens.
    pub(super) fn address(&self, port: &Value) -> Result<SocketAddr> {
        let found = self.ports.iter().find(|(name, _)| *name == port);
        Ok(found.with_context(|| format!("the pod has no port {port}"))?.1)
    }

    /// The status that the container's probe `kind` gets.
    pub(super) fn probe(&self, kind: &str) -> Result<u16> {
        let request = &self.container()[kind]["httpGet"];
        ensure!(request["scheme"] == "HTTP", "{kind} does not use HTTP");
        Ok(servers::get(self.address(&request["port"])?, text(&request["path"]))?.0)
    }

    /// Returns once the readiness probe passes.
    pub(super) fn start_gateway(&self, gateway: &Path, log: &Path) -> Result<Running> {
        let mut command = Command::new(gateway);
        command.env_clear().envs(self.variables.clone()).args(self.arguments());
        Running::start(command, log, || matches!(self.probe("readinessProbe"), Ok(200)))
    }

    pub(super) fn start_redis(&self, sh: &Shell, at: SocketAddr, log: &Path) -> Result<Running> {
        let mut arguments = self.arguments();
        let program = sh.cmd(arguments.next().context("Redis has no arguments")?);
        let place = ["--bind", "127.0.0.1", "--port", &at.port().to_string()];
        let command = program.args(arguments).args(place);
        Running::start(command.into(), log, || TcpStream::connect(at).is_ok())
    }

    fn arguments(&self) -> impl Iterator<Item = String> {
        items(&self.container()["args"]).map(|argument| self.localise(text(argument)))
    }

    fn mount(&mut self, sh: &Shell, objects: &Objects, mount: &Value, home: &Path) -> Result<()> {
        let directory = sh.create_dir(home.join(text(&mount["name"])))?;
        self.replacements.push((text(&mount["mountPath"]).into(), directory.display().to_string()));
        let mut volumes = items(&self.template["spec"]["volumes"]);
        let volume = volumes.find(|volume| volume["name"] == mount["name"]);
        let volume = volume.with_context(|| format!("the pod has no volume {}", mount["name"]))?;
        let Some(name) = volume["configMap"]["name"].as_str() else { return Ok(()) };
        let files = objects.get("ConfigMap", name)?["data"].as_object();
        for (file, content) in files.into_iter().flatten() {
            let content = self.localise(text(content));
            ensure!(!content.contains("0.0.0.0:"), "{file} has a port that the pod does not name");
            sh.write_file(directory.join(file), content)?;
        }
        Ok(())
    }

    fn value_of(&self, variable: &Value) -> Result<String> {
        let source = &variable["valueFrom"];
        let value = if let Some(wanted) = source.get("secretKeyRef") {
            let entry = SECRET.iter().find(|(key, _)| wanted["key"] == *key);
            let entry = entry.filter(|_| wanted["name"] == "neap");
            entry.with_context(|| format!("there is no secret {wanted}"))?.1
        } else if source["resourceFieldRef"]["resource"] == "requests.cpu" {
            text(&self.container()["resources"]["requests"]["cpu"])
        } else {
            text(&variable["value"])
        };
        Ok(self.localise(value))
    }

    fn localise(&self, text: &str) -> String {
        self.replacements.iter().fold(text.into(), |text, (old, new)| text.replace(old, new))
    }
}
