use std::cell::RefCell;
use std::io::{Read, Write};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use neap_channel::{CloseReason, Context, Handler, MemoryChannel, Pipeline, Raw, Result, TlsInfo};
use neap_codec::tls::rustls::crypto::aws_lc_rs;
use neap_codec::tls::rustls::version::{TLS12, TLS13};
use neap_codec::tls::rustls::{
    self, ClientConfig, ClientConnection, Connection, RootCertStore, SupportedProtocolVersion,
};
use neap_codec::tls::{Tls, TlsAcceptor, TlsError};

use crate::pki::{Authority, Leaf};

pub(crate) const NAME: &str = "neap.test";
pub(crate) static VERSIONS: [&SupportedProtocolVersion; 2] = [&TLS12, &TLS13];
pub(crate) static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::new("trusted"));
pub(crate) static SERVER: LazyLock<Leaf> = LazyLock::new(|| AUTHORITY.issue(NAME));

pub(crate) fn acceptor() -> TlsAcceptor {
    SERVER.acceptor().build().unwrap()
}

/// An acceptor of each kind: one that leaves its connections in rustls, and a movable one.
pub(crate) fn acceptors() -> [TlsAcceptor; 2] {
    [acceptor(), acceptor().movable()]
}

pub(crate) fn client() -> Tls {
    AUTHORITY.connector().build().unwrap().connect(NAME).unwrap()
}

/// What a [`Probe`] has been told.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) is_active: bool,
    pub(crate) tls: Option<TlsInfo>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) has_ended: bool,
}

pub(crate) struct Probe(Rc<RefCell<Seen>>);

impl Handler for Probe {
    type Stage = Raw;
    type Event = Box<dyn FnOnce(&mut Context<Self>) -> Result + Send>;

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        let mut seen = self.0.borrow_mut();
        (seen.is_active, seen.tls) = (true, cx.tls().cloned());
        Ok(())
    }

    fn read(&mut self, _: &mut Context<Self>, bytes: &[u8]) -> Result {
        self.0.borrow_mut().bytes.extend(bytes);
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, act: Self::Event) -> Result {
        act(cx)
    }

    fn end_of_input(&mut self, _: &mut Context<Self>) -> Result {
        self.0.borrow_mut().has_ended = true;
        Ok(())
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(Vec::new())
    }

    fn imported(&mut self, cx: &mut Context<Self>) -> Result {
        self.active(cx)
    }
}

/// One end of a connection, which does as the test says.
pub(crate) struct End {
    pub(crate) channel: MemoryChannel<(Tls, Raw, Probe)>,
    pub(crate) seen: Rc<RefCell<Seen>>,
}

impl End {
    pub(crate) fn new(tls: Tls) -> Self {
        let seen = Rc::default();
        Self { channel: MemoryChannel::new((tls, Raw, Probe(Rc::clone(&seen)))), seen }
    }

    /// Hands the connection over to `tls`.
    pub(crate) fn move_to(self, tls: Tls) -> Result<Self> {
        let Self { channel, seen } = self;
        seen.borrow_mut().tls = None;
        let channel = channel.hand_over(|_| Ok((tls, Raw, Probe(Rc::clone(&seen)))))?;
        Ok(Self { channel, seen })
    }

    pub(crate) fn act(&mut self, act: impl FnOnce(&mut Context<Probe>) + Send + 'static) {
        self.try_to(|cx| {
            act(cx);
            Ok(())
        });
    }

    pub(crate) fn write(&mut self, bytes: impl Into<Vec<u8>>) {
        let bytes = bytes.into();
        self.try_to(|cx| cx.write(bytes));
    }

    pub(crate) fn try_to(
        &mut self,
        act: impl FnOnce(&mut Context<Probe>) -> Result + Send + 'static,
    ) {
        assert!(self.channel.handle().send(Box::new(act)).is_ok());
        self.channel.run();
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        self.seen.borrow().bytes.clone()
    }

    #[track_caller]
    pub(crate) fn tls(&self) -> TlsInfo {
        self.seen.borrow().tls.clone().expect("no handshake has finished")
    }

    /// Why it closes, once the peer has left too.
    #[track_caller]
    pub(crate) fn failure(&mut self) -> TlsError {
        self.channel.receive_eof();
        match self.channel.close_reason() {
            Some(CloseReason::Error(error)) => error.downcast_ref::<TlsError>().unwrap().clone(),
            other => panic!("closed with {other:?}"),
        }
    }
}

/// Carries bytes both ways until neither end has more to say.
pub(crate) fn pump(a: &mut End, b: &mut End) {
    loop {
        let (from_a, from_b) = (a.channel.take_output(), b.channel.take_output());
        if from_a.is_empty() && from_b.is_empty() {
            break;
        }
        a.channel.receive(from_b);
        b.channel.receive(from_a);
    }
}

/// A client and a server that have got as far as they can with their handshake.
pub(crate) fn join(client: Tls, server: Tls) -> (End, End) {
    let (mut client, mut server) = (End::new(client), End::new(server));
    pump(&mut client, &mut server);
    (client, server)
}

/// rustls without the stage.
pub(crate) struct Peer(pub(crate) Connection);

impl Peer {
    pub(crate) fn client(version: &'static SupportedProtocolVersion) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(AUTHORITY.0.der().clone()).unwrap();
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Self(ClientConnection::new(Arc::new(config), NAME.try_into().unwrap()).unwrap().into())
    }

    /// A client and the server that it has shaken hands with.
    pub(crate) fn with(server: Tls, version: &'static SupportedProtocolVersion) -> (Self, End) {
        let (mut peer, mut server) = (Self::client(version), End::new(server));
        peer.shake_hands(&mut server.channel);
        (peer, server)
    }

    pub(crate) fn shake_hands<P: Pipeline>(&mut self, channel: &mut MemoryChannel<P>) {
        for _flight in 0..3 {
            channel.receive(self.output());
            assert_eq!(self.decrypt(&channel.take_output()).unwrap(), b"");
        }
        assert!(!self.0.is_handshaking());
    }

    pub(crate) fn output(&mut self) -> Vec<u8> {
        let mut records = Vec::new();
        while self.0.write_tls(&mut records).unwrap() > 0 {}
        records
    }

    pub(crate) fn encrypt(&mut self, text: &[u8]) -> Vec<u8> {
        self.0.set_buffer_limit(None);
        self.0.writer().write_all(text).unwrap();
        self.output()
    }

    pub(crate) fn close_notify(&mut self) -> Vec<u8> {
        self.0.send_close_notify();
        self.output()
    }

    pub(crate) fn decrypt(&mut self, mut records: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let mut text = Vec::new();
        while !records.is_empty() {
            assert_ne!(self.0.read_tls(&mut records).unwrap(), 0, "bytes follow close_notify");
            self.0.process_new_packets()?;
            // It ends with `WouldBlock` while the connection is open.
            _ = self.0.reader().read_to_end(&mut text);
        }
        Ok(text)
    }

    pub(crate) fn has_close_notify(&mut self) -> bool {
        self.0.process_new_packets().unwrap().peer_has_closed()
    }
}

pub(crate) fn alert(description: rustls::AlertDescription) -> TlsError {
    TlsError::Protocol(rustls::Error::AlertReceived(description))
}

/// Bytes in which a lost, repeated or misplaced piece shows.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    (0u32..).flat_map(u32::to_le_bytes).take(length).collect()
}
