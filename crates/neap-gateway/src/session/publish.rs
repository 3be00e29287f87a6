//! Publishing from a client.

use neap_protocol::{Disconnect, Error, Publication, PublishRequest, PublishResult, Reply};

use super::dispatch::{Failure, Outcome};
use super::{Call, Session, Step, Waiting};
use crate::channel::{self, Channel, Denied};

impl Session {
    pub(super) fn publish(&self, step: &Step, request: PublishRequest) -> Result<Outcome, Failure> {
        let PublishRequest { channel, data } = request;
        if channel.is_empty() {
            return Err(Disconnect::bad_request().into());
        }
        permit(&Channel::resolve(&channel, step.settings)?, self.is_subscribed(&channel))?;
        let publication = Publication { data, info: Some(self.info()), ..Publication::default() };
        channel::admit(&publication, step.settings)?;
        Ok(Outcome::Wait(Waiting::Publish, Call::Publish { channel: channel.into(), publication }))
    }

    pub(super) fn published(result: Result<(), Error>) -> Result<Outcome, Failure> {
        result?;
        Ok(Outcome::Reply(Reply { publish: Some(PublishResult {}), ..Reply::default() }))
    }
}

fn permit(channel: &Channel, subscribed: bool) -> Result<(), Denied> {
    if channel.personal {
        return Err(Error::permission_denied().into());
    }
    let options = channel.options;
    let as_subscriber = subscribed && options.allow_publish_for_subscriber;
    let setting = if !(options.allow_publish_for_client || as_subscriber) {
        "allow_publish_for_client"
    } else if !options.allow_publish_for_anonymous {
        "allow_publish_for_anonymous"
    } else {
        return Ok(());
    };
    Err(Denied::by(setting, "a namespace forbids publishing", Error::permission_denied()))
}
