//! The findings of the gateway.

use crate::base::catalogue;

catalogue! {
    REPLY_MAY_BE_CUT = Warning, "reply-may-be-cut", "A banked reply used its whole output limit, yet was reported as complete", "some servers do not report a cut; raise the limit if the text should be whole";
    CACHE_UNPRICED = Warning, "cache-unpriced", "Tokens were written to a cache, and the model has no price for that", "they were priced as input; providers charge more, so set cache_write_per_mtok";
}
