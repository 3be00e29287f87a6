//! The server. It has one cipher, since Go and Chromium let nobody choose theirs.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Instant;

use neap::codec::framing::Lines;
use neap::codec::tls::{Tls, TlsAcceptor};
use neap::codec::websocket::{Message, WebSocket};
use neap::{BoxPipeline, ByteStage, Context, HandOver, Handler, Result, Server};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::watched::Watched;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file with the certificate and its key
    identity: PathBuf,
    /// The Unix socket at which one server finds the other
    socket: PathBuf,
    /// The cipher suite, such as TLS13_AES_128_GCM_SHA256
    cipher: String,
    /// Speak WebSocket, and not lines
    #[arg(long)]
    websocket: bool,
    /// Update the keys of each connection that is taken over
    #[arg(long)]
    update_keys: bool,
}

pub(super) fn serve(Args { identity, socket, cipher, websocket, update_keys }: Args) -> Result {
    let mut provider = default_provider();
    provider.cipher_suites.retain(|it| it.suite().as_str() == Some(&cipher));
    let (certificate, key) =
        (CertificateDer::from_pem_file(&identity)?, PrivateKeyDer::from_pem_file(&identity)?);
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(vec![certificate], key)?;
    let acceptor = TlsAcceptor::from_config(config)?.movable();

    let import = move |state: &[u8]| {
        Ok(pipeline(Watched { tls: Tls::moved(), update_keys }, websocket, state[0]))
    };
    let server = Server::builder()
        .threads(1)
        .listen("127.0.0.1:0", move || pipeline(acceptor.accept(), websocket, 0))
        .hand_over(HandOver::new(socket, import))
        .start()?;
    println!("listening on {}", server.local_addr());
    server.wait();
    Ok(())
}

fn pipeline(tls: impl ByteStage, is_websocket: bool, count: u8) -> BoxPipeline<()> {
    if is_websocket {
        BoxPipeline::new((tls, WebSocket::accept(), Counter::<WebSocket>(count, PhantomData)))
    } else {
        BoxPipeline::new((tls, Lines::new(100), Counter::<Lines>(count, PhantomData)))
    }
}

/// The count shows that the client still has its first connection.
struct Counter<S>(u8, PhantomData<S>);

impl<S> Counter<S> {
    fn answer(&mut self, text: &str) -> String {
        self.0 += 1;
        format!("answer {} to {text} from {}", self.0, std::process::id())
    }
}

impl Handler for Counter<Lines> {
    type Stage = Lines;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, line: &str) -> Result {
        cx.write(self.answer(line))
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(vec![self.0])
    }
}

impl Handler for Counter<WebSocket> {
    type Stage = WebSocket;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, message: Message) -> Result {
        let Message::Text(text) = message else { return Ok(()) };
        cx.write(self.answer(&text))
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(vec![self.0])
    }
}
