pub(super) use neap_engine::testing::Proxy;
