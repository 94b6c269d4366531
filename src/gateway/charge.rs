//! What a call that was sent comes to: a cost, nothing, or a hold. It is pure.

use std::collections::BTreeSet;
use std::error::Error as _;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};

use super::protocol::{Estimate, Protocol, ProviderRequest, Reading, ReportedUsage, is_identifier};
use super::{codes, servers};
use crate::base::{Finding, label};
use crate::format::{OverrunCause, Tokens, Usage};
use crate::pricing::{Price, PriceBook, table_heading};
use crate::record::{CallEnding, Settlement};
use crate::rules::is_free_status;

/// What was known of a call before it was sent.
pub struct CallTerms {
    pub request: ProviderRequest,
    pub estimate: Estimate,
    pub price: Arc<Price>,
    /// For the price of another model, should one answer.
    pub prices: Arc<PriceBook>,
    /// How often the client's SDK says that it has tried this request before.
    pub retries: u32,
}

/// What came back.
#[derive(Default)]
pub struct Received {
    pub status: Option<StatusCode>,
    pub headers: HeaderMap,
    pub reading: Reading,
    /// Why the reply could not be read to its end.
    pub broken: Option<Break>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Break {
    /// With the cause, as the network library words it.
    NeverConnected(String),
    /// The server said over HTTP/2 that it did not begin on the request.
    NotProcessed,
    Cut,
    TimedOut,
    Abandoned,
    TooLarge,
    /// The reply is compressed in a way that cannot be read.
    Encoded,
}

impl Break {
    pub fn of(error: &reqwest::Error) -> Self {
        let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
        let was_not_begun = |error: &h2::Error| match error.reason().filter(|_| error.is_remote()) {
            Some(h2::Reason::REFUSED_STREAM) => error.is_reset(),
            // The library gives a graceful GOAWAY only to the streams above its last one.
            Some(h2::Reason::NO_ERROR) => error.is_go_away(),
            _ => false,
        };
        if error.is_connect() {
            Self::NeverConnected(
                causes().last().map_or("no cause is known".into(), ToString::to_string),
            )
        } else if error.is_request()
            && causes().filter_map(|it| it.downcast_ref()).any(was_not_begun)
        {
            Self::NotProcessed
        } else if error.is_timeout() {
            Self::TimedOut
        } else {
            Self::Cut
        }
    }

    fn class(&self) -> &'static str {
        match self {
            Self::NeverConnected(_) | Self::NotProcessed | Self::Cut => "ConnectionError",
            Self::TimedOut => "TimeoutError",
            Self::Abandoned => "CancelledError",
            Self::TooLarge => "ReplyTooLargeError",
            Self::Encoded => "ReplyEncodingError",
        }
    }

    /// What the client is told.
    pub fn message(&self) -> String {
        match self {
            Self::NeverConnected(cause) if cause.contains("CaUsedAsEndEntity") => {
                "the provider's certificate is marked as an authority's, which a server's may not be, so nothing was sent; make it again with basicConstraints=CA:FALSE".into()
            }
            Self::NeverConnected(cause) if cause.contains("certificate") => format!(
                "the provider's certificate is not trusted ({cause}), so nothing was sent; to trust a private authority, set SSL_CERT_FILE to the path of its PEM file, and check that the file is there"
            ),
            Self::NeverConnected(cause) => format!("the provider, or the proxy before it, could not be reached ({cause}); nothing was sent"),
            Self::NotProcessed => "the provider turned the request away before it began on it".into(),
            Self::Cut => "the connection to the provider was cut".into(),
            Self::TimedOut => "the provider fell silent for longer than upstream.idle_seconds".into(),
            Self::Abandoned => "the call was abandoned".into(),
            Self::TooLarge => "the reply is above the limit of 64 MiB, or 1 GiB for a stream".into(),
            Self::Encoded => "the provider compressed its reply with something other than gzip, although it was asked for no compression".into(),
        }
    }
}

impl Received {
    pub fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.is_success())
    }

    fn ending(&self, retries: u32) -> CallEnding {
        let header =
            |name: &&str| self.headers.get(*name)?.to_str().ok().filter(|id| is_identifier(id));
        let request_id = servers::ID_HEADERS[..2].iter().find_map(header);
        let ids = servers::ID_HEADERS.iter().filter_map(header).chain(self.reading.id.as_deref());
        let other_ids: BTreeSet<_> =
            ids.filter(|id| Some(*id) != request_id).map(String::from).collect();
        CallEnding {
            facts: self.reading.facts(retries),
            http_status: self.status.map(|status| status.as_u16()).filter(|status| *status < 600),
            provider_code: self.reading.provider_code,
            request_id: request_id.map(String::from),
            other_ids: other_ids.into_iter().collect(),
            served_model: self.reading.served_model,
            service_tier: self.reading.special_tier().or(self.reading.tiers.first().copied()),
            overrun_cause: None,
            reply: None,
        }
    }
}

impl CallTerms {
    /// `warn` is told of whatever makes the booked cost less than sure.
    pub fn settlement(&self, received: &Received, warn: &mut impl FnMut(Finding)) -> Settlement {
        let (reading, ending) = (&received.reading, received.ending(self.retries));
        let is_azure = received.headers.contains_key("apim-request-id")
            || reading.provider_code == Some(label("content_filter"));
        let is_anthropic = self.request.protocol == Protocol::Messages;
        match (received.status.map(|status| status.as_u16()), &received.broken) {
            (None, Some(broken @ (Break::NeverConnected(_) | Break::NotProcessed))) => {
                warn(codes::PROVIDER_UNREACHABLE.says(broken.message()));
                Settlement::Unbilled(ending.failed(broken.class(), "transient"))
            }
            (Some(status), _) if !received.is_success() => {
                let class = if status == 429 { "RateLimitError" } else { "StatusError" };
                let kind =
                    if matches!(status, 408 | 429 | 500..) { "transient" } else { "permanent" };
                match is_free_status(status, is_azure, is_anthropic) {
                    true => Settlement::Unbilled(ending.failed(class, kind)),
                    false => Settlement::Uncertain(ending.failed(class, kind)),
                }
            }
            (_, Some(broken)) => {
                if matches!(broken, Break::TooLarge | Break::Encoded) {
                    warn(codes::CALL_HELD.says(broken.message()));
                }
                Settlement::Uncertain(ending.failed(broken.class(), "transient"))
            }
            _ if !reading.has_final_usage() => {
                Settlement::Uncertain(ending.failed("ModelProtocolError", "protocol"))
            }
            _ if reading.has_failed() => {
                self.answered(reading, ending.failed("ModelProtocolError", "protocol"), warn)
            }
            _ => self.answered(reading, ending, warn),
        }
    }

    fn answered(
        &self,
        reading: &Reading,
        ending: CallEnding,
        warn: &mut impl FnMut(Finding),
    ) -> Settlement {
        let model = &self.request.model;
        let mut hold = |class, why: &str| {
            warn(codes::CALL_HELD.says(format!("a call to {model} was answered, but {why}")));
            Settlement::Uncertain(ending.clone().failed(class, "protocol"))
        };
        let (tokens, own_charge) = match (reading.usage(), &self.estimate.unpriced_feature) {
            (ReportedUsage::Missing, _) => {
                return hold("MissingUsageError", "its reply has no token counts");
            }
            (ReportedUsage::Contradictory, _) => {
                return hold(
                    "ContradictoryUsageError",
                    "its token counts contradict each other or the reply",
                );
            }
            // Tokens alone that pass the reservation are booked, so that the overrun stops the run.
            (ReportedUsage::Counted { tokens, own_charge: None }, Some(feature))
                if self.price.cost(&tokens, None) <= self.estimate.amount =>
            {
                return hold(
                    "UnpricedFeatureError",
                    &format!("its tokens do not show the cost of {feature}"),
                );
            }
            (ReportedUsage::Counted { tokens, own_charge }, _) => (tokens, own_charge),
        };
        let tier = reading.special_tier();
        let heading = table_heading(model);
        if let Some(kind) = self.price.unpriced_write(&tokens) {
            let finding = codes::CACHE_UNPRICED
                .says(format!("model {model} wrote to a cache, and has no price for that"));
            warn(finding.hint(format!(
                "providers charge more for that than for input; set {kind}_per_mtok under {heading}"
            )));
        }
        if let Some(tier) =
            tier.filter(|tier| **tier != servers::CHEAP_TIER && !self.price.has_tier(*tier))
        {
            let finding = codes::TIER_UNPRICED.says(format!(
                "model {model} answered at the tier `{tier}`, and was booked at its plain rates"
            ));
            warn(finding.hint(format!(
                "set input_per_mtok_{tier} and output_per_mtok_{tier} under {heading}"
            )));
        }
        if let Some(name) = self.price.guessed_rate(
            &tokens,
            tier.filter(|it| self.price.has_tier(*it) && **it != servers::CHEAP_TIER),
        ) {
            let finding = codes::TIER_UNPRICED.says(format!(
                "a call to {model} needed {name}, and was booked at the nearest rate that is known"
            ));
            warn(finding.hint(format!("set {name} under {heading}")));
        }
        let other_price =
            reading.served_model.and_then(|served| self.price_of_served(&served, warn));
        let ours = [&self.price]
            .into_iter()
            .chain(&other_price)
            .map(|price| price.cost(&tokens, tier))
            .max()
            .unwrap_or_default();
        let (cost, source) = match own_charge {
            Some(theirs) if theirs > ours => (theirs, "provider"),
            _ => (ours, "config"),
        };
        let provider = Some(label(self.request.protocol.provider()));
        let usage = Usage {
            tokens,
            cost,
            cost_source: Some(label(source)),
            provider,
            model: Some(label(model)),
        };
        Settlement::Answered(
            usage,
            CallEnding { overrun_cause: Some(self.overrun_cause(&tokens)), ..ending },
        )
    }

    /// The price of the model that the reply names, if that is not the one that was asked for.
    fn price_of_served(&self, served: &str, warn: &mut impl FnMut(Finding)) -> Option<Arc<Price>> {
        let asked = &self.request.model;
        let (is_same, has_own_rates) =
            (is_same_model(served, asked), self.prices.has_own_rates(asked));
        // A dated name is the same model, and the config's own rates for that must stand.
        if is_same && has_own_rates {
            return None;
        }
        let price = self.prices.price(served);
        if let (Err(why), false) = (&price, is_same || has_own_rates) {
            let message = format!(
                "{served} answered a call to {asked}, which was booked at the rates of {asked}"
            );
            warn(codes::SERVED_MODEL_UNPRICED.says(message).hint(why));
        }
        price.ok()
    }

    fn overrun_cause(&self, tokens: &Tokens) -> OverrunCause {
        let (bound, table) = (&self.estimate.bound, &self.price.table);
        // Without a bound in tokens, the owner's bound in dollars was too low.
        if bound.input_tokens == 0 {
            OverrunCause::DearerThanPriced
        } else if tokens.output_tokens > bound.output_tokens {
            match self.request.output_limit() {
                Some(_) if !table.ignores_output_limit => OverrunCause::OutputLimitIgnored,
                _ => OverrunCause::OutputAboveMaximum,
            }
        } else if tokens.input_tokens > bound.input_tokens {
            OverrunCause::InputAboveBound
        } else {
            OverrunCause::DearerThanPriced
        }
    }
}

/// Whether a reply's model is the one that was asked for, perhaps with a date after its name.
fn is_same_model(served: &str, asked: &str) -> bool {
    let is_date = |rest: &str| {
        rest.is_empty()
            || (rest.len() > 4 && rest.bytes().all(|it| it == b'-' || it.is_ascii_digit()))
    };
    served.strip_prefix(asked).is_some_and(is_date)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a client makes of a server that takes its request and then resets the stream, or else goes away.
    fn over_http2(reset: Option<h2::Reason>) -> Break {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            tokio::spawn(async move {
                let mut connection =
                    h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
                let (_request, mut respond) = connection.accept().await.unwrap().unwrap();
                match reset {
                    Some(reason) => respond.send_reset(reason),
                    None => connection.abrupt_shutdown(h2::Reason::NO_ERROR),
                }
                connection.accept().await.map(drop)
            });
            let client = crate::gateway::route::client_builder(&url.parse().unwrap())
                .http2_prior_knowledge();
            Break::of(&client.build().unwrap().post(url).send().await.unwrap_err())
        })
    }

    #[test]
    fn only_a_stream_that_the_server_never_began_is_free() {
        assert_eq!(over_http2(Some(h2::Reason::REFUSED_STREAM)), Break::NotProcessed);
        assert_eq!(over_http2(Some(h2::Reason::INTERNAL_ERROR)), Break::Cut);
        // Its GOAWAY counts this stream among those that it may have processed.
        assert_eq!(over_http2(None), Break::Cut);
    }
}
