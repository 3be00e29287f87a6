//! Describes a gateway inside another program, and reaches it from that program's code.

mod builder;
mod gateway;
mod handle;

pub use builder::{GatewayBuilder, StartError};
pub use gateway::Gateway;
pub use handle::{ApiError, GatewayHandle, Published};
