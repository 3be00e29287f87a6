//! Kubernetes's own API server, without nodes, as the judge of what the chart renders.
//!
//! Unlike a JSON schema, it also applies the rules that are written in Go and in CEL.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Deserializer, Value, json};
use xshell::{Cmd, Shell, cmd};

use crate::ci::servers::{self, Running};
use crate::tools;

/// Each project's Go module, and the file in it that defines the resource that the chart uses.
const DEFINITIONS: [(&str, &str); 4] = [
    (
        "sigs.k8s.io/gateway-api@v1.6.3",
        "config/crd/standard/gateway.networking.k8s.io_httproutes.yaml",
    ),
    (
        "github.com/prometheus-operator/prometheus-operator@v0.94.1",
        "example/prometheus-operator-crd/monitoring.coreos.com_servicemonitors.yaml",
    ),
    (
        "github.com/envoyproxy/gateway@v1.9.1",
        "charts/gateway-helm/charts/crds/crds/generated/gateway.envoyproxy.io_backendtrafficpolicies.yaml",
    ),
    (
        "sigs.k8s.io/aws-load-balancer-controller/v3@v3.8.0",
        "config/crd/gateway/gateway.k8s.aws_targetgroupconfigurations.yaml",
    ),
];

pub(super) struct ApiServer {
    kubectl: PathBuf,
    home: PathBuf,
    processes: Vec<Running>,
}

impl ApiServer {
    /// It keeps its files in `home`.
    pub(super) fn start(sh: &Shell, home: &Path) -> Result<Self> {
        let kubectl = tools::conda_program_from(sh, "kubectl", "kubernetes-client=1.34")?;
        let mut server = Self { kubectl, home: sh.create_dir(home)?, processes: Vec::new() };
        let etcd = server.start_etcd(sh)?;
        server.start_api(sh, &etcd)?;

        for (module, file) in DEFINITIONS {
            server.define(sh, &tools::go_module(sh, module)?.join(file))?;
        }
        server.kubectl(sh, "create namespace neap").run()?;
        let policy = "pod-security.kubernetes.io/warn=restricted";
        server.kubectl(sh, "label namespace neap").arg(policy).run()?;
        Ok(server)
    }

    /// Returns the objects as the server would store them. An unknown field or a warning fails.
    pub(super) fn validate(&self, sh: &Shell, manifests: &str) -> Result<Vec<Value>> {
        let create = "create --dry-run=server --validate=strict --warnings-as-errors -o json -f -";
        let objects = self.kubectl(sh, create).stdin(manifests).read()?;
        Ok(Deserializer::from_str(&objects).into_iter().collect::<Result<_, _>>()?)
    }

    /// Adds a custom resource, and waits until it is served.
    fn define(&self, sh: &Shell, file: &Path) -> Result<()> {
        let created = self.kubectl(sh, "create --validate=false -o name -f").arg(file).read()?;
        let name = created.rsplit('/').next().unwrap_or_default();
        let is_served = || self.kubectl(sh, "get").arg(name).ignore_stderr().read().is_ok();
        ensure!(servers::eventually(is_served), "the API server does not serve {name}");
        Ok(())
    }

    /// Returns its URL.
    fn start_etcd(&mut self, sh: &Shell) -> Result<String> {
        let etcd = tools::conda_program(sh, "etcd", "3.4")?;
        let (address, peers) = (servers::free_address()?, servers::free_address()?.to_string());
        let (url, home) = (format!("http://{address}"), &self.home);
        let etcd = cmd!(
            sh,
            "{etcd} --data-dir {home}/etcd --unsafe-no-fsync --listen-peer-urls http://{peers}
                --listen-client-urls {url} --advertise-client-urls {url}"
        );
        let is_ready = || matches!(servers::get(address, "/health"), Ok((200, _)));
        self.processes.push(Running::start(etcd.into(), &home.join("etcd.log"), is_ready)?);
        Ok(url)
    }

    fn start_api(&mut self, sh: &Shell, etcd: &str) -> Result<()> {
        let program = tools::conda_program_from(sh, "kube-apiserver", "kubernetes-server=1.34")?;
        let _at_home = sh.push_dir(&self.home);
        // One certificate is the server's, the client's and the authority of both.
        let request = cmd!(
            sh,
            "openssl req -config /dev/null -x509 -noenc -newkey rsa:2048 -keyout key.pem
                -out cert.pem -subj /CN=ci -addext subjectAltName=IP:127.0.0.1"
        );
        request.quiet().ignore_stderr().run()?;
        let address = servers::free_address()?;
        let cluster =
            json!({"server": format!("https://{address}"), "certificate-authority": "cert.pem"});
        let user = json!({"client-certificate": "cert.pem", "client-key": "key.pem"});
        let context = json!({"cluster": "ci", "user": "ci", "namespace": "neap"});
        let config = json!({
            "clusters": [{"name": "ci", "cluster": cluster}],
            "users": [{"name": "ci", "user": user}],
            "contexts": [{"name": "ci", "context": context}],
            "current-context": "ci",
        });
        sh.write_file("kubeconfig", config.to_string())?;

        let port = address.port().to_string();
        let server = cmd!(
            sh,
            "{program} --etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {port}
                --advertise-address 127.0.0.1 --endpoint-reconciler-type none
                --tls-cert-file cert.pem --tls-private-key-file key.pem --client-ca-file cert.pem
                --service-account-issuer ci --service-account-key-file key.pem
                --service-account-signing-key-file key.pem --service-cluster-ip-range 10.0.0.0/24"
        );
        let is_ready = || self.kubectl(sh, "get --raw /readyz").ignore_stderr().read().is_ok();
        let process = Running::start(server.into(), &self.home.join("api.log"), is_ready)?;
        self.processes.push(process);
        Ok(())
    }

    /// The file of its own keeps kubectl away from any cluster that the developer uses.
    fn kubectl<'a>(&self, sh: &'a Shell, words: &str) -> Cmd<'a> {
        let (kubectl, home) = (&self.kubectl, &self.home);
        let command = cmd!(sh, "{kubectl} --kubeconfig={home}/kubeconfig --cache-dir={home}/cache");
        command.args(words.split(' ')).quiet()
    }
}
