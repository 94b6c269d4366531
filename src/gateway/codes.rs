//! The findings of the gateway.

use crate::base::catalogue;

catalogue! {
    PROVIDER_UNREACHABLE = Warning, "provider-unreachable", "A request could not be delivered to its provider", "nothing is booked for it; check the upstream's address, and any proxy in HTTPS_PROXY or ALL_PROXY";
    CALL_HELD = Warning, "call-held", "A reply does not show what its call cost", "the most that it can have cost stays held; `attestor reconcile` lists the ids to look up on the invoice";
    TIER_UNPRICED = Warning, "tier-unpriced", "A reply was served at a tier, speed or region that has no rates", "the bill may be higher than what is booked; set the rates of that tier";
    SERVED_MODEL_UNPRICED = Warning, "served-model-unpriced", "Another model answered than was asked for, and it has no price", "the bill may be higher than what is booked; give that model a price";
    REPLY_MAY_BE_CUT = Warning, "reply-may-be-cut", "A reply in a preparation used its whole output limit, yet is marked as complete", "some servers do not report a cut; raise the limit if the text should be whole";
    CACHE_UNPRICED = Warning, "cache-unpriced", "Tokens were written to a cache, and the model has no price for that", "they were priced as input; providers charge more, so set cache_write_per_mtok";
}
