//! One session with the server, and its errors in plain words.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{AsyncMessage, Client, Error, NoTls, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::config::config;
use crate::{Settings, pem};

/// How long a dropped connection may take to end in good order.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) client: Client,
    /// The longest that `run` waits.
    pub(super) limit: Duration,
    shared: Arc<Shared>,
    _dropped: oneshot::Sender<()>,
}

#[derive(Debug, Default)]
struct Shared {
    notified: Notify,
    /// Why the connection has ended. The client tells its callers only that it has.
    fault: OnceLock<String>,
}

impl Connection {
    pub(super) async fn open(settings: &Settings, limit: Duration) -> Result<Self> {
        let config = config(settings)?;
        let connecting = async {
            if config.get_ssl_mode() == SslMode::Disable {
                return Ok(Self::start(config.connect(NoTls).await.map_err(explain)?, limit));
            }
            let tls = pem::client_config(&settings.tls.clone().unwrap_or_default())?;
            let connected = config.connect(MakeRustlsConnect::new(tls)).await;
            Ok(Self::start(connected.map_err(explain)?, limit))
        };
        let connected = timeout(settings.timeout, connecting).await;
        connected.unwrap_or_else(|_| Err(too_slow())).context("cannot connect to PostgreSQL")
    }

    fn start<T: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        (client, mut connection): (Client, tokio_postgres::Connection<Socket, T>),
        limit: Duration,
    ) -> Self {
        let (shared, (_dropped, dropped)) = (Arc::<Shared>::default(), oneshot::channel());
        let this = Self { client, limit, shared: Arc::clone(&shared), _dropped };
        tokio::spawn(async move {
            let mut serving = pin!(async {
                while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
                    match message {
                        Ok(AsyncMessage::Notification(_)) => shared.notified.notify_one(),
                        Ok(_) => {}
                        Err(error) => {
                            shared.fault.get_or_init(|| format!("{:#}", explain(error)));
                            break;
                        }
                    }
                }
            });
            tokio::select! {
                () = &mut serving => {}
                // The client alone would wait for ever for the answers that are still due.
                _ = dropped => timeout(CLOSE_TIMEOUT, serving).await.unwrap_or_default(),
            }
        });
        this
    }

    /// Waits for requests that were made with `client`.
    pub(super) async fn run<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let result = timeout(self.limit, work).await.map_err(|_| too_slow())?;
        result.map_err(|error| match self.shared.fault.get() {
            Some(fault) if error.is_closed() => anyhow!("{fault}"),
            _ => explain(error),
        })
    }

    /// Ends when a notification has come since it last ended.
    pub(super) async fn notified(&self) {
        self.shared.notified.notified().await;
    }
}

/// It leaves out the server's details, which may quote a row.
fn explain(error: Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(reply) => anyhow!("{}", reply.message()),
        None => error.into(),
    }
}

fn too_slow() -> anyhow::Error {
    anyhow!("PostgreSQL did not answer in time")
}
