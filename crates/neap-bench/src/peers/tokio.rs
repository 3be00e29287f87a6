//! tokio: the current-thread runtime, a task per connection, and one flush per batch.

use anyhow::Result;
use futures::{FutureExt, SinkExt, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::bytes::Bytes;
use tokio_util::codec::LengthDelimitedCodec;
use tungstenite::protocol::WebSocketConfig;

pub(super) fn serve<F>(connection: fn(TcpStream) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    runtime.block_on(async {
        let listener = TcpListener::bind(super::ANY_PORT).await?;
        super::announce(listener.local_addr()?);
        loop {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            tokio::spawn(connection(stream));
        }
    })
}

pub(super) async fn echo(stream: TcpStream) -> Result<()> {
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

pub(super) async fn echo_websocket(stream: TcpStream) -> Result<()> {
    // Each read clears the buffer first, so the default of 128 KiB is slow for small messages.
    let config = WebSocketConfig::default().read_buffer_size(4096);
    let mut socket = tokio_tungstenite::accept_async_with_config(stream, Some(config)).await?;
    while let Some(first) = socket.next().await {
        socket.feed(first?).await?;
        while let Some(Some(message)) = socket.next().now_or_never() {
            socket.feed(message?).await?;
        }
        socket.flush().await?;
    }
    Ok(())
}
