//! What Azure's scale sets and GCE's instance groups have in common.
//!
//! A cloud implements [`Manager`], and serves `PoolTarget<Managed<_>>`.

mod api;
mod ledger;
mod managed;
mod reading;
mod token;

pub use api::{Answer, Api};
pub use managed::{Managed, Manager, Progress};
pub use reading::Reading;
pub use token::{Login, Token, ask_for_a_token, identity_service};
