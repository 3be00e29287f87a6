//! Where Redis is, by the settings or the sentinels, and how to connect to a server.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use crossbeam_utils::atomic::AtomicCell;
use futures::future::join_all;
use neap::codec::tls::{Pem, TlsAcceptor, TlsConnector};
use parking_lot::Mutex;
use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo,
    IntoConnectionInfo, ProtocolVersion, RedisError, ServerError, TlsCertificates,
};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use url::Url;

use crate::tls_error;

/// A server that takes longer to accept or to answer counts as gone. Callers wait a little longer.
const SERVER_TIMEOUT: Duration = Duration::from_secs(2);
const SENTINEL_TIMEOUT: Duration = Duration::from_millis(500);

/// How often the sentinels are asked, in case their announcement was missed or may not be heard.
const SENTINEL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) type Address = ConnectionAddr;

/// Where Redis is, and how to reach it. It has no `Debug`, since its URLs may hold passwords.
#[expect(missing_debug_implementations)]
pub struct ServerSettings {
    /// A lone server, or any nodes of a Cluster. All but the host and the port is taken from the
    /// first. With sentinels, only that part counts.
    pub urls: Vec<Url>,
    pub sentinels: Vec<Url>,
    /// The name under which the sentinels know the master.
    pub master: String,
    /// A PEM file with the roots to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// A PEM file with this node's own certificate.
    pub cert: Option<PathBuf>,
    /// A PEM file with that certificate's key.
    pub key: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Server {
    info: ConnectionInfo,
    /// The servers that the settings name. There are none with sentinels.
    seeds: Vec<Address>,
    /// The name under which the sentinels know the master.
    master: String,
    sentinels: Vec<Sentinel>,
    switched: Arc<Notify>,
    /// The newest word of any sentinel, with its configuration's epoch.
    newest: Mutex<Option<(u64, Address)>>,
    confirmed: AtomicCell<Instant>,
}

#[derive(Debug)]
struct Sentinel {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
    /// Whether it has refused `SUBSCRIBE`, which is logged only once.
    has_refused: AtomicCell<bool>,
}

impl Server {
    /// It reads the certificates, and connects to nothing.
    pub fn new(settings: &ServerSettings) -> Result<Self> {
        let tls = certificates(settings)?;
        let infos = settings.urls.iter().map(|url| connection_info(url, &tls));
        let infos: Vec<_> = infos.collect::<Result<_>>().context("engine.url")?;
        let info = infos.first().context("engine.url is an empty list")?.clone();
        let seeds =
            infos.iter().filter(|_| settings.sentinels.is_empty()).map(|it| match it.addr() {
                Address::Tcp(host, port) | Address::TcpTls { host, port, .. } => {
                    moved(info.addr(), host, *port)
                }
                other => other.clone(),
            });
        let (master, addresses) = (settings.master.clone(), &settings.sentinels);
        let sentinels = addresses.iter().map(|url| {
            let client = Client::open(connection_info(url, &tls)?)?;
            Ok(Sentinel {
                client,
                connection: Mutex::default(),
                has_refused: AtomicCell::new(false),
            })
        });
        Ok(Self {
            seeds: seeds.collect(),
            info,
            master,
            sentinels: sentinels.collect::<Result<_>>().context("engine.sentinel.addresses")?,
            switched: Arc::default(),
            newest: Mutex::default(),
            confirmed: AtomicCell::new(Instant::now()),
        })
    }

    pub(super) fn database(&self) -> i64 {
        self.info.redis_settings().db()
    }

    pub(super) fn seeds(&self) -> &[Address] {
        &self.seeds
    }

    /// How to reach a server that a sentinel or a Cluster has named.
    pub(super) fn address_of(&self, host: &str, port: u16) -> Address {
        moved(self.info.addr(), host, port)
    }

    pub(super) async fn connect(
        &self,
        address: &Address,
        pushes: impl AsyncPushSender,
    ) -> Result<MultiplexedConnection> {
        let client = Client::open(self.info.clone().set_addr(address.clone()))?;
        let connection = connect(&client, SERVER_TIMEOUT, pushes).await;
        connection.map_err(|error| explain(error).context(address.to_string()))
    }

    /// When most sentinels last agreed on the master that is in use.
    pub(super) fn confirmed(&self) -> Instant {
        if self.sentinels.is_empty() { Instant::now() } else { self.confirmed.load() }
    }

    pub(super) async fn master(&self) -> Result<Address> {
        if self.sentinels.is_empty() {
            return Ok(self.info.addr().clone());
        }
        Ok(self.ask_sentinels().await?.0)
    }

    /// Ends when `address` is no longer the master's.
    pub(super) async fn deposed(&self, address: &Address) {
        if self.sentinels.is_empty() {
            return std::future::pending().await;
        }
        loop {
            let _ = timeout(SENTINEL_INTERVAL, self.switched.notified()).await;
            let asked = Instant::now();
            match self.ask_sentinels().await {
                Ok((master, _)) if master != *address => return,
                Ok((_, votes)) if votes > self.sentinels.len() / 2 => self.confirmed.store(asked),
                // The master may well be fine without them.
                _ => {}
            }
        }
    }

    /// Asks all, since one that is cut off together with the old master still names that. Returns
    /// the master, and how many named it.
    async fn ask_sentinels(&self) -> Result<(Address, usize)> {
        let answers = join_all(self.sentinels.iter().map(|sentinel| self.ask(sentinel))).await;
        let Some(latest) = answers.iter().flatten().max_by_key(|(epoch, _)| *epoch) else {
            let causes = answers.iter().filter_map(|answer| answer.as_ref().err());
            let causes: Vec<_> = causes.map(|cause| format!("{cause:#}")).collect();
            return Err(anyhow!("no sentinel names the master: {}", causes.join("; ")));
        };
        let votes = answers.iter().flatten().filter(|(_, address)| *address == latest.1).count();
        // A majority is believed even with a lower epoch: the sentinels may have been set up anew.
        let mut newest = self.newest.lock();
        if votes > self.sentinels.len() / 2 || newest.as_ref().is_none_or(|it| it.0 <= latest.0) {
            *newest = Some(latest.clone());
        }
        let (_, master) = newest.clone().expect("it was just set");
        let votes = if master == latest.1 { votes } else { 0 };
        Ok((master, votes))
    }

    async fn ask(&self, sentinel: &Sentinel) -> Result<(u64, Address)> {
        let kept = sentinel.connection.lock().take();
        let mut connection = match kept {
            Some(connection) => connection,
            None => self.listen_to(sentinel).await?,
        };
        // The address is asked for last, and so is at least as new as the epoch.
        let mut questions = redis::pipe();
        questions.cmd("SENTINEL").arg("MASTER").arg(&self.master);
        questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.master);
        let (facts, (new_host, new_port)): (HashMap<String, String>, (String, u16)) =
            questions.query_async(&mut connection).await.map_err(explain)?;
        sentinel.connection.lock().replace(connection);

        let address = self.address_of(&new_host, new_port);
        Ok((facts.get("config-epoch").context("it gave no config-epoch")?.parse()?, address))
    }

    async fn listen_to(&self, sentinel: &Sentinel) -> Result<MultiplexedConnection> {
        let switched = Arc::clone(&self.switched);
        let pushes = move |push: redis::PushInfo| {
            if push.kind == redis::PushKind::Message {
                switched.notify_one();
            }
            Ok::<_, ()>(())
        };
        let address = sentinel.client.get_connection_info().addr();
        let connection = connect(&sentinel.client, SENTINEL_TIMEOUT, pushes).await;
        let mut connection =
            connection.map_err(|error| explain(error).context(address.to_string()))?;
        match connection.subscribe("+switch-master").await {
            Ok(()) => {}
            // The user that Redis's manual suggests for clients of Sentinel may not subscribe.
            Err(error) if error.code().is_some() => {
                if !sentinel.has_refused.swap(true) {
                    tracing::info!(
                        "the sentinel at {address} is only polled, since it refuses SUBSCRIBE: {}",
                        explain(error)
                    );
                }
            }
            Err(error) => return Err(explain(error).context(address.to_string())),
        }
        Ok(connection)
    }
}

/// The same kind of address, for another server. An empty host means the same host.
fn moved(address: &Address, new_host: &str, new_port: u16) -> Address {
    let mut address = address.clone();
    if let Address::Tcp(host, port) | Address::TcpTls { host, port, .. } = &mut address {
        *port = new_port;
        if !new_host.is_empty() {
            new_host.clone_into(host);
        }
    }
    address
}

async fn connect(
    client: &Client,
    limit: Duration,
    pushes: impl AsyncPushSender,
) -> redis::RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(limit))
        .set_response_timeout(Some(limit))
        .set_push_sender(pushes);
    client.get_multiplexed_async_connection_with_config(&config).await
}

fn connection_info(url: &Url, tls: &TlsCertificates) -> Result<ConnectionInfo> {
    let info = url.as_str().into_connection_info().map_err(explain)?;
    ensure!(
        !matches!(info.addr(), Address::TcpTls { insecure: true, .. }),
        "#insecure is not supported; name the certificate to trust in engine.tls.ca"
    );
    // Only with RESP3 can a connection that has subscribed still run commands.
    let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    let info = info.set_redis_settings(settings.set_skip_set_lib_name());
    let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    if !matches!(info.addr(), Address::TcpTls { .. }) {
        return Ok(info);
    }
    Ok(Client::build_with_tls(info, tls.clone()).map_err(explain)?.get_connection_info().clone())
}

fn certificates(settings: &ServerSettings) -> Result<TlsCertificates> {
    let ServerSettings { urls, sentinels, ca, cert, key, .. } = settings;
    let [ca, cert, key] = [ca, cert, key].map(|path| path.as_ref().map(Pem::file));
    let read = |name: &str, pem: &Option<Pem>| {
        pem.as_ref().map(Pem::read).transpose().with_context(|| format!("engine.tls.{name}"))
    };
    let client_tls = match (read("cert", &cert)?, read("key", &key)?) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
        (None, None) => None,
        _ => bail!("engine.tls: `cert` and `key` need each other"),
    };
    let root_cert = read("ca", &ca)?;

    // The Redis client would find a bad file only when it connects, and would not name it.
    if sentinels.iter().chain(urls).any(|url| matches!(url.scheme(), "rediss" | "valkeys")) {
        if let Some(ca) = ca {
            TlsConnector::builder(ca).build().context("engine.tls.ca")?;
        }
        if let Some((cert, key)) = cert.zip(key) {
            TlsAcceptor::builder(cert, key).build().context("engine.tls")?;
        }
    }
    Ok(TlsCertificates { client_tls, root_cert })
}

/// The client's own messages show the names of Rust's enum variants.
pub(super) fn explain(error: RedisError) -> anyhow::Error {
    if let Some(failure) = tls_error::find(&error) {
        return anyhow!("{failure} (the certificates for Redis are set in engine.tls)");
    }
    let reply = tls_error::causes(&error).find_map(|cause| cause.downcast_ref::<ServerError>());
    let first = || Some(error.clone().into_server_errors()?.first()?.1.clone());
    match reply.cloned().or_else(first) {
        Some(reply) => anyhow!("{} {}", reply.code(), reply.details().unwrap_or_default()),
        None => anyhow!(error.to_string().replace(&format!(" - {:?}", error.kind()), "")),
    }
}
