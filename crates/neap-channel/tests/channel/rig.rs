//! A small driver: several channels on one inbox, each on a scripted transport.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::rc::Rc;
use std::time::Instant;

use neap_channel::driver::{Batch, Channel, Host, Inbox, Round, Transport};
use neap_channel::{Handle, Limits};

use crate::probe::Probe;
use crate::stages::Frames;

#[derive(Debug, Default)]
pub(crate) struct Pipe {
    pub(crate) input: VecDeque<Result<&'static str, ErrorKind>>,
    /// How much each write takes, or how it fails. After the last, writes take everything.
    pub(crate) answers: VecDeque<Result<usize, ErrorKind>>,
    pub(crate) output: Vec<u8>,
    /// The slices that each write was offered.
    pub(crate) writes: Vec<Vec<(*const u8, usize)>>,
    pub(crate) shutdowns: usize,
}

impl Transport for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.pop_front().unwrap_or(Err(ErrorKind::WouldBlock))?.as_bytes().read(buffer)
    }

    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.writes.push(slices.iter().map(|slice| (slice.as_ptr(), slice.len())).collect());
        let room = self.answers.pop_front().unwrap_or(Ok(usize::MAX))?;
        let mut taken = 0;
        for slice in slices {
            let count = slice.len().min(room - taken);
            self.output.extend_from_slice(&slice[..count]);
            taken += count;
        }
        Ok(taken)
    }

    fn shutdown(&mut self) -> io::Result<()> {
        self.shutdowns += 1;
        Ok(())
    }
}

type Framed = (Frames, Probe);

pub(crate) struct Rig {
    pub(crate) channels: Vec<Channel<Framed>>,
    pub(crate) pipes: Vec<Pipe>,
    pub(crate) inbox: Inbox<String>,
    host: Rc<Host<String>>,
    batch: Batch,
    pub(crate) now: Instant,
}

impl Rig {
    pub(crate) fn new(limits: Limits) -> Self {
        let (host, inbox) = Host::new(limits, |_| panic!("the rig runs no futures"));
        let (channels, pipes, batch) = Default::default();
        Self { channels, pipes, inbox, host, batch, now: Instant::now() }
    }

    pub(crate) fn open(&mut self, pipeline: Framed) -> Handle<String> {
        self.open_at(self.channels.len(), pipeline)
    }

    /// Opens a channel under `key`, dropping the one that had it.
    pub(crate) fn open_at(&mut self, key: usize, pipeline: Framed) -> Handle<String> {
        let channel = Channel::new(pipeline, self.host.clone(), key as u32, None);
        let place = key..self.channels.len().min(key + 1);
        self.channels.splice(place.clone(), [channel]);
        self.pipes.splice(place, [Pipe::default()]);
        self.round(key, |round| round.start());
        self.channels[key].handle()
    }

    pub(crate) fn begin(&mut self, key: usize) -> Round<'_, Framed> {
        self.channels[key].round(&mut self.pipes[key], &mut self.batch, self.now)
    }

    pub(crate) fn round(&mut self, key: usize, act: impl FnOnce(&mut Round<Framed>)) {
        let mut round = self.begin(key);
        act(&mut round);
        round.finish();
    }

    /// One round that reads `packets`, of which an empty one is EOF.
    pub(crate) fn receive(&mut self, key: usize, packets: &[&'static str]) {
        self.pipes[key].input.extend(packets.iter().copied().map(Ok));
        self.round(key, |round| while round.read(&mut [0; 256]) > 0 {});
    }

    pub(crate) fn deliver(&mut self) -> bool {
        self.inbox.deliver(|key, mail| {
            let (channel, pipe) = (&mut self.channels[key as usize], &mut self.pipes[key as usize]);
            assert!(!channel.is_closed(), "mail was offered to a closed channel");
            let mut round = channel.round(pipe, &mut self.batch, self.now);
            mail.for_each(|mail| round.mail(mail));
            round.finish();
        })
    }

    pub(crate) fn text(&self, key: usize) -> &str {
        str::from_utf8(&self.pipes[key].output).unwrap()
    }
}
