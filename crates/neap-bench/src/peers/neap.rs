//! neap: its public API with default settings, and one worker loop.

use neap::{Codec, Context, Handler, Input, Server, Wire};

pub(super) fn serve() -> anyhow::Result<()> {
    let server =
        Server::builder().threads(1).listen(super::ANY_PORT, || (LengthPrefixed, Echo)).start()?;
    super::announce(server.local_addr());
    println!("{}", server.wait());
    Ok(())
}

struct Echo;

impl Handler for Echo {
    type Stage = LengthPrefixed;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, body: &[u8]) -> neap::Result {
        cx.write(body)
    }
}

struct LengthPrefixed;

impl Codec for LengthPrefixed {
    type In<'a> = &'a [u8];
    type Out<'a> = &'a [u8];

    fn decode<'a>(&mut self, input: &mut Input<'a>) -> neap::Result<Option<&'a [u8]>> {
        let Some(&header) = input.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes(header) as usize;
        if length > super::MAX_BODY {
            return Err(format!("a body of {length} bytes is too long").into());
        }
        Ok(input.take(header.len() + length).map(|frame| &frame[header.len()..]))
    }

    fn encode(&mut self, body: &[u8], wire: &mut Wire) -> neap::Result {
        wire.write(&u32::try_from(body.len())?.to_be_bytes());
        wire.write(body);
        Ok(())
    }
}
