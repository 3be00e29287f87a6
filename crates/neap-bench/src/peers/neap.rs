//! neap: its public API with default settings, and one worker loop.

use neap::codec::framing::LengthField;
use neap::{Context, Handler, Server};

pub(super) fn serve() -> anyhow::Result<()> {
    let pipeline = || (LengthField::new(size_of::<u32>() + super::MAX_BODY), Echo);
    let server = Server::builder().threads(1).listen(super::ANY_PORT, pipeline).start()?;
    super::announce(server.local_addr());
    println!("{}", server.wait());
    Ok(())
}

struct Echo;

impl Handler for Echo {
    type Stage = LengthField;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, body: &[u8]) -> neap::Result {
        cx.write(body)
    }
}
