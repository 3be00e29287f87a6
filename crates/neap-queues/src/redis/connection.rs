//! Connects to the server, and puts the client's errors into plain words.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo,
    IntoConnectionInfo, ProtocolVersion, RedisError, TlsCertificates,
};

use crate::{Settings, Tls, pem};

/// `blocking` is the longest that a command on this connection asks the server to wait.
pub(super) async fn connect(
    settings: &Settings,
    blocking: Duration,
) -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(settings.timeout))
        .set_response_timeout(Some(settings.timeout + blocking));
    let connection = client(settings)?.get_multiplexed_async_connection_with_config(&config).await;
    connection.map_err(explain).context("cannot connect to Redis")
}

/// A stream that is missing will do, since the first use makes it.
pub(super) async fn check_type(connection: &mut MultiplexedConnection, stream: &str) -> Result<()> {
    let kind = redis::cmd("TYPE").arg(stream).query_async::<String>(connection).await;
    match kind.map_err(explain)?.as_str() {
        "stream" | "none" => Ok(()),
        other => bail!("the key `{stream}` holds a {other}, not a stream"),
    }
}

/// The client's own messages show the names of Rust's enum variants.
pub(super) fn explain(error: RedisError) -> anyhow::Error {
    if let Some((_, reply)) = error.clone().into_server_errors().as_deref().and_then(<[_]>::first) {
        anyhow!("{} {}", reply.code(), reply.details().unwrap_or_default())
    } else if let Some((code, detail)) = error.code().zip(error.detail()) {
        anyhow!("{code} {detail}")
    } else if error.is_timeout() {
        anyhow!("Redis did not answer in time")
    } else {
        anyhow!(error.to_string().replace(&format!(" - {:?}", error.kind()), ""))
    }
}

fn client(settings: &Settings) -> Result<Client> {
    let info = connection_info(settings)?;
    if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        return Client::open(info).map_err(explain);
    }
    let certificates = certificates(&settings.tls.clone().unwrap_or_default())?;
    Client::build_with_tls(info, certificates).map_err(explain)
}

fn connection_info(settings: &Settings) -> Result<ConnectionInfo> {
    let Settings { url, username, password, tls, .. } = settings;
    let url = if url.contains("://") { url.clone() } else { format!("redis://{url}") };
    // The client's error may quote a part of the URL.
    let info = url.into_connection_info().ok();
    let info = info.context("`url` must be redis://HOST:PORT, rediss://HOST:PORT or HOST:PORT")?;
    let address = match info.addr().clone() {
        ConnectionAddr::TcpTls { insecure: true, .. } => {
            bail!("#insecure is not supported; name the certificate to trust in tls.ca")
        }
        ConnectionAddr::Tcp(host, port) if tls.is_some() => {
            ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
        }
        ConnectionAddr::Unix(_) if tls.is_some() => bail!("a Unix socket cannot have `tls`"),
        address => address,
    };
    // The replies are read in the shapes that they have in RESP2.
    let mut login = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP2);
    if !username.is_empty() {
        login = login.set_username(username);
    }
    if !password.is_empty() {
        login = login.set_password(password);
    }
    // Without a password the client would not log in, and so would act as the default user.
    ensure!(login.username().is_none() || login.password().is_some(), "the user has no `password`");
    let info = info.set_addr(address).set_redis_settings(login.set_skip_set_lib_name());
    Ok(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}

fn certificates(tls: &Tls) -> Result<TlsCertificates> {
    // The client would find a bad file only when it connects, and would not name it.
    pem::client_config(tls)?;
    let read = |setting, path: &Option<PathBuf>| {
        path.as_ref().map(|it| pem::read(setting, it)).transpose()
    };
    let identity = read("tls.cert", &tls.cert)?.zip(read("tls.key", &tls.key)?);
    let client_tls =
        identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    Ok(TlsCertificates { client_tls, root_cert: read("tls.ca", &tls.ca)? })
}
