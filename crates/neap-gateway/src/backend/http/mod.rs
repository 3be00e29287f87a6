//! The backend at the URLs in `[backend]`: one JSON POST for each call.

mod bodies;
mod replies;
mod signature;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use neap_protocol::Error;
use reqwest::{Client, Response, redirect};
use serde::Serialize;
use uuid::Uuid;

use bodies::{CallBody, Details, EventsBody, Payload};
pub(crate) use bodies::{event_json, publication_json};

use super::{
    Approval, Backend, Call, Caller, ConnectRequest, Credentials, Event, Extension, Failure, Grant,
    PublishRequest, RefreshRequest, Rejection, RpcRequest, SubRefreshRequest, SubscribeRequest,
};
use crate::http_error::explain_request;
use crate::model::{ResultFields, is_reserved, signing_key};
use crate::settings::{self, Endpoint, LiveSettings, OnStatus};

/// A reply may be as large as a client's queue, and at least this.
const MAX_REPLY: usize = 1 << 20;

/// Servers close idle connections after as little as 2 s, and a call that crosses that close fails.
const MAX_IDLE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct HttpBackend {
    client: Client,
    settings: settings::Backend,
    /// A reload may change the namespaces' own URLs.
    live: LiveSettings,
    /// The calls that have a URL, or may get one from a namespace.
    calls: Vec<Call>,
    max_reply: usize,
}

impl HttpBackend {
    pub(crate) fn new(live: &LiveSettings) -> reqwest::Result<Self> {
        let settings = live.load();
        let mut client = Client::builder()
            .user_agent(concat!("neap-gateway/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .no_proxy()
            .pool_idle_timeout(MAX_IDLE);
        if !settings.has_https_call() {
            // Plain HTTP must work on a host that has no root certificates.
            client = client.tls_certs_only([]);
        }
        let max_reply = settings.clients.max_queue.0.max(MAX_REPLY);
        let is_taken = |&call: &Call| {
            matches!(call, Call::Subscribe | Call::Publish | Call::SubRefresh)
                || settings.urls(call).next().is_some()
        };
        Ok(Self {
            client: client.build()?,
            settings: settings.backend.clone(),
            live: live.clone(),
            calls: Call::ALL.into_iter().filter(is_taken).collect(),
            max_reply,
        })
    }

    /// Asks with `OPTIONS`, which no handler takes for a call. Most answers show that the URL is served.
    pub(crate) fn probe(&self, url: &Endpoint) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let sent = self.client.request(http::Method::OPTIONS, url.expose().clone()).send();
        async {
            let status = sent.await.map_err(explain_request)?.status();
            let is_wrong = status.is_redirection() || matches!(status.as_u16(), 502..=504);
            anyhow::ensure!(!is_wrong, "it answers with status {status}");
            Ok(())
        }
    }

    /// The URL of the channel's namespace, or of the method's prefix, or else the general one.
    fn url(&self, call: Call, details: &Details) -> Option<Endpoint> {
        let own = match call {
            Call::Rpc => {
                let (prefix, _) = details.method.split_once(':').unwrap_or_default();
                self.settings.rpc_prefixes.get(prefix).cloned()
            }
            _ => self.live.load().channels.of(details.channel).url(call).cloned(),
        };
        own.or_else(|| self.settings.url(call).cloned())
    }

    /// A status that `backend.on_status` does not name is a failure of the backend.
    fn failure(&self, call: Call, status: StatusCode) -> Failure {
        let name = call.to_string();
        match self.settings.on_status.iter().find(|rule| rule.applies(&name, status.as_u16())) {
            Some(OnStatus { error: Some(it), .. }) => {
                Rejection::Error(Error::new(it.code, &it.message).temporary(it.temporary)).into()
            }
            Some(OnStatus { disconnect: Some(it), .. }) => {
                Rejection::disconnect(it.code, &it.reason).into()
            }
            _ => format!("status {status}").into(),
        }
    }

    async fn call(
        &self,
        call: Call,
        caller: &Caller,
        details: Details<'_>,
    ) -> Result<Option<ResultFields>, Failure> {
        let url = self.url(call, &details).ok_or_else(|| match call {
            Call::Rpc => Rejection::Error(Error::method_not_found()).into(),
            _ => Failure::from("it has no URL"),
        })?;
        let mut body = CallBody::new(caller, details, self.settings.binary);
        body.user = (call != Call::Connect).then_some(&caller.user);
        if self.settings.include_meta && !caller.meta.is_empty() {
            body.meta = Some(serde_json::from_slice(&caller.meta).or(Err("`meta` is not JSON"))?);
        }
        let response = self.post(&url, &Uuid::new_v4().to_string(), &caller.headers, &body).await?;
        match response.status() {
            StatusCode::OK => {
                replies::parse(call, &self.read(response).await?, self.settings.strict)
            }
            status => Err(self.failure(call, status)),
        }
    }

    async fn post(
        &self,
        url: &Endpoint,
        id: &str,
        forwarded: &[(String, String)],
        body: &impl Serialize,
    ) -> Result<Response, Failure> {
        let body = serde_json::to_vec(body)?;
        let mut headers = self.forward(forwarded);
        for (name, value) in &self.settings.static_headers {
            let name: HeaderName = name.parse()?;
            if !is_reserved(&name) {
                headers.insert(name, value.expose().parse()?);
            }
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let secret = self.settings.secret.expose();
        if !secret.is_empty() {
            let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
            let signature = signature::sign(&signing_key(&secret)?, id, now, &body);
            headers.insert("webhook-id", id.parse()?);
            headers.insert("webhook-timestamp", now.into());
            headers.insert("webhook-signature", signature.parse()?);
        }
        let request = self.client.post(url.expose().clone()).headers(headers).body(body);
        Ok(request.send().await.map_err(explain_request)?)
    }

    /// The client's headers to forward. Those that are not listed, or whose value is invalid, are
    /// left out.
    fn forward(&self, given: &[(String, String)]) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let (real, emulated) = (&self.settings.forward_headers, self.settings.emulated_headers());
        let listed = real.iter().chain(emulated.iter().filter(|name| !real.contains(name)));
        for name in listed.filter(|name| !is_reserved(name)) {
            let values = given.iter().filter(|(given, _)| name == given.as_str());
            for value in values.filter_map(|(_, value)| value.parse().ok()) {
                headers.append(name, value);
            }
        }
        headers
    }

    async fn read(&self, mut response: Response) -> Result<Vec<u8>, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            if body.len() + chunk.len() > self.max_reply {
                let limit = self.max_reply;
                return Err(format!("the reply is over {limit} bytes (clients.max_queue)").into());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn payload<'a>(&self, data: &'a [u8]) -> Result<Option<Payload<'a>>, Rejection> {
        Payload::of_call(data, self.settings.binary)
    }
}

impl Backend for HttpBackend {
    fn calls(&self) -> Vec<Call> {
        self.calls.clone()
    }

    async fn connect(&self, request: ConnectRequest) -> Result<Option<Credentials>, Failure> {
        let ConnectRequest { caller, name, version, data, channels } = &request;
        let data = self.payload(data)?;
        let details = Details { name, version, channels, data, ..Details::default() };
        let result = self.call(Call::Connect, caller, details).await?;
        Ok(result.map(|it| it.credentials_with(self.live.load().opt_ins())).transpose()?)
    }

    async fn refresh(&self, request: RefreshRequest) -> Result<Option<Extension>, Failure> {
        let outcome = self.call(Call::Refresh, &request.caller, Details::default()).await?;
        Ok(outcome.and_then(ResultFields::extension))
    }

    async fn subscribe(&self, request: SubscribeRequest) -> Result<Grant, Failure> {
        let SubscribeRequest { caller, channel, token, data } = &request;
        let details = Details { channel, token, data: self.payload(data)?, ..Details::default() };
        Ok(self.call(Call::Subscribe, caller, details).await?.unwrap_or_default().grant())
    }

    async fn sub_refresh(&self, request: SubRefreshRequest) -> Result<Option<Extension>, Failure> {
        let details = Details { channel: &request.channel, ..Details::default() };
        let outcome = self.call(Call::SubRefresh, &request.caller, details).await?;
        Ok(outcome.and_then(ResultFields::extension))
    }

    async fn publish(&self, request: PublishRequest) -> Result<Approval, Failure> {
        let PublishRequest { caller, channel, data } = &request;
        let details = Details { channel, data: self.payload(data)?, ..Details::default() };
        Ok(self.call(Call::Publish, caller, details).await?.unwrap_or_default().approval())
    }

    async fn rpc(&self, request: RpcRequest) -> Result<Bytes, Failure> {
        let RpcRequest { caller, method, data } = &request;
        let details = Details { method, data: self.payload(data)?, ..Details::default() };
        Ok(self.call(Call::Rpc, caller, details).await?.unwrap_or_default().data())
    }

    async fn events(&self, events: Vec<Event>) -> Result<(), Failure> {
        // A retry has the same events, and so the same id.
        let Some(first) = events.first() else { return Ok(()) };
        let body = EventsBody::new(&events, self.settings.binary);
        let url = self.settings.url(Call::Events).ok_or("it has no URL")?;
        let response = self.post(url, &first.id, &[], &body).await?;
        if !response.status().is_success() {
            return Err(format!("status {}", response.status()).into());
        }
        // Read only so that the connection can be used again.
        let _ = self.read(response).await;
        Ok(())
    }
}
