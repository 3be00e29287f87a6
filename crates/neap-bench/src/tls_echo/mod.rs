//! Two ends for the check that other TLS libraries live through a hand-over: a server that moves its
//! connections, and rustls as one of the clients.

mod server;
mod watched;

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConnection, StreamOwned};

use crate::certificate::client_trusting;

#[derive(clap::Subcommand)]
pub(crate) enum Role {
    /// Answer each message with its number on the connection, and take over from an earlier server
    Server(server::Args),
    /// Send each line of the input to a server for `a.test` and print the answer; `K` updates the keys
    Client { address: SocketAddr, root: PathBuf },
}

pub(crate) fn run(role: Role) -> Result<()> {
    match role {
        Role::Server(args) => server::serve(args).map_err(|error| anyhow!("{error}")),
        Role::Client { address, root } => relay(address, &root),
    }
}

fn relay(address: SocketAddr, root: &Path) -> Result<()> {
    let config = client_trusting(CertificateDer::from_pem_file(root)?)?;
    let tls = ClientConnection::new(config, "a.test".try_into()?)?;
    let mut stream = BufReader::new(StreamOwned::new(tls, TcpStream::connect(address)?));
    for line in io::stdin().lines() {
        match &*line? {
            "K" => stream.get_mut().conn.refresh_traffic_keys()?,
            line => {
                writeln!(stream.get_mut(), "{line}")?;
                let answer = (&mut stream).lines().next().context("the server has closed")?;
                println!("{}", answer?);
            }
        }
    }
    Ok(())
}
