//! The gateway's own answers to a worker. None holds anything from a prompt or a reply.

use http::StatusCode;
use serde_json::json;

use crate::base::{Dollars, Money};

/// A value, or else what the client is told.
pub type OrRefusal<T> = Result<T, HttpRefusal>;

#[derive(Clone, Debug, PartialEq)]
pub struct HttpRefusal {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
}

impl HttpRefusal {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    pub fn bad_request(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    pub fn no_price(why: String) -> Self {
        Self::bad_request("no_price", why)
    }

    pub fn lacks_price(&self) -> bool {
        self.code == "no_price"
    }

    /// No client gets it. The gateway fetches a price list, and asks again.
    pub fn needs_price_list() -> Self {
        Self::bad_request("no_price_list", "no price list has been fetched")
    }

    /// The slot has failed.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "preparation_conflict", message)
    }

    pub fn no_money(message: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYMENT_REQUIRED, "allowance_exhausted", message)
    }

    pub fn over_allowance(amount: &Money) -> Self {
        let amount = Dollars::Exact.at_most(amount);
        Self::no_money(format!("the allowance cannot cover a call that may cost {amount}"))
    }

    pub fn overrun() -> Self {
        Self::no_money("a call cost more than its reservation, so no more are sent")
    }

    pub fn expired() -> Self {
        Self::new(StatusCode::FORBIDDEN, "deadline_passed", "the store's deadline has passed")
    }

    pub fn stopping() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "run_stopping", "the run is stopping")
    }

    pub fn offline() -> Self {
        Self::bad_request(
            "not_kept",
            "no kept reply matches the request, and with --offline nothing is sent",
        )
    }

    pub fn offline_free() -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_kept", "with --offline nothing is sent")
    }

    /// Clients that try a WebSocket first fall back to HTTP on this status.
    pub fn no_websocket() -> Self {
        Self::new(
            StatusCode::UPGRADE_REQUIRED,
            "use_http",
            "calls over a WebSocket cannot be metered; use HTTP",
        )
    }

    pub fn damaged(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "store_damaged", message)
    }

    pub fn no_attempt() -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "no_such_attempt",
            "this URL belongs to no running attempt",
        )
    }

    /// The same bytes whether it is recorded or replayed.
    pub fn token_limit() -> Self {
        Self::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "token_limit_refusal",
            "the preparation was cut at its token limit",
        )
    }

    pub fn upstream(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "upstream_failure", message)
    }

    /// In a shape that the official SDKs raise on.
    pub fn body(&self) -> String {
        let message = format!("attestor: {}", self.message);
        let mut body = json!({ "type": "error", "error": { "type": self.code, "code": self.code, "message": message } });
        // AWS's SDKs look for it here. A worker may have hashed the token limit's refusal, so that cannot change.
        if *self != Self::token_limit() {
            body["message"] = message.into();
        }
        body.to_string()
    }
}
