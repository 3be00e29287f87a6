//! Timeouts for futures that run on any executor.

use neap_protocol::Error;
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::Result;

/// Takes its timers from a tokio runtime, which must outlive every call in flight.
#[derive(Debug, Clone)]
pub(crate) struct Timer(pub(crate) Handle);

impl Timer {
    /// Gives the temporary error 111 if `future` has not finished by `deadline`.
    pub(crate) async fn timeout_at<T>(
        &self,
        deadline: Instant,
        future: impl Future<Output = T>,
    ) -> Result<T> {
        let timeout = {
            let _inside = self.0.enter();
            tokio::time::timeout_at(deadline, future)
        };
        timeout.await.map_err(|_| Error::too_many_requests())
    }
}
