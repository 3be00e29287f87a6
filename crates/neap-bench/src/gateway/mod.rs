//! The real gateway binary, as the drills and benchmarks start and use it.

mod client;
mod subscriber;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) use self::client::Client;
pub(crate) use self::subscriber::{Received, Subscribers};
use crate::process::{Process, WAIT_LIMIT};

/// The secret and the API key of `--dev`.
pub(crate) const DEV_SECRET: &str = "neap-dev";

pub(crate) fn token(secret: &str, user: &str) -> Result<String> {
    sign(secret, &json!({ "sub": user }))
}

pub(crate) fn sign(secret: &str, claims: &Value) -> Result<String> {
    let key = EncodingKey::from_secret(secret.as_bytes())?;
    Ok(jsonwebtoken::encode(&Header::default(), claims, &key)?)
}

/// Which gateway to run.
#[derive(clap::Args)]
pub(crate) struct Binary {
    /// The gateway to run [default: the neap-gateway beside this program]
    #[arg(long, value_name = "PATH")]
    gateway: Option<PathBuf>,
}

pub(crate) struct Gateway {
    pub(crate) process: Process,
    pub(crate) listener: SocketAddr,
    pub(crate) api: Api,
    /// The working directory, removed when dropped.
    pub(crate) home: TempDir,
}

impl Binary {
    pub(crate) fn at(path: &Path) -> Self {
        Self { gateway: Some(path.into()) }
    }

    pub(crate) fn path(&self) -> Result<PathBuf> {
        Ok(match &self.gateway {
            Some(path) => std::path::absolute(path)?,
            None => std::env::current_exe()?.with_file_name("neap-gateway"),
        })
    }

    /// The gateway without arguments, in `home`.
    pub(crate) fn command(&self, home: &Path) -> Result<Command> {
        let mut command = Command::new(self.path()?);
        // The caller's own `NEAP_` variables would override the file.
        command.current_dir(home).env_clear();
        Ok(command)
    }

    /// `serve`, in `home` and with the `neap.toml` there.
    pub(crate) fn serve(&self, home: &Path) -> Result<Command> {
        let mut command = self.command(home)?;
        command.args(["serve", "--config", "neap.toml"]);
        Ok(command)
    }

    /// Runs `serve --dev` on free ports. `settings` is TOML, without `listeners` and `api`.
    pub(crate) fn start(&self, settings: &str) -> Result<Gateway> {
        self.start_with(settings, "")
    }

    /// The same, with further keys for its `listener`.
    pub(crate) fn start_with(&self, settings: &str, listener: &str) -> Result<Gateway> {
        let home = TempDir::new()?;
        let any = "address = '127.0.0.1:0'";
        let addresses = format!("[[listeners]]\n{any}\n{listener}\n[api]\n{any}");
        std::fs::write(home.path().join("neap.toml"), format!("{settings}\n{addresses}\n"))?;

        let mut command = self.serve(home.path())?;
        command.arg("--dev");
        let mut process = Process::spawn(command)?;
        let listener = process.logged_address(&["listening", "websocket"])?;
        let api = Api::new(process.logged_address(&["listening", "api"])?, DEV_SECRET)?;
        Ok(Gateway { process, listener, api, home })
    }
}

/// A client of the gateway's HTTP API.
pub(crate) struct Api {
    pub(crate) address: SocketAddr,
    key: &'static str,
    http: reqwest::blocking::Client,
}

impl Api {
    pub(crate) fn new(address: SocketAddr, key: &'static str) -> Result<Self> {
        let http = reqwest::blocking::Client::builder().no_proxy().timeout(WAIT_LIMIT).build()?;
        Ok(Self { address, key, http })
    }

    /// Publishes the message that [`Subscribers`] record as `number`, made longer by `padding`.
    pub(crate) fn publish(&self, channel: &str, number: u64, padding: &str) -> Result<()> {
        let data = json!({ "number": number, "padding": padding });
        let reply: Value =
            self.call("publish", &json!({ "channel": channel, "data": data }))?.json()?;
        ensure!(reply.get("result").is_some(), "the API answered {reply}");
        Ok(())
    }

    /// The long reply is searched for an error but not parsed, to leave the CPU to the gateway.
    pub(crate) fn broadcast(&self, channels: &[String], data: &str) -> Result<()> {
        let reply =
            self.call("broadcast", &json!({ "channels": channels, "data": data }))?.text()?;
        ensure!(!reply.contains("\"error\""), "the API answered {reply}");
        Ok(())
    }

    pub(crate) fn metrics(&self) -> Result<String> {
        let request = self.http.get(format!("http://{}/metrics", self.address));
        Ok(request.send()?.error_for_status()?.text()?)
    }

    /// A request that has the key, and no body yet.
    pub(crate) fn post(&self, path: &str) -> reqwest::blocking::RequestBuilder {
        self.http.post(format!("http://{}{path}", self.address)).header("X-API-Key", self.key)
    }

    pub(crate) fn call(
        &self,
        method: &str,
        request: &Value,
    ) -> Result<reqwest::blocking::Response> {
        Ok(self.post(&format!("/api/{method}")).json(request).send()?.error_for_status()?)
    }
}
