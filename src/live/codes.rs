//! The findings about calls, which `run` and `collect` share.

use crate::base::{Finding, catalogue};
use crate::format::ChargeDoubt;
use crate::gateway::EndedCall;
use crate::pricing::table_heading;
use crate::wire::Break;
use crate::wire::servers::WEB_SEARCH;

catalogue! {
    PROVIDER_UNREACHABLE = Warning, "provider-unreachable", "A request could not be delivered to its provider", "nothing is booked for it; check the upstream's address, and any proxy in HTTPS_PROXY or ALL_PROXY";
    FENCE_UNAVAILABLE = Warning, "fence-unavailable", "The system cannot bring a client that ignores the proxy to the gateway", "the common SDKs obey the proxy; the store records this, and `verify --max-exposure` will need --no-fence";
    HOSTS_PASSED = Note, "hosts-passed", "The command reached hosts that are not known to sell model calls", "name each with --meter if it sells model calls, and with --pass if not; until then `verify --max-exposure` fails";
    PROVIDER_CLEARED = Warning, "provider-cleared", "--pass names a known provider", "leave it out, or use --unmetered, under which the totals count as lower bounds";
    HOSTS_UNMETERED = Warning, "hosts-unmetered", "Calls to a host named with --unmetered were passed on", "the store's totals are now lower bounds, and no money gate passes";
    PRICES_STALE = Warning, "prices-stale", "A price list could not be fetched, and an old copy was used", "prices may have changed since; name a newer list with --prices";
    CALL_HELD = Warning, "call-held", "A reply does not show what its call cost", "the most that it can have cost stays held; `attestor reconcile` lists the ids to look up on the invoice";
    TIER_UNPRICED = Warning, "tier-unpriced", "A reply was served at a tier, speed or region that has no rates", "the bill may be higher than what is booked; set the rates of that tier";
    SERVED_MODEL_UNPRICED = Warning, "served-model-unpriced", "Another model answered than was asked for, and it has no price", "the bill may be higher than what is booked; give that model a price";
    FEE_UNKNOWN = Warning, "fee-unknown", "A tool that the provider runs has a fee with no count or no price", "the tokens are booked, so the store's totals are lower bounds, and no money gate passes";
    PRICE_BELOW_LIST = Warning, "price-below-list", "A rate in the config is below the price list's", "the cap is counted at your rate, so check it; a reviewer will see this";
    CACHE_UNPRICED = Warning, "cache-unpriced", "Tokens were written to a cache, and the model has no price for that", "they were priced as input; providers charge more, so set cache_write_per_mtok";
}

/// What to warn of, now that a call to `model` has ended.
pub fn of_call(model: &str, ended: &EndedCall) -> Vec<Finding> {
    let doubts = ended.booking.ending().doubts.iter();
    let mut findings: Vec<_> = doubts.map(|doubt| of_doubt(model, *doubt)).collect();
    match &ended.broken {
        Some(broken) if broken.is_before_provider() => {
            findings.push(PROVIDER_UNREACHABLE.says(broken.message()));
        }
        Some(broken @ Break::Unreadable(_)) => findings.push(CALL_HELD.says(broken.message())),
        _ => (),
    }
    findings
}

fn of_doubt(model: &str, doubt: ChargeDoubt) -> Finding {
    let held = |why: &str| CALL_HELD.says(format!("a call to {model} was answered, but {why}"));
    let heading = table_heading(model);
    match doubt {
        ChargeDoubt::MissingUsage => held("its reply has no token counts"),
        ChargeDoubt::ContradictoryUsage => {
            held("its token counts contradict each other or the reply")
        }
        ChargeDoubt::UnpricedFeature(feature) => {
            held(&format!("its tokens do not show the cost of {feature}"))
        }
        ChargeDoubt::UnpricedCache(kind) => CACHE_UNPRICED
            .says(format!("model {model} wrote to a cache, and has no price for that"))
            .hint(format!(
                "providers charge more for that than for input; set {kind}_per_mtok under {heading}"
            )),
        ChargeDoubt::UnpricedTier(tier) => TIER_UNPRICED
            .says(format!(
                "model {model} answered at the tier `{tier}`, and was booked at its plain rates"
            ))
            .hint(format!("set input_per_mtok_{tier} and output_per_mtok_{tier} under {heading}")),
        ChargeDoubt::GuessedRate(name) => TIER_UNPRICED
            .says(format!(
                "a call to {model} needed {name}, and was booked at the nearest rate that is known"
            ))
            .hint(format!("set {name} under {heading}")),
        ChargeDoubt::UnpricedRegion(region) => TIER_UNPRICED
            .says(format!("the region `{region}` has no rates for {model}, which was booked at its plain ones"))
            .hint(format!("set input_per_mtok and output_per_mtok under {heading}")),
        ChargeDoubt::UnknownZone => TIER_UNPRICED
            .says(format!("nothing shows which data zone serves {model}, so it was booked at the dearest one's rates"))
            .hint(format!("name its key in the price list as listed_as under {heading}")),
        ChargeDoubt::UnknownFee(tool) if *tool == WEB_SEARCH => FEE_UNKNOWN
            .says(format!("model {model} searched the web, and has no price for that"))
            .hint(format!("set search_fee_usd under {heading}")),
        ChargeDoubt::UnknownFee(tool) => FEE_UNKNOWN.says(format!("no reply of {model} shows what the tool `{tool}` cost")),
        ChargeDoubt::BelowList(name) => PRICE_BELOW_LIST.says(format!("{name} under {heading} is below the price list's")),
        ChargeDoubt::OldList => PRICES_STALE.says("the price list is over 30 days old"),
        ChargeDoubt::UnpricedModel(served) => SERVED_MODEL_UNPRICED
            .says(format!(
                "{served} answered a call to {model}, which was booked at the rates of {model}"
            ))
            .hint(format!("give it a price under {}", table_heading(&served))),
    }
}
