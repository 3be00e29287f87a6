//! tokio: the current-thread runtime, a task per connection, `Framed`, and one flush per batch.

use std::io;

use anyhow::Result;
use futures::{FutureExt, SinkExt, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::bytes::Bytes;
use tokio_util::codec::LengthDelimitedCodec;

pub(super) fn serve() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    runtime.block_on(async {
        let listener = TcpListener::bind(super::ANY_PORT).await?;
        super::announce(listener.local_addr()?);
        loop {
            let (stream, _) = listener.accept().await?;
            tokio::spawn(echo(stream));
        }
    })
}

async fn echo(stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut framed =
        LengthDelimitedCodec::builder().max_frame_length(super::MAX_BODY).new_framed(stream);
    while let Some(first) = framed.next().await {
        framed.feed(first?.freeze()).await?;
        // After a short read tokio knows that the socket is empty, so this makes no system call.
        while let Some(Some(body)) = framed.next().now_or_never() {
            framed.feed(body?.freeze()).await?;
        }
        SinkExt::<Bytes>::flush(&mut framed).await?;
    }
    Ok(())
}
