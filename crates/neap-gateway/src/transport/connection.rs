//! The handler of an admitted client. It feeds its session, and tells it how the connection ended.

use std::borrow::Cow;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

use neap::{CloseReason, Context, Drain, Handler, Phase, Result};
use neap_engine::{ConnectionInfo, Refusal, Target};
use neap_protocol::Disconnect;
use uuid::Uuid;

use super::effects::{Client, Effects};
use super::export;
use super::peer::Peer;
use super::stage::Transport;
use super::worker::Worker;
use crate::hub::Event;
use crate::model::{Batch, BatchKind, Format};
use crate::session::{Answer, Session, Step};

/// The posted commands that wait for a call may take this many times `clients.max_message`.
const HELD_POSTS: usize = 4;

const CROWDED_ADDRESS: Refusal =
    Refusal::new("an address has too many connections", "clients.max_connections_per_ip");

const TOO_LONG: Refusal = Refusal::new("a client's message is too long", "clients.max_message");
const BACKLOG: Refusal =
    Refusal::new("the queues are full, so the longest is dropped", "clients.max_total_queue");

#[derive(Debug)]
pub(super) struct Connection {
    session: Session,
    client: Client,
}

const _: () =
    assert!(size_of::<Connection>() <= 184, "with its transport it fills a block of 256 bytes");

impl Connection {
    pub(super) fn new(worker: Rc<Worker>, peer: Peer, now: Instant) -> Self {
        let session = Session::new(Uuid::new_v4(), peer.format, now, &worker.shared.settings);
        let hub_key = worker.hub.reserve();
        Self::resume(session, Client::new(worker, hub_key, peer))
    }

    pub(super) fn resume(session: Session, client: Client) -> Self {
        Self { session, client }
    }

    /// Lets publications and posts reach the connection.
    fn register(&self, cx: &mut Context<Self>) {
        let Client { worker, hub_key, peer, .. } = &self.client;
        worker.hub.set_handle(*hub_key, cx.handle());
        if let Some(secret) = peer.extras.session() {
            let handle = cx.handle();
            let receive =
                move |commands| handle.send(Event::PostedCommands(Box::new(commands))).is_ok();
            worker.shared.engine.add_http_stream(secret, receive);
        }
    }

    /// Posts cannot be paused as a socket can, so a client that posts too far ahead is closed.
    fn receive_posted(&mut self, cx: &mut Context<Self>, commands: &[u8]) -> Result {
        self.step(cx, |session, step| {
            session.receive(step, commands);
            if session.held() > step.settings.clients.max_message.0.saturating_mul(HELD_POSTS) {
                session.refuse(
                    step,
                    Refusal::new("a client posts commands too far ahead", "clients.max_message"),
                );
                session.close(step, Disconnect::too_many_requests());
            }
        })
    }

    /// Whether the notice would now overtake publications that have been acknowledged.
    fn is_behind(&self) -> bool {
        let Client { worker, hub_key, .. } = &self.client;
        let awaits_flush = match worker.shared.server.progress().phase {
            // The node is shedding, or the client has reached `max_age`.
            Phase::Serving => false,
            // A hurried drain asks only once, in this phase, so the notice must not wait.
            phase if phase >= Phase::Settle => return false,
            _ => worker.shared.awaits_flush.load(Acquire),
        };
        self.session.is_only_listening() && (awaits_flush || worker.hub.has_undelivered(*hub_key))
    }

    fn connection_info(&self, target: &Target, queued: usize) -> Option<ConnectionInfo> {
        let of_session = self.session.connection_info(target)?;
        let node = self.client.worker.shared.settings.node.clone();
        Some(self.client.peer.complete(ConnectionInfo {
            node,
            queued_bytes: Some(queued as u64),
            ..of_session
        }))
    }

    /// Gives the session one input and the answers that are ready at once, and updates the connection's deadline.
    fn step(
        &mut self,
        cx: &mut Context<Self>,
        input: impl FnOnce(&mut Session, &mut Step),
    ) -> Result {
        let mut answer = None;
        let mut deadline = self.feed(cx, Some(&mut answer), |session, step| {
            input(session, step);
            session.deadline(step)
        })?;
        // Each answer is an input of its own, so that it sees what the one before has queued.
        while let Some(ready) = answer.take() {
            deadline = self.feed(cx, Some(&mut answer), |session, step| {
                session.answered(step, *ready);
                session.deadline(step)
            })?;
        }
        cx.set_deadline(deadline);
        if cx.stage().admission().awaits_login() && self.session.login().is_some() {
            cx.stage().admission().log_in();
        }
        Ok(())
    }

    /// Delivers a batch. This is the hot path, so it updates the deadline only if that may have
    /// changed.
    fn deliver(&mut self, cx: &mut Context<Self>, kind: BatchKind, batch: &Arc<Batch>) -> Result {
        let is_due_earlier =
            self.feed(cx, None, |session, step| session.deliver(step, kind, batch))?;
        if is_due_earlier { self.step(cx, |_, _| ()) } else { Ok(()) }
    }

    /// Gives the session one input. `answer` is as in [`Effects`].
    fn feed<T>(
        &mut self,
        cx: &mut Context<Self>,
        answer: Option<&mut Option<Box<Answer>>>,
        input: impl FnOnce(&mut Session, &mut Step) -> T,
    ) -> Result<T> {
        let (now, queued, worker) = (cx.now(), cx.queued(), Rc::clone(&self.client.worker));
        let mut host = Effects { cx, client: &mut self.client, outcome: Ok(()), answer };
        let mut settings = worker.settings.borrow_mut();
        let mut step = Step { now, queued, settings: settings.load(), host: &mut host };
        let output = input(&mut self.session, &mut step);
        self.session.check_queue(&mut step);
        Transport::report_queue(host.cx);
        host.outcome.map(|()| output)
    }
}

impl Handler for Connection {
    type Stage = Transport;
    type Event = Event;

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        self.register(cx);
        let has_room = self.client.count_address(true);
        self.step(cx, |session, step| {
            if !has_room {
                session.refuse(step, CROWDED_ADDRESS);
                session.close(step, Disconnect::too_many_requests());
            }
        })
    }

    fn export(&self, now: Instant) -> Option<Vec<u8>> {
        Some(export::export_client(self.session.export(now)?, &self.client.peer))
    }

    fn imported(&mut self, cx: &mut Context<Self>) -> Result {
        self.register(cx);
        self.client.count_address(false);
        if self.session.login().is_none() {
            let handle = cx.handle();
            cx.stage().admission().await_login(handle);
        }
        // A posted pong may have been on its way through the predecessor.
        let is_stream = self.client.peer.extras.session().is_some();
        self.step(cx, |session, step| {
            session.imported(step);
            if is_stream {
                session.excuse_pong(step);
            }
        })
    }

    fn read(&mut self, cx: &mut Context<Self>, data: Cow<'_, [u8]>) -> Result {
        self.step(cx, |session, step| session.receive(step, &data))?;
        if self.session.held() > self.client.worker.shared.settings.clients.max_message.0 {
            cx.pause();
        }
        Ok(())
    }

    fn read_complete(&mut self, _: &mut Context<Self>) -> Result {
        self.client.immediate_answers = 0;
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, event: Event) -> Result {
        match event {
            Event::Publications(batch) => self.deliver(cx, BatchKind::Publications, &batch),
            Event::Members(batch) => self.deliver(cx, BatchKind::Members, &batch),
            Event::UserCommand(command) => {
                self.step(cx, |session, step| session.user_command(step, command))
            }
            Event::PostedCommands(commands) => self.receive_posted(cx, &commands),
            Event::ConnectionsQuery(query) => {
                query.answer(|| self.connection_info(&query.target, cx.queued()));
                Ok(())
            }
            Event::Answered(answer) => {
                self.client.immediate_answers = 0;
                cx.resume();
                self.step(cx, |session, step| session.answered(step, *answer))
            }
            Event::OverlappingAnswered(answered) => {
                let (channel, answer) = *answered;
                self.step(cx, |session, step| {
                    session.overlapping_answered(step, &channel, answer)
                })?;
                if self.session.held() <= self.client.worker.shared.settings.clients.max_message.0 {
                    cx.resume();
                }
                Ok(())
            }
            Event::StatusChange(change) => {
                self.feed(cx, None, |session, step| session.status_changed(step, change))
            }
            Event::StatusesRead(read) => {
                self.step(cx, |session, step| session.statuses_read(step, *read))
            }
            Event::Unconfirmed(positions) => {
                self.step(cx, |session, step| _ = session.await_confirmation(step, *positions))
            }
            Event::Notice(notice) => {
                self.client.count_address(false);
                self.step(cx, |session, step| session.notice(step, notice))
            }
            Event::Renewed(renewed) => {
                self.step(cx, |session, step| session.renewed(step, *renewed))
            }
            Event::Finished | Event::HandshakePermit | Event::ApiReply | Event::Forwarded(_) => {
                Ok(())
            }
        }
    }

    fn prefetch(&self) {
        self.session.prefetch();
        black_box(self.client.peer.format);
    }

    fn writability(&mut self, cx: &mut Context<Self>) -> Result {
        Transport::report_queue(cx);
        Ok(())
    }

    fn timeout(&mut self, cx: &mut Context<Self>) -> Result {
        // A draining node no longer listens, so a posted pong may have no way to it.
        let Peer { format, extras, .. } = &self.client.peer;
        let cannot_answer = matches!(format, Format::UniSse | Format::UniStream)
            || (extras.session().is_some() && cx.is_draining());
        self.step(cx, |session, step| {
            if cannot_answer {
                session.excuse_pong(step);
            }
            session.timeout(step);
        })
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        if self.is_behind() {
            self.session.stop_commands();
            return Ok(Drain::Busy);
        }
        Ok(if self.feed(cx, None, Session::drain)? { Drain::Notified } else { Drain::Busy })
    }

    fn closed(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        let cause = cause(reason, cx.stage());
        let refusal = match reason {
            CloseReason::Error(_) if cx.stage().has_long_message() => Some(TOO_LONG),
            CloseReason::Aborted if !cx.stage().admission().awaits_login() => Some(BACKLOG),
            _ => None,
        };
        // Ending writes nothing, and so cannot fail.
        let _ = self.feed(cx, None, |session, step| {
            refusal.into_iter().for_each(|refusal| session.refuse(step, refusal));
            session.end(step, &cause);
        });
        self.client.uncount_address();
        let Client { worker, hub_key, peer, .. } = &self.client;
        peer.extras.session().inspect(|&secret| worker.shared.engine.remove_http_stream(secret));
        worker.hub.remove(*hub_key);
    }
}

/// The disconnect to report for a connection that the session did not close itself.
fn cause(reason: &CloseReason, transport: &mut Transport) -> Disconnect {
    match reason {
        CloseReason::Drained | CloseReason::Forced | CloseReason::Shutdown => {
            Disconnect::shutdown()
        }
        // It was aborted to make room for a newer connection.
        CloseReason::Aborted if transport.admission().awaits_login() => {
            Disconnect::too_many_requests()
        }
        // After the login, only `max_total_queue` aborts.
        CloseReason::Overflow | CloseReason::Aborted => Disconnect::slow(),
        CloseReason::Error(_) => transport.disconnect_after_error(),
        CloseReason::Panicked => Disconnect::internal(),
        _ => Disconnect::new(3000, "connection closed"),
    }
}
