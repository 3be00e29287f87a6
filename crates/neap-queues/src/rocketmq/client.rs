//! A connection to the proxy, and the calls that producers and consumers have in common.

use std::error::Error;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::hmac;
use futures::{StreamExt, stream};
use http::uri::{Authority, PathAndQuery};
use prost::Message;
use tokio::sync::oneshot;
use tonic::client::Grpc;
use tonic::metadata::MetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Streaming};
use tonic_prost::ProstCodec;
use uuid::Uuid;

use super::{api, signature};
use crate::{Settings, Tls};

/// The most that a proxy takes in one request, unless it is told otherwise.
const MAX_RESPONSE_BYTES: usize = 130 << 20;

pub(super) struct Client {
    channel: Channel,
    /// The proxy keeps a client's settings under this name.
    id: String,
    credentials: Option<(String, hmac::Key)>,
    pub(super) endpoints: api::Endpoints,
    pub(super) timeout: Duration,
}

/// Leaves out the address and the credentials.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("id", &self.id).finish_non_exhaustive()
    }
}

impl Client {
    pub(super) async fn connect(settings: &Settings) -> Result<Self> {
        let Settings { url, username, password, tls, timeout, .. } = settings;
        let (host, port) = host_and_port(url).context("expected the proxy's `host:port` as url")?;
        let is_name = username.bytes().all(|it| it.is_ascii_graphic() && !b",/".contains(&it));
        ensure!(is_name, "expected a user name of ASCII characters, without spaces, `,` and `/`");
        ensure!(
            username.is_empty() == password.is_empty(),
            "expected both a user name and a password"
        );

        let scheme = if tls.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{url}")).map_err(cause)?;
        if let Some(tls) = tls {
            let config = tls_config(tls)?.domain_name(&host);
            endpoint = endpoint.tls_config(config).map_err(cause).context("cannot set up TLS")?;
        }
        let connecting = within(*timeout, async { endpoint.connect().await.map_err(cause) });
        let channel = connecting.await.context("cannot connect to RocketMQ's proxy")?;

        let scheme = match host.parse() {
            Ok(IpAddr::V4(_)) => api::SCHEME_IPV4,
            Ok(IpAddr::V6(_)) => api::SCHEME_IPV6,
            Err(_) => api::SCHEME_DOMAIN_NAME,
        };
        let addresses = vec![api::Address { host, port: port.into() }];
        Ok(Self {
            channel,
            id: format!("neap@{}", Uuid::new_v4().simple()),
            credentials: (!username.is_empty())
                .then(|| (username.clone(), signature::secret(password))),
            endpoints: api::Endpoints { scheme, addresses },
            timeout: *timeout,
        })
    }

    pub(super) async fn call<R>(&self, method: &str, message: impl Message + 'static) -> Result<R>
    where
        R: Message + Default + 'static,
    {
        within(self.timeout, async {
            let mut request = self.request(message)?;
            request.set_timeout(self.timeout);
            let mut grpc = self.ready().await?;
            let response = grpc.unary(request, path(method)?, ProstCodec::default()).await;
            Ok(response.map_err(failure)?.into_inner())
        })
        .await
    }

    /// Calls a method that answers with a stream, and reads all of that.
    pub(super) async fn collect<R>(
        &self,
        method: &str,
        message: impl Message + 'static,
        timeout: Duration,
    ) -> Result<Vec<R>>
    where
        R: Message + Default + 'static,
    {
        within(timeout, async {
            let mut request = self.request(message)?;
            request.set_timeout(timeout);
            let mut grpc = self.ready().await?;
            let response =
                grpc.server_streaming(request, path(method)?, ProstCodec::default()).await;
            let (mut stream, mut all) = (response.map_err(failure)?.into_inner(), Vec::new());
            while let Some(item) = stream.message().await.map_err(failure)? {
                all.push(item);
            }
            Ok(all)
        })
        .await
    }

    /// Tells the proxy what this client does, and returns the settings that then apply to it.
    pub(super) async fn announce(&self, settings: api::Settings) -> Result<api::Settings> {
        let command = api::TelemetryCommand { status: None, settings: Some(settings) };
        // The proxy ends its stream as soon as this one ends, also before it has answered.
        let (end, ended) = oneshot::channel::<api::TelemetryCommand>();
        let commands =
            stream::iter([command]).chain(stream::once(ended).filter_map(async |it| it.ok()));
        within(self.timeout, async {
            let (mut grpc, request) = (self.ready().await?, self.request(commands.boxed())?);
            let response = grpc.streaming(request, path("Telemetry")?, ProstCodec::default()).await;
            let mut answers: Streaming<api::TelemetryCommand> =
                response.map_err(failure)?.into_inner();
            let answer = answers.message().await.map_err(failure)?.unwrap_or_default();
            // The proxy logs an error for a stream that is dropped before its end.
            drop(end);
            while let Ok(Some(_)) = answers.message().await {}
            answer.status.as_ref().map_or(Ok(()), api::Status::check)?;
            answer.settings.context("RocketMQ's proxy sent no settings")
        })
        .await
    }

    async fn ready(&self) -> Result<Grpc<Channel>> {
        let mut grpc =
            Grpc::new(self.channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES);
        grpc.ready().await.map_err(cause)?;
        Ok(grpc)
    }

    fn request<T>(&self, message: T) -> Result<Request<T>> {
        let mut request = Request::new(message);
        let headers = request.metadata_mut();
        headers.insert("x-mq-client-id", self.id.parse()?);
        headers.insert("x-mq-language", MetadataValue::from_static("RUST"));
        headers.insert("x-mq-protocol", MetadataValue::from_static("v2"));
        if let Some((access_key, secret)) = &self.credentials {
            let (date, authorization) = signature::sign(access_key, secret, now().as_secs());
            headers.insert("x-mq-date-time", date.parse()?);
            headers.insert("authorization", authorization.parse()?);
        }
        Ok(request)
    }
}

pub(super) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Fails with the cause unless `status` is good and this one proxy serves all of `queues`.
pub(super) fn check_route<'a>(
    topic: &api::Resource,
    status: &api::Status,
    queues: impl IntoIterator<Item = &'a api::MessageQueue>,
) -> Result<()> {
    let topic = &topic.name;
    if status.code == api::code::TOPIC_NOT_FOUND {
        bail!(
            "the topic `{topic}` does not exist, or its broker is down; {}",
            how_to_create(topic)
        );
    }
    status.check()?;
    // A proxy in cluster mode names itself for every broker.
    let mut proxies = Vec::from_iter(queues.into_iter().map(|queue| &queue.broker.endpoints));
    proxies.dedup();
    ensure!(
        proxies.len() <= 1,
        "the topic `{topic}` is on several brokers, and a proxy in local mode reaches only its own; \
         run the proxy in cluster mode"
    );
    Ok(())
}

pub(super) fn how_to_create(topic: &str) -> String {
    format!(
        "create it with `mqadmin updateTopic -c CLUSTER -t {topic} -o true -a +message.type=FIFO`"
    )
}

fn host_and_port(url: &str) -> Option<(String, u16)> {
    let authority = url.parse::<Authority>().ok().filter(|_| !url.contains('@'))?;
    let host = authority.host().trim_matches(['[', ']']);
    Some((host.to_owned(), authority.port_u16().filter(|_| !host.is_empty())?))
}

fn tls_config(tls: &Tls) -> Result<ClientTlsConfig> {
    let read =
        |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let config = match &tls.ca {
        Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(ca)?)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    match (&tls.cert, &tls.key) {
        (Some(cert), Some(key)) => Ok(config.identity(Identity::from_pem(read(cert)?, read(key)?))),
        (None, None) => Ok(config),
        _ => bail!("expected both `cert` and `key` for TLS"),
    }
}

fn path(method: &str) -> Result<PathAndQuery> {
    Ok(format!("/apache.rocketmq.v2.MessagingService/{method}").try_into()?)
}

async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let result = tokio::time::timeout(timeout, work).await;
    result.map_err(|_| anyhow!("RocketMQ's proxy did not answer in time"))?
}

/// Keeps the innermost error alone, since the outer ones only say which layer passed it on.
fn cause(error: impl Error + Send + Sync + 'static) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::new(error).root_cause())
}

/// A status is not shown as it is, because its text has the address in it.
fn failure(status: tonic::Status) -> anyhow::Error {
    let cause = match status.source() {
        Some(_) => cause(status),
        None => anyhow!("{:?}: {}", status.code(), status.message()),
    };
    cause.context("a call to RocketMQ's proxy failed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_a_host_and_a_port_and_nothing_else() {
        assert_eq!(host_and_port("proxy:8081"), Some(("proxy".into(), 8081)));
        assert_eq!(host_and_port("[::1]:1"), Some(("::1".into(), 1)));
        for url in ["", "proxy", ":1", "proxy:65536", "a:b@proxy:1", "http://proxy:1", "a:1;b:1"] {
            assert_eq!(host_and_port(url), None, "{url}");
        }
    }

    #[test]
    fn brokers_with_proxies_of_their_own_are_refused() {
        let queue = |host: &str| {
            let addresses = vec![api::Address { host: host.into(), port: 8081 }];
            let endpoints = Some(api::Endpoints { scheme: api::SCHEME_DOMAIN_NAME, addresses });
            api::MessageQueue {
                broker: api::Broker { endpoints, ..Default::default() },
                ..Default::default()
            }
        };
        let status = api::Status { code: api::code::OK, ..Default::default() };
        let check = |hosts: [&str; 3]| check_route(&"topic".into(), &status, &hosts.map(queue));
        check(["a", "a", "a"]).unwrap();
        assert!(check(["a", "a", "b"]).unwrap_err().to_string().contains("cluster mode"));
    }
}
