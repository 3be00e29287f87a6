//! [`Backend`] behind a pointer, which its `async fn`s do not allow by themselves.

use std::fmt;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::*;

pub(super) type Answer<'a, T> = BoxFuture<'a, Result<T, Failure>>;

macro_rules! erase {
    ($($method:ident($request:ty) -> $result:ty;)*) => {
        pub(crate) trait AnyBackend: Send + Sync {
            fn calls(&self) -> Vec<Call>;
            $(fn $method(&self, request: $request) -> Answer<'_, $result>;)*
        }

        impl<B: Backend> AnyBackend for B {
            fn calls(&self) -> Vec<Call> {
                Backend::calls(self)
            }
            $(fn $method(&self, request: $request) -> Answer<'_, $result> {
                Box::pin(Backend::$method(self, request))
            })*
        }
    };
}

erase! {
    connect(ConnectRequest) -> Option<Credentials>;
    refresh(RefreshRequest) -> Option<Extension>;
    subscribe(SubscribeRequest) -> Grant;
    sub_refresh(SubRefreshRequest) -> Option<Extension>;
    publish(PublishRequest) -> Approval;
    rpc(RpcRequest) -> Bytes;
    events(Vec<Event>) -> ();
}

impl fmt::Debug for dyn AnyBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Backend")
    }
}
